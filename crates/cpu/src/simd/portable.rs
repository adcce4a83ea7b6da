//! Vectors as plain arrays, which the compiler maps to whatever the target always has.

use super::Vector;
use crate::exponential::Unfused;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Portable<const LANES: usize, const TILE_VECTORS: usize>([f32; LANES]);

impl<const L: usize, const T: usize> Portable<L, T> {
    #[inline(always)]
    fn zip(mut self, other: Self, f: impl Fn(f32, f32) -> f32) -> Self {
        for lane in 0..L {
            self.0[lane] = f(self.0[lane], other.0[lane]);
        }
        self
    }
}

impl<const L: usize, const T: usize> Vector for Portable<L, T> {
    type Exponentials = Unfused;
    const LANES: usize = L;
    const TILE_VECTORS: usize = T;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; L])
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b)
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.zip(other, |a, b| a - b)
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        self.zip(other, |a, b| a * b)
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        self.mul(factor).add(term)
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.0.iter().sum()
    }
}

/// What AVX-512's instructions compute, but for flushing subnormal values to zero.
#[cfg(test)]
impl<const L: usize, const T: usize> super::paired::DotPairs for Portable<L, T> {
    #[inline(always)]
    fn dot_pairs(self, other: Self, sum: Self) -> Self {
        let high = |pair: f32| f32::from_bits(pair.to_bits() & 0xffff_0000);
        let low = |pair: f32| f32::from_bits(pair.to_bits() << 16);
        sum.add(self.zip(other, |a, b| high(a) * high(b)))
            .add(self.zip(other, |a, b| low(a) * low(b)))
    }

    #[inline(always)]
    fn dot_integer_pairs(self, other: Self, sum: Self) -> Self {
        super::lanewise([self, other, sum], |lanes| {
            let [a, b, sum] = lanes.map(|lane| lane.to_bits() as i32);
            let products = (a >> 16) * (b >> 16) + i32::from(a as i16) * i32::from(b as i16);
            f32::from_bits(sum.wrapping_add(products) as u32)
        })
    }

    #[inline(always)]
    fn integers_as_floats(self) -> Self {
        Self(self.0.map(|lane| lane.to_bits() as i32 as f32))
    }
}
