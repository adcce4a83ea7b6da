//! The transforms between runs of 3, 4 or 6 values and the points 0, ±1, ±2 and infinity.
//!
//! Six pixels, a kernel and the outputs meet in one sum of triple products, in which the kernel and
//! the outputs can trade places. So every pass takes the six pixels and one of the others to the
//! points, multiplies there, and comes back to the third.

use crate::simd::Vector;

/// A linear map of `I` values to `O`.
pub trait Transform<const I: usize, const O: usize> {
    fn line<V: Vector>(values: [V; I]) -> [V; O];
}

/// Has one transform for each pair of lengths.
pub struct Map;

/// Applies a transform to the columns of a square and then to its rows. Positions are row, then column.
#[inline(always)]
pub fn apply<V: Vector, const I: usize, const O: usize>(
    load: impl Fn(usize, usize) -> V,
    mut store: impl FnMut(usize, usize, V),
) where
    Map: Transform<I, O>,
{
    let mut halfway = [[V::splat(0.0); O]; I];
    for (x, transformed) in halfway.iter_mut().enumerate() {
        let mut column = [V::splat(0.0); I];
        for (y, value) in column.iter_mut().enumerate() {
            *value = load(y, x);
        }
        *transformed = Map::line(column);
    }
    for y in 0..O {
        let mut row = [V::splat(0.0); I];
        for (value, column) in row.iter_mut().zip(&halfway) {
            *value = column[y];
        }
        for (x, &value) in Map::line(row).iter().enumerate() {
            store(y, x, value);
        }
    }
}

/// Transforms a square of side `sides[0]` to one of `sides[1]`, for `len` channels. Each value of
/// either is a run of whole vectors, and the runs lie at the given pitches.
///
/// # Safety
/// Every run must be valid.
pub unsafe fn transform_runs<V: Vector>(
    sides: [usize; 2],
    len: usize,
    from: (*const f32, usize),
    to: (*mut f32, usize),
) {
    let transform = match sides {
        [3, 6] => apply_to_runs::<V, 3, 6>,
        [4, 6] => apply_to_runs::<V, 4, 6>,
        [6, 3] => apply_to_runs::<V, 6, 3>,
        [6, 4] => apply_to_runs::<V, 6, 4>,
        _ => unreachable!("no transform has the sides {sides:?}"),
    };
    // SAFETY: the contract is the same.
    unsafe { transform(len, from, to) }
}

unsafe fn apply_to_runs<V: Vector, const I: usize, const O: usize>(
    len: usize,
    (from, from_pitch): (*const f32, usize),
    (to, to_pitch): (*mut f32, usize),
) where
    Map: Transform<I, O>,
{
    V::enter(
        // SAFETY: the caller vouches for every run.
        #[inline(always)]
        move || unsafe {
            for at in (0..len).step_by(V::LANES) {
                apply::<V, I, O>(
                    #[inline(always)]
                    |y, x| V::load(from.add((I * y + x) * from_pitch + at)),
                    #[inline(always)]
                    |y, x, value| value.store(to.add((O * y + x) * to_pitch + at)),
                );
            }
        },
    );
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

impl Transform<6, 6> for Map {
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

impl Transform<3, 6> for Map {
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

impl Transform<6, 4> for Map {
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

impl Transform<4, 6> for Map {
    #[inline(always)]
    fn line<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 6] {
        let ones = sum_and_difference(a.add(c), b.add(d));
        let twos = sum_and_difference(scaled_add(4.0, c, a), scaled(2.0, scaled_add(4.0, d, b)));
        [a, ones.0, ones.1, twos.0, twos.1, d]
    }
}

impl Transform<6, 3> for Map {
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
