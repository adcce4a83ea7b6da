//! Prefetching the pixels of a later tile. A kernel visits pixels in no order that the processor foresees,
//! so it asks for them as they lie, a share with each vector of channels.

use super::WINDOWS;
use crate::{product::LINE_BYTES, simd::Vector};

/// About how far ahead memory is fetched.
const DISTANCE: usize = 6 << 10;

/// As many whole pixels as a tile has windows. They need not be valid.
#[derive(Clone, Copy)]
pub struct Ahead {
    start: *const u8,
    is_half: bool,
}

impl Ahead {
    /// Those that lie some tiles on from `pixel`, where it is `tile` bytes from one tile to the next.
    #[inline(always)]
    pub fn of(pixel: *const u8, element: usize, tile: usize) -> Ahead {
        Ahead {
            start: pixel.wrapping_add(DISTANCE.max(tile)),
            is_half: element < size_of::<f32>(),
        }
    }

    #[inline(always)]
    pub fn fetch_share<V: Vector>(self, channel: usize) {
        let fetch = |element: usize| {
            let share = self.start.wrapping_add(channel * WINDOWS * element);
            for line in 0..WINDOWS * V::LANES * element / LINE_BYTES {
                V::prefetch_near(share.wrapping_add(line * LINE_BYTES).cast());
            }
        };
        if self.is_half { fetch(2) } else { fetch(4) }
    }
}
