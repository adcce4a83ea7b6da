//! The transforms of F(4, 3), which interpolate at 0, ±1, ±2 and infinity.
//!
//! A convolution is `Output(Weight(w) * Input(x))`. Its weight gradient is therefore
//! `WeightAdjoint(OutputAdjoint(dy) * Input(x))`.

use crate::simd::Vector;

/// A linear map of `I` values to `O`.
pub trait Transform<const I: usize, const O: usize> {
    fn line<V: Vector>(values: [V; I]) -> [V; O];
}

/// Applies `T` to the columns of a square and then to its rows. Positions are row, then column.
#[inline(always)]
pub fn apply<V: Vector, T: Transform<I, O>, const I: usize, const O: usize>(
    load: impl Fn(usize, usize) -> V,
    mut store: impl FnMut(usize, usize, V),
) {
    let mut halfway = [[V::splat(0.0); O]; I];
    for (x, transformed) in halfway.iter_mut().enumerate() {
        let mut column = [V::splat(0.0); I];
        for (y, value) in column.iter_mut().enumerate() {
            *value = load(y, x);
        }
        *transformed = T::line(column);
    }
    for y in 0..O {
        let mut row = [V::splat(0.0); I];
        for (value, column) in row.iter_mut().zip(&halfway) {
            *value = column[y];
        }
        for (x, &value) in T::line(row).iter().enumerate() {
            store(y, x, value);
        }
    }
}

/// `factor * a + b`
#[inline(always)]
fn scaled_add<V: Vector>(factor: f32, a: V, b: V) -> V {
    V::splat(factor).mul_add(a, b)
}

#[inline(always)]
fn scaled<V: Vector>(factor: f32, a: V) -> V {
    V::splat(factor).mul(a)
}

#[inline(always)]
fn sum_and_difference<V: Vector>(a: V, b: V) -> (V, V) {
    (a.add(b), a.sub(b))
}

pub struct Input;

impl Transform<6, 6> for Input {
    #[inline(always)]
    fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 6] {
        let (even, odd) = (e.sub(c), d.sub(b));
        let ones = sum_and_difference(scaled_add(-4.0, c, e), scaled_add(-4.0, b, d));
        [
            scaled_add(4.0, a.sub(c), even),
            ones.0,
            ones.1,
            scaled_add(2.0, odd, even),
            scaled_add(-2.0, odd, even),
            scaled_add(-4.0, odd, f.sub(d)),
        ]
    }
}

pub struct Weight;

impl Transform<3, 6> for Weight {
    #[inline(always)]
    fn line<V: Vector>([a, b, c]: [V; 3]) -> [V; 6] {
        let ones = sum_and_difference(scaled(-1.0 / 6.0, a.add(c)), scaled(-1.0 / 6.0, b));
        let twos = sum_and_difference(
            scaled(1.0 / 24.0, scaled_add(4.0, c, a)),
            scaled(1.0 / 12.0, b),
        );
        [scaled(0.25, a), ones.0, ones.1, twos.0, twos.1, c]
    }
}

pub struct Output;

impl Transform<6, 4> for Output {
    #[inline(always)]
    fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 4] {
        let (ones, twos) = (sum_and_difference(b, c), sum_and_difference(d, e));
        [
            a.add(ones.0).add(twos.0),
            scaled_add(2.0, twos.1, ones.1),
            scaled_add(4.0, twos.0, ones.0),
            scaled_add(8.0, twos.1, ones.1).add(f),
        ]
    }
}

pub struct OutputAdjoint;

impl Transform<4, 6> for OutputAdjoint {
    #[inline(always)]
    fn line<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 6] {
        let ones = sum_and_difference(a.add(c), b.add(d));
        let twos = sum_and_difference(scaled_add(4.0, c, a), scaled(2.0, scaled_add(4.0, d, b)));
        [a, ones.0, ones.1, twos.0, twos.1, d]
    }
}

pub struct WeightAdjoint;

impl Transform<6, 3> for WeightAdjoint {
    #[inline(always)]
    fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 3] {
        let (ones, twos) = (sum_and_difference(b, c), sum_and_difference(d, e));
        [
            scaled_add(
                0.25,
                a,
                scaled(1.0 / 24.0, scaled_add(-4.0, ones.0, twos.0)),
            ),
            scaled(1.0 / 12.0, scaled_add(-2.0, ones.1, twos.1)),
            scaled_add(1.0 / 6.0, twos.0.sub(ones.0), f),
        ]
    }
}
