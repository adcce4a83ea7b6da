//! Vectors whose lanes are pairs of 16-bit numbers, for processors that multiply and add a pair at once.
//!
//! A pair is as large as an `f32`, so the micro-kernel takes operands of pairs as they are, and
//! needs half the steps. Its results stay `f32`.

use super::Vector;

/// A vector type with dot products of pairs.
pub trait DotPairs: Vector {
    /// As [`Vector::enter`], with those instructions too.
    #[inline(always)]
    fn enter_paired<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    /// Adds to each lane of `sum` the products of the high halves and of the low halves, which are bf16.
    fn dot_pairs(self, other: Self, sum: Self) -> Self;

    /// The same where the halves are `i16`, and the bits of `sum` are `i32`.
    fn dot_integer_pairs(self, other: Self, sum: Self) -> Self;

    /// The values of lanes whose bits are `i32`.
    fn integers_as_floats(self) -> Self;
}

/// `V`, except that the factors of [`Vector::mul_add`] are pairs: of bf16, or in fixed point.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Paired<V, const IS_FIXED_POINT: bool>(V);

impl<V: DotPairs, const IS_FIXED_POINT: bool> Vector for Paired<V, IS_FIXED_POINT> {
    type Exponentials = V::Exponentials;
    const LANES: usize = V::LANES;
    const TILE_VECTORS: usize = V::TILE_VECTORS;
    const IS_FIXED_POINT: bool = IS_FIXED_POINT;

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        V::enter_paired(kernel)
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(match IS_FIXED_POINT {
            true => self.0.dot_integer_pairs(factor.0, term.0),
            false => self.0.dot_pairs(factor.0, term.0),
        })
    }

    #[inline(always)]
    fn in_units(self, [first, second]: [Self; 2]) -> Self {
        // The units' own product could underflow.
        Self(self.0.integers_as_floats().mul(first.0).mul(second.0))
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        self.mul_add(other, Self::splat(0.0))
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(V::splat(value))
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0.add(other.0))
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0.sub(other.0))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.0.sum()
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: the contract is the same.
        Self(unsafe { V::load_first(from, count) })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: the contract is the same.
        unsafe { self.0.store_first(to, count) }
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        V::prefetch(address);
    }
}
