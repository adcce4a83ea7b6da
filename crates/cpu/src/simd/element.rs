//! Loading any floating-point type into a vector.

use half::{bf16, f16};

use super::{MAX_LANES, Vector};

/// A type that images come in. Only loops that copy or transform pixels are generic over it.
pub trait Element: Copy + Default {
    /// # Safety
    /// `V::LANES` elements must be readable.
    unsafe fn load<V: Vector>(from: *const Self) -> V;

    /// Loads the first `count` lanes and zeroes the rest.
    ///
    /// # Safety
    /// `count` is at most `V::LANES`, and that many elements must be readable.
    #[inline(always)]
    unsafe fn load_first<V: Vector>(from: *const Self, count: usize) -> V {
        let mut lanes = [Self::default(); MAX_LANES];
        // SAFETY: `lanes` is as long as any vector, and `count` elements are readable.
        unsafe {
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            Self::load(lanes.as_ptr())
        }
    }
}

impl Element for f32 {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const f32) -> V {
        // SAFETY: the contract is the same.
        unsafe { V::load(from) }
    }

    #[inline(always)]
    unsafe fn load_first<V: Vector>(from: *const f32, count: usize) -> V {
        // SAFETY: the contract is the same.
        unsafe { V::load_first(from, count) }
    }
}

impl Element for bf16 {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const bf16) -> V {
        // SAFETY: the contract is the same.
        unsafe { V::load_bf16(from) }
    }
}

impl Element for f16 {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const f16) -> V {
        // SAFETY: the contract is the same.
        unsafe { V::load_f16(from) }
    }
}

/// Two channels, which fill one lane as they are.
impl Element for [bf16; 2] {
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const Self) -> V {
        // SAFETY: a pair is as large as a lane, and the load needs no alignment.
        unsafe { V::load(from.cast()) }
    }
}
