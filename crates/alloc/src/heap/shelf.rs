//! Small blocks that have been freed, kept whole for the next request of their size.
//!
//! Merging a block with its neighbours and cutting it out again visits half a dozen chunks, which
//! in a large heap are as many cache misses. The shelf visits none. To the layout its blocks are
//! still blocks, so it is emptied before anything that depends on where the holes are.

use super::Id;
use crate::ALIGNMENT;

/// The shelf costs about 1% in fragmentation, so it is used only from this many live blocks on.
/// The chunks of fewer stay in the processor's cache.
pub const MANY_BLOCKS: usize = 1 << 14;
pub const LARGEST: usize = 1 << 20;
/// It holds at most this fraction of the reserved bytes.
const RESERVED_PER_SHELVED: usize = 32;
/// Blocks above this size get only half of that, since each takes the room of many.
const LARGE: usize = 64 << 10;
const END: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Place {
    block: Option<Id>,
    /// The next place with a block of the same size, or the next empty one.
    next: u32,
}

pub struct Shelf {
    /// For each multiple of the alignment, the place of the block that was freed last.
    first: Box<[u32; LARGEST / ALIGNMENT + 1]>,
    places: Vec<Place>,
    first_empty: u32,
    bytes: usize,
}

impl Shelf {
    pub fn new() -> Self {
        Self {
            first: Box::new([END; _]),
            places: Vec::new(),
            first_empty: END,
            bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Keeps a block if it is small and there is room, and says whether it did.
    #[inline]
    pub fn put(&mut self, block: Id, size: usize, reserved: usize) -> bool {
        let room = (reserved / RESERVED_PER_SHELVED) >> u32::from(size > LARGE);
        if size > LARGEST || self.bytes + size > room {
            return false;
        }
        let first = &mut self.first[size / ALIGNMENT];
        let filled = Place {
            block: Some(block),
            next: *first,
        };
        if let Some(place) = self.places.get_mut(self.first_empty as usize) {
            *first = std::mem::replace(&mut self.first_empty, place.next);
            *place = filled;
        } else {
            *first = self.places.len() as u32;
            self.places.push(filled);
        }
        self.bytes += size;
        true
    }

    #[inline]
    pub fn take(&mut self, size: usize) -> Option<Id> {
        if self.is_empty() {
            return None;
        }
        let first = self.first.get_mut(size / ALIGNMENT)?;
        let place = self.places.get_mut(*first as usize)?;
        let emptied = std::mem::replace(first, place.next);
        place.next = std::mem::replace(&mut self.first_empty, emptied);
        self.bytes -= size;
        place.block.take()
    }

    /// Whether a request for `size` should take new pages sooner than empty it.
    pub fn is_still_filling(&self, size: usize, reserved: usize) -> bool {
        size <= LARGEST && (1..reserved / RESERVED_PER_SHELVED / 2).contains(&self.bytes)
    }

    /// Hands every block to `free`, which returns its size.
    pub fn empty(&mut self, mut free: impl FnMut(Id) -> usize) {
        for block in self.places.drain(..).filter_map(|place| place.block) {
            self.first[free(block) / ALIGNMENT] = END;
        }
        (self.first_empty, self.bytes) = (END, 0);
    }
}
