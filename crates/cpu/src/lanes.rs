//! Folds, running totals and sorting along the middle axis of a dense `[outer, len, inner]` array of
//! any type. A lane is the `len` elements that share their other two indices.

use std::ops::Range;

use crate::{
    Cpu, Floats, Values, ValuesMut, check,
    pool::{Work, block, blocks},
    simd::vectorised,
    values::{Number, SharedValues},
};

/// The most lanes that one task takes, and the most elements read at once.
pub const TILE: usize = 256;

const STRETCH: usize = 32;

/// The elements whose squares one task sums.
const PART: usize = 1 << 16;

/// What becomes of a lane. NaN beats every number, and the first of equals wins.
///
/// Keep in step with `Fold` in the CUDA kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Fold {
    /// The greatest element.
    Max,
    /// The least element.
    Min,
    /// The place of the greatest.
    ArgMax,
    /// The place of the least.
    ArgMin,
    /// The sum, one element after another.
    Sum,
    /// The product.
    Product,
}

impl Fold {
    /// Whether it gives places, not values.
    pub fn finds_place(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }

    /// Takes `xs` into the totals: one for each, or all into one. They lie `first` along the lanes.
    fn take<T: Number>(self, totals: &mut [(T, i64)], xs: &[T], first: usize) {
        let is_beaten = |best: T, xs: &[T]| match self {
            Self::Max | Self::ArgMax => xs
                .iter()
                .fold(false, |any, &x| any | (x > best) | x.is_nan()),
            Self::Min | Self::ArgMin => xs
                .iter()
                .fold(false, |any, &x| any | (x < best) | x.is_nan()),
            Self::Sum | Self::Product => true,
        };
        if totals.len() > 1 {
            return self.take_each(totals, xs, first);
        }
        // Few stretches of a lane hold a new extreme, and vectors can tell which.
        for (xs, first) in xs.chunks(STRETCH).zip((first..).step_by(STRETCH)) {
            if is_beaten(totals[0].0, xs) {
                self.take_each(totals, xs, first);
            }
        }
    }

    fn take_each<T: Number>(self, totals: &mut [(T, i64)], xs: &[T], first: usize) {
        let beats = |x: T, best: T, is_better: bool| is_better || x.is_nan() && !best.is_nan();
        match self {
            Self::Max | Self::ArgMax => pair(totals, xs, first, |best, x, at| {
                if beats(x, best.0, x > best.0) {
                    (x, at)
                } else {
                    best
                }
            }),
            Self::Min | Self::ArgMin => pair(totals, xs, first, |best, x, at| {
                if beats(x, best.0, x < best.0) {
                    (x, at)
                } else {
                    best
                }
            }),
            Self::Sum => pair(totals, xs, first, |sum, x, _| (sum.0.plus(x), 0)),
            Self::Product => pair(totals, xs, first, |product, x, _| (product.0.times(x), 0)),
        }
    }
}

fn pair<S: Copy, T: Copy>(totals: &mut [S], xs: &[T], first: usize, step: impl Fn(S, T, i64) -> S) {
    match totals {
        [only] => *only = (xs.iter().zip(first as i64..)).fold(*only, |s, (&x, at)| step(s, x, at)),
        _ => (totals.iter_mut().zip(xs)).for_each(|(s, &x)| *s = step(*s, x, first as i64)),
    }
}

/// It takes up to `N` columns, or `N` elements of a single one at a time.
fn fold_tile<T: Number, const N: usize>(
    fold: Fold,
    x: Values,
    start: usize,
    [len, inner]: [usize; 2],
    out: SharedValues,
    places: Range<usize>,
) {
    let (width, mut xs) = (places.len(), [T::default(); N]);
    match len {
        0 => xs.fill(T::from_whole((fold == Fold::Product).into())),
        _ => x.read(start, 1, &mut xs[..width]),
    }
    let mut totals = xs.map(|x| (x, 0));
    for rows in blocks(1..len, if width == 1 { N } else { 1 }) {
        let xs = &mut xs[..width * rows.len()];
        x.read(
            start + rows.start * inner,
            if width == 1 { inner } else { 1 },
            xs,
        );
        fold.take(&mut totals[..width], xs, rows.start);
    }
    // SAFETY: each tile has outputs of its own.
    unsafe {
        if fold.finds_place() {
            out.write(places.start, &totals.map(|total| total.1)[..width]);
        } else {
            out.write(places.start, &totals.map(|total| total.0)[..width]);
        }
    }
}

/// A whole number that sorts as the element does, with NaN last.
fn sort_key(x: Values, at: usize) -> i64 {
    let Values::Floats(x) = x else {
        return x.at(at);
    };
    let size = i64::from(x.at(at).abs().to_bits());
    match x.at(at) {
        x if x.is_nan() => i64::MAX,
        x if x < 0.0 => -size,
        _ => size,
    }
}

impl Cpu {
    /// Gives `job` each matrix with each tile of its columns.
    pub(crate) fn tiles(
        &self,
        [outer, len, inner]: [usize; 3],
        job: &(dyn Fn(usize, Range<usize>) + Sync),
    ) {
        let tiles = inner.div_ceil(TILE);
        let work = Work {
            tasks: outer * tiles,
            cost: check::elements(&[outer, len, inner]).saturating_mul(2),
        };
        self.pool.run(work, &|task| {
            job(task / tiles, block(task % tiles, TILE, inner))
        });
    }

    /// Folds each lane into an element of `out`, which is `[outer, inner]`.
    pub fn fold(&self, fold: Fold, extents: [usize; 3], x: Values, out: ValuesMut) {
        let [outer, len, inner] = extents;
        check::length("the input", x.len(), &extents);
        check::length("the output", out.len(), &[outer, inner]);
        let out = SharedValues::new(out);
        // For a few classes, as in a segmentation, clearing whole tiles would be most of the work.
        let run = match (x.is_float(), len <= 32 && inner == 1) {
            (true, true) => fold_tile::<f32, 8>,
            (true, false) => fold_tile::<f32, TILE>,
            (false, _) => fold_tile::<i64, TILE>,
        };
        self.tiles(extents, &|matrix, columns| {
            let places = matrix * inner + columns.start..matrix * inner + columns.end;
            run(
                fold,
                x,
                matrix * len * inner + columns.start,
                [len, inner],
                out,
                places,
            );
        });
    }

    /// `y[i] = factors[i] * y[i - 1] + terms[i]` along each lane, from its start or from its end. It
    /// starts from 1 where there are no terms, and otherwise from 0. Floats are kept in `f64`.
    pub fn scan(
        &self,
        extents: [usize; 3],
        from_end: bool,
        inputs: [Option<Values>; 2],
        out: ValuesMut,
    ) {
        let ([_, len, inner], [factors, terms]) = (extents, inputs);
        (inputs.iter().flatten()).for_each(|x| check::length("an input", x.len(), &extents));
        check::length("the output", out.len(), &extents);
        if out.len() == 0 {
            return;
        }
        let (is_float, first) = (
            inputs.iter().flatten().any(|x| x.is_float()),
            u8::from(terms.is_none()),
        );
        let out = SharedValues::new(out);
        self.tiles(extents, &|matrix, columns| {
            let (mut real, mut whole) = ([f64::from(first); TILE], [i64::from(first); TILE]);
            let row = &mut [0.0_f32; TILE][..columns.len()];
            for step in 0..len {
                let place = if from_end { len - 1 - step } else { step };
                let start = (matrix * len + place) * inner + columns.start;
                if !is_float {
                    for (at, total) in (start..).zip(&mut whole[..columns.len()]) {
                        *total = total
                            .times(factors.map_or(1, |x| x.at(at)))
                            .plus(terms.map_or(0, |x| x.at(at)));
                    }
                    // SAFETY: each tile has columns of its own.
                    unsafe { out.write(start, &whole[..columns.len()]) };
                    continue;
                }
                if let Some(factors) = factors {
                    factors.read(start, 1, row);
                    (real.iter_mut().zip(&*row)).for_each(|(total, &x)| *total *= f64::from(x));
                }
                if let Some(terms) = terms {
                    terms.read(start, 1, row);
                    (real.iter_mut().zip(&*row)).for_each(|(total, &x)| *total += f64::from(x));
                }
                (row.iter_mut().zip(&real)).for_each(|(x, &total)| *x = total as f32);
                // SAFETY: as above.
                unsafe { out.write(start, row) };
            }
        });
    }

    /// Fills each row of `out` with places in that row of `x`, of which at least the first `wanted`
    /// are in sorted order. Equal elements keep their order, and NaN counts as the greatest.
    pub fn sorted_places(
        &self,
        [rows, len]: [usize; 2],
        descending: bool,
        wanted: usize,
        x: Values,
        out: &mut [i64],
    ) {
        check::length("the input", x.len(), &[rows, len]);
        check::length("the output", out.len(), &[rows, len]);
        let rows = out.chunks_mut(len.max(1)).enumerate();
        let sorted = self.in_parallel(rows, x.len().saturating_mul(256), |(row, places)| {
            let key = |&place: &i64| {
                let key = sort_key(x, row * len + place as usize);
                (if descending { !key } else { key }, place)
            };
            places
                .iter_mut()
                .zip(0..)
                .for_each(|(slot, place)| *slot = place);
            if wanted < len {
                places.select_nth_unstable_by_key(wanted, key);
            }
            places[..wanted.min(len)].sort_unstable_by_key(key);
            Ok::<_, std::convert::Infallible>(())
        });
        let Ok(()) = sorted;
    }

    /// The scratch for [`sum_of_squares`](Self::sum_of_squares) of `len` elements.
    pub fn sum_of_squares_scratch(&self, len: usize) -> usize {
        len.div_ceil(PART)
    }

    /// The sum of the squares. No more than 32 are added in `f32`, and the rest is in `f64`.
    pub fn sum_of_squares(&self, x: Floats, scratch: &mut [f32]) -> f32 {
        const LANES: usize = 32;
        let parts = &mut scratch[..self.sum_of_squares_scratch(x.len())];
        self.pool.chunks(parts, PART, &|first, sums| {
            let mut buffer = [0.0; LANES * 32];
            for (part, sum) in (first..).zip(sums) {
                let mut totals = [0.0; LANES];
                vectorised!(
                    self,
                    for stretch in blocks(block(part, PART, x.len()), buffer.len()) {
                        let (whole, rest) = x.read(stretch, &mut buffer).as_chunks::<LANES>();
                        let mut lanes = [0.0_f32; LANES];
                        for xs in whole {
                            (0..LANES).for_each(|lane| lanes[lane] += xs[lane] * xs[lane]);
                        }
                        (0..LANES).for_each(|lane| totals[lane] += f64::from(lanes[lane]));
                        totals[0] += rest.iter().map(|&x| f64::from(x * x)).sum::<f64>();
                    }
                );
                *sum = totals.iter().sum::<f64>() as f32;
            }
        });
        parts.iter().fold(0.0, |total, &sum| total + f64::from(sum)) as f32
    }
}
