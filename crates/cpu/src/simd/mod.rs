//! The vector type that kernels are generic over, and the choice of one at run time.
//!
//! A vector type's methods are safe to call because kernels name one only through [`dispatch`],
//! with the instruction set of a `Cpu`, which has been checked against the processor.

mod element;
#[cfg(target_arch = "aarch64")]
pub mod neon;
#[cfg(any(target_arch = "x86_64", test))]
pub mod paired;
pub mod portable;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use half::{bf16, f16, slice::HalfFloatSliceExt};

use crate::exponential::Exponentials;
pub use element::{Element, copy, from_bf16, to_bf16};

/// The most lanes of any vector type.
pub const MAX_LANES: usize = 16;

/// A register of `f32` lanes.
pub trait Vector: Copy + 'static {
    /// How its plain loops compute exponentials.
    type Exponentials: Exponentials;
    const LANES: usize;
    /// Vectors across a register tile of six rows: 2 with sixteen registers, 4 with thirty-two.
    const TILE_VECTORS: usize;
    /// Columns of a register tile, and so of a packed panel.
    const PANEL: usize = Self::LANES * Self::TILE_VECTORS;

    /// Runs `kernel` in a function compiled for this instruction set. Only what is inlined gets
    /// the instructions, so the closure and all that it calls must be `#[inline(always)]`.
    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    fn splat(value: f32) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// `self * factor + term`, fused where the instruction set can.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// The sum of the lanes.
    fn sum(self) -> f32;

    /// Whether its products' factors are in fixed point, and their units follow their last terms.
    const IS_FIXED_POINT: bool = false;

    /// A product's sums as `f32`, given the units of factors in fixed point.
    #[inline(always)]
    fn in_units(self, _units: [Self; 2]) -> Self {
        self
    }

    /// `then` in the lanes where `self` is above `other` or is NaN, and `otherwise` in the rest.
    #[inline(always)]
    fn if_above(self, other: Self, then: Self, otherwise: Self) -> Self {
        lanewise([self, other, then, otherwise], |[a, b, then, otherwise]| {
            if (a > b) | a.is_nan() {
                then
            } else {
                otherwise
            }
        })
    }

    /// `then` in the lanes where `self` is below `other`, and `otherwise` in the rest.
    #[inline(always)]
    fn if_below(self, other: Self, then: Self, otherwise: Self) -> Self {
        lanewise([self, other, then, otherwise], |[a, b, then, otherwise]| {
            if a < b { then } else { otherwise }
        })
    }

    /// The largest lane, if none is NaN.
    #[inline(always)]
    fn largest(self) -> f32 {
        lanes_of(self)[..Self::LANES]
            .iter()
            .copied()
            .fold(f32::MIN, f32::max)
    }

    /// The bits of the table's function of that name.
    #[inline(always)]
    fn leaky_relu(self, slope: f32) -> Self {
        let zero = Self::splat(0.0);
        let leak = if slope == 0.0 {
            zero
        } else {
            self.mul(Self::splat(slope))
        };
        self.if_below(zero, leak, self)
    }

    /// Each lane's two values, rounded to a pair of bf16.
    #[inline(always)]
    fn paired_with(self, second: Self) -> Self {
        lanewise([self, second], |both| {
            let [first, second] = both.map(|value| u32::from(to_bf16(value).to_bits()));
            f32::from_bits(first | second << 16)
        })
    }

    /// # Safety
    /// `LANES` elements must be readable.
    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: every vector type is `LANES` floats and nothing else.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// `LANES` elements must be writable.
    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: every vector type is `LANES` floats and nothing else.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// Loads the first `count` lanes and zeroes the rest.
    ///
    /// # Safety
    /// `count` is at most `LANES`, and that many elements must be readable.
    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        for (index, lane) in lanes[..Self::LANES].iter_mut().enumerate() {
            if index < count {
                // SAFETY: the first `count` elements are readable.
                *lane = unsafe { *from.add(index) };
            }
        }
        // SAFETY: `lanes` is as long as any vector.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    /// `count` is at most `LANES`, and that many elements must be writable.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `lanes` is as long as any vector, and `count` elements are writable.
        unsafe {
            self.store(lanes.as_mut_ptr());
            for (index, &lane) in lanes[..Self::LANES].iter().enumerate() {
                if index < count {
                    *to.add(index) = lane;
                }
            }
        }
    }

    /// As [`load_first`](Self::load_first).
    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16, count: usize) -> Self {
        // SAFETY: the contract is the same, and the array is as long as any vector.
        unsafe { Self::load(padded(from, count).map(from_bf16).as_ptr()) }
    }

    /// As [`load_first`](Self::load_first).
    #[inline(always)]
    unsafe fn load_f16(from: *const f16, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the contract is the same, and `lanes` is as long as any vector.
        unsafe {
            std::slice::from_raw_parts(from, count).convert_to_f32_slice(&mut lanes[..count]);
            Self::load(lanes.as_ptr())
        }
    }

    /// As [`store_first`](Self::store_first), with the bits that the `half` crate gives.
    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut bf16, count: usize) {
        // SAFETY: the contract is the same.
        unsafe { to.copy_from_nonoverlapping(lanes_of(self).map(to_bf16).as_ptr(), count) }
    }

    /// As [`store_bf16`](Self::store_bf16).
    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16, count: usize) {
        // SAFETY: the contract is the same.
        unsafe { std::slice::from_raw_parts_mut(to, count) }
            .convert_from_f32_slice(&lanes_of(self)[..count]);
    }

    /// Transposes a square of 8 by 8 elements.
    ///
    /// # Safety
    /// Eight rows of eight must be readable at `from` and writable at `to`, at the given pitches.
    #[inline(always)]
    unsafe fn transpose8(from: *const f32, from_pitch: usize, to: *mut f32, to_pitch: usize) {
        for row in 0..8 {
            for column in 0..8 {
                // SAFETY: both positions lie in the squares.
                unsafe { *to.add(row * to_pitch + column) = *from.add(column * from_pitch + row) };
            }
        }
    }

    /// Hints that the cache line at `address`, which need not be valid, will soon be read.
    #[inline(always)]
    fn prefetch(_address: *const f32) {}

    /// The same for a line that is wanted so soon that it should come to the first-level cache.
    #[inline(always)]
    fn prefetch_near(address: *const f32) {
        Self::prefetch(address);
    }
}

#[inline(always)]
fn lanes_of<V: Vector>(vector: V) -> [f32; MAX_LANES] {
    let mut lanes = [0.0; MAX_LANES];
    // SAFETY: `lanes` is as long as any vector.
    unsafe { vector.store(lanes.as_mut_ptr()) };
    lanes
}

#[inline(always)]
fn lanewise<V: Vector, const N: usize>(vectors: [V; N], f: impl Fn([f32; N]) -> f32) -> V {
    let (inputs, mut results) = (vectors.map(lanes_of), [0.0; MAX_LANES]);
    for (lane, result) in results[..V::LANES].iter_mut().enumerate() {
        *result = f(std::array::from_fn(|input| inputs[input][lane]));
    }
    // SAFETY: `results` is as long as any vector.
    unsafe { V::load(results.as_ptr()) }
}

/// # Safety
/// `count` is at most [`MAX_LANES`], and that many elements must be readable.
#[inline(always)]
unsafe fn padded<E: Copy + Default>(from: *const E, count: usize) -> [E; MAX_LANES] {
    let mut lanes = [E::default(); MAX_LANES];
    // SAFETY: the caller's promise.
    unsafe { from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count) };
    lanes
}

/// Covers `0..len` with vectors. `visit` is given each one's start, and how many of its lanes count.
#[inline(always)]
pub fn for_vectors<V: Vector>(len: usize, mut visit: impl FnMut(usize, usize)) {
    for index in 0..len / V::LANES {
        visit(index * V::LANES, V::LANES);
    }
    let rest = len % V::LANES;
    if rest > 0 {
        visit(len - rest, rest);
    }
}

/// Evaluates `$body` with `$V` as the vector type of a `Cpu`.
macro_rules! dispatch {
    ($cpu:expr, $V:ident => $body:expr) => {
        match $cpu.isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512 | $crate::Isa::Avx512Bf16 => {
                type $V = $crate::simd::x86::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 => {
                type $V = $crate::simd::x86::Avx2;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon => {
                type $V = $crate::simd::neon::Neon;
                $body
            }
            #[cfg(test)]
            $crate::Isa::Wide => {
                type $V = $crate::simd::portable::Portable<16, 4>;
                $body
            }
            _ => {
                type $V = $crate::simd::portable::Portable<4, 2>;
                $body
            }
        }
    };
}

/// Evaluates plain loops compiled for the instruction set of a `Cpu`, for the compiler to vectorise.
/// `E => body` also names its [`Exponentials`].
macro_rules! vectorised {
    ($cpu:expr, $body:expr) => {
        $crate::simd::dispatch!($cpu, V => <V as $crate::simd::Vector>::enter(#[inline(always)] || $body))
    };
    ($cpu:expr, $E:ident => $body:expr) => {
        $crate::simd::vectorised!($cpu, {
            type $E = <V as $crate::simd::Vector>::Exponentials;
            $body
        })
    };
}

/// Implements the arithmetic of [`Vector`] for a wrapper of one register, given its intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! arithmetic {
    (splat: $splat:ident, $($method:ident($($operand:ident),*): $intrinsic:ident),*) => {
        #[inline(always)]
        fn splat(value: f32) -> Self {
            // SAFETY: this type is used only where its instructions exist.
            Self(unsafe { $splat(value) })
        }
        $(
            #[inline(always)]
            fn $method(self, $($operand: Self),*) -> Self {
                // SAFETY: this type is used only where its instructions exist.
                Self(unsafe { $intrinsic(self.0, $($operand.0),*) })
            }
        )*
    };
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use arithmetic;
pub(crate) use {dispatch, vectorised};
