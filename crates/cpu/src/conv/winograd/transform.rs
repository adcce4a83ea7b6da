//! The transforms between runs of 3, 4 or 6 values and the points 0, ±3/4, ±3/2 and infinity. Those
//! magnify rounding half as much as 0, ±1 and ±2 do.
//!
//! Six pixels, a kernel and the outputs meet in one sum of triple products, in which the kernel and
//! the outputs can trade places. So every pass takes the six pixels and one of the others to the
//! points, multiplies there, and comes back to the third.

use crate::simd::Vector;

const NEAR: f32 = 0.75;
const FAR: f32 = 1.5;
const NEAR_2: f32 = NEAR * NEAR;
const FAR_2: f32 = FAR * FAR;
/// For zero, a near point and a far one: 1 over the product of its distances to the other finite points.
const LAGRANGE: [f32; 3] = [
    1.0 / (NEAR_2 * FAR_2),
    0.5 / (NEAR_2 * (NEAR_2 - FAR_2)),
    0.5 / (FAR_2 * (FAR_2 - NEAR_2)),
];

/// A linear map of `I` values to `O`.
pub trait Transform<const I: usize, const O: usize> {
    fn line<V: Vector>(values: [V; I]) -> [V; O];
}

/// Has one transform for each pair of lengths.
pub struct Map;

/// Applies a transform to the columns of a square and then to its rows. Positions are row, then column.
#[inline(always)]
pub fn apply<V: Vector, const I: usize, const O: usize>(
    mut load: impl FnMut(usize, usize) -> V,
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

/// `even ± point * odd`
#[inline(always)]
fn either_side<V: Vector>(point: f32, even: V, odd: V) -> (V, V) {
    (scaled_add(point, odd, even), scaled_add(-point, odd, even))
}

impl Transform<6, 6> for Map {
    #[inline(always)]
    fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 6] {
        let (even, odd) = (scaled_add(-NEAR_2, c, e), scaled_add(-NEAR_2, b, d));
        let near = either_side(NEAR, scaled_add(-FAR_2, c, e), scaled_add(-FAR_2, b, d));
        let far = either_side(FAR, even, odd);
        let first = scaled_add(-FAR_2, scaled_add(-NEAR_2, a, c), even);
        let last = scaled_add(-FAR_2, odd, scaled_add(-NEAR_2, d, f));
        [first, near.0, near.1, far.0, far.1, last]
    }
}

impl Transform<3, 6> for Map {
    #[inline(always)]
    fn line<V: Vector>([a, b, c]: [V; 3]) -> [V; 6] {
        let [of_zero, of_near, of_far] = LAGRANGE;
        let near = either_side(NEAR * of_near, scaled(of_near, scaled_add(NEAR_2, c, a)), b);
        let far = either_side(FAR * of_far, scaled(of_far, scaled_add(FAR_2, c, a)), b);
        [scaled(of_zero, a), near.0, near.1, far.0, far.1, c]
    }
}

impl Transform<6, 4> for Map {
    #[inline(always)]
    fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 4] {
        let (near, far) = (sum_and_difference(b, c), sum_and_difference(d, e));
        [
            a.add(near.0).add(far.0),
            scaled_add(FAR, far.1, scaled(NEAR, near.1)),
            scaled_add(FAR_2, far.0, scaled(NEAR_2, near.0)),
            scaled_add(FAR * FAR_2, far.1, scaled_add(NEAR * NEAR_2, near.1, f)),
        ]
    }
}

impl Transform<4, 6> for Map {
    #[inline(always)]
    fn line<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 6] {
        let near = either_side(NEAR, scaled_add(NEAR_2, c, a), scaled_add(NEAR_2, d, b));
        let far = either_side(FAR, scaled_add(FAR_2, c, a), scaled_add(FAR_2, d, b));
        [a, near.0, near.1, far.0, far.1, d]
    }
}

impl Transform<6, 3> for Map {
    #[inline(always)]
    fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 3] {
        let [of_zero, of_near, of_far] = LAGRANGE;
        let (near, far) = (sum_and_difference(b, c), sum_and_difference(d, e));
        [
            scaled_add(
                of_far,
                far.0,
                scaled_add(of_near, near.0, scaled(of_zero, a)),
            ),
            scaled_add(FAR * of_far, far.1, scaled(NEAR * of_near, near.1)),
            scaled_add(
                FAR_2 * of_far,
                far.0,
                scaled_add(NEAR_2 * of_near, near.0, f),
            ),
        ]
    }
}
