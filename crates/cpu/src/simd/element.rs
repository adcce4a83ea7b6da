//! Loading any floating-point type into a vector, and storing it back.

use half::{bf16, f16};

use super::Vector;

/// A type that tensors come in. Only loops that copy or transform elements are generic over it.
pub trait Element: Copy {
    /// Loads the first `count` lanes and zeroes the rest.
    ///
    /// # Safety
    /// `count` is at most `V::LANES`, and that many elements must be readable.
    unsafe fn load_first<V: Vector>(from: *const Self, count: usize) -> V;

    /// Stores the first `count` lanes, rounded.
    ///
    /// # Safety
    /// `count` is at most `V::LANES`, and that many elements must be writable.
    unsafe fn store_first<V: Vector>(vector: V, to: *mut Self, count: usize);

    /// # Safety
    /// `V::LANES` elements must be readable.
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const Self) -> V {
        // SAFETY: the contract is the same.
        unsafe { Self::load_first(from, V::LANES) }
    }
}

impl Element for f32 {
    #[inline(always)]
    unsafe fn load_first<V: Vector>(from: *const f32, count: usize) -> V {
        // SAFETY: the contract is the same.
        unsafe {
            if count == V::LANES {
                V::load(from)
            } else {
                V::load_first(from, count)
            }
        }
    }

    #[inline(always)]
    unsafe fn store_first<V: Vector>(vector: V, to: *mut f32, count: usize) {
        // SAFETY: the contract is the same.
        unsafe {
            if count == V::LANES {
                vector.store(to)
            } else {
                vector.store_first(to, count)
            }
        }
    }
}

macro_rules! element {
    ($element:ty, $load:path, $store:path) => {
        impl Element for $element {
            #[inline(always)]
            unsafe fn load_first<V: Vector>(from: *const Self, count: usize) -> V {
                // SAFETY: the contract is the same.
                unsafe { $load(from.cast(), count) }
            }

            #[inline(always)]
            unsafe fn store_first<V: Vector>(vector: V, to: *mut Self, count: usize) {
                // SAFETY: the contract is the same.
                unsafe { $store(vector, to.cast(), count) }
            }
        }
    };
}

element!(bf16, Vector::load_bf16, Vector::store_bf16);
element!(f16, Vector::load_f16, Vector::store_f16);

/// Two channels, which fill one lane as they are. They need not be aligned as an `f32` is.
impl Element for [bf16; 2] {
    #[inline(always)]
    unsafe fn load_first<V: Vector>(from: *const Self, count: usize) -> V {
        // SAFETY: a pair is as large as a lane, and a whole vector's load needs no alignment.
        unsafe {
            match count == V::LANES {
                true => V::load(from.cast()),
                false => V::load(super::padded(from, count).as_ptr().cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn store_first<V: Vector>(vector: V, to: *mut Self, count: usize) {
        // SAFETY: a pair is as large as a lane.
        unsafe { to.copy_from_nonoverlapping(super::lanes_of(vector).as_ptr().cast(), count) }
    }
}

#[inline(always)]
pub fn from_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// The bit that makes a NaN quiet.
pub const QUIET: u32 = 1 << 22;

/// The bits that the `half` crate gives, without its branch.
#[inline(always)]
pub fn to_bf16(value: f32) -> bf16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    // Rounding could carry a NaN's payload away, or into its sign.
    let kept = if value.is_nan() {
        bits | QUIET
    } else {
        rounded
    };
    bf16::from_bits((kept >> 16) as u16)
}

/// Converts a run, which is often too short to be worth a call to `memcpy`.
///
/// # Safety
/// `len` elements must be readable at `from` and writable at `to`, without overlap.
#[inline(always)]
pub unsafe fn copy<V: Vector>(from: *const impl Element, to: *mut impl Element, len: usize) {
    // SAFETY: every access ends at or before `len`.
    unsafe {
        if len < V::LANES {
            return Element::store_first(Element::load_first::<V>(from, len), to, len);
        }
        // The last vector may overlap the one before. Clamping also stops the compiler from
        // turning the loop back into a call.
        for index in 0..len.div_ceil(V::LANES) {
            let start = (index * V::LANES).min(len - V::LANES);
            Element::store_first(Element::load::<V>(from.add(start)), to.add(start), V::LANES);
        }
    }
}
