//! The mean and the biased variance of columns: of each block in one pass, and then of all blocks.

use crate::{
    Cpu, Floats, check,
    pool::{Shared, Work, block},
    reduce::{Matrices, Strip, Totals, WIDTH},
    simd::{Vector, vectorised},
};

/// The columns that one task pools.
const POOLED: usize = 64;

/// Mixes a second mean and variance into a first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct MomentBlend {
    /// The fraction of the second mean. The first mean and variance keep the rest.
    pub fraction: f32,
    /// The factor of the second variance.
    pub variance: f32,
    /// The factor of the squared distance between the means, which adds to the variance.
    pub distance: f32,
}

impl Cpu {
    /// The means and the variances of each block.
    pub fn moments(&self, shape: Matrices, x: Floats, moments: [&mut [f32]; 2]) {
        check::length("x", x.len(), &shape.extents());
        self.reduce(shape, moments, |strip, totals| {
            let (pivots, each) = (pivots(shape, x, strip), (strip.rows.len() as f64).recip());
            vectorised!(self, add_deviations::<V>(x, &pivots, strip, totals));
            move |index, sums| {
                let [shift, square] = sums.map(|sum| sum * each);
                let variance = (square - shift * shift).clamp(0.0, f64::INFINITY);
                [f64::from(pivots[index]) + shift, variance]
            }
        });
    }

    /// The moments of each matrix, from those of its blocks.
    pub fn pool_moments(&self, shape: Matrices, blocks: [&[f32]; 2], moments: [&mut [f32]; 2]) {
        for (blocks, moments) in blocks.iter().zip(&moments) {
            check::dense("the blocks' moments", blocks, &shape.results());
            check::dense("the moments", moments, &[shape.outer, shape.inner]);
        }
        let (across, moments) = (shape.inner.div_ceil(POOLED), moments.map(Shared::new));
        let work = Work {
            tasks: shape.outer * across,
            cost: 4 * blocks[0].len(),
        };
        self.pool.run(work, &|task| {
            let (matrix, columns) = (task / across, block(task % across, POOLED, shape.inner));
            let row = |number: usize| {
                let start = (matrix * shape.blocks() + number) * shape.inner + columns.start;
                blocks.map(|all| &all[start..][..columns.len()])
            };
            let ([pivots, _], mut sums) = (row(0), [[0.0; 2]; POOLED]);
            for number in 0..shape.blocks() {
                let weight = block(number, shape.block, shape.len).len() as f64 / shape.len as f64;
                let [means, variances] = row(number);
                let terms = means.iter().zip(variances).zip(pivots);
                for ([shift, square], ((&mean, &variance), &pivot)) in sums.iter_mut().zip(terms) {
                    let distance = f64::from(mean) - f64::from(pivot);
                    *shift += weight * distance;
                    *square += weight * (f64::from(variance) + distance * distance);
                }
            }
            for ((column, &pivot), [shift, square]) in columns.clone().zip(pivots).zip(sums) {
                let variance = (square - shift * shift).clamp(0.0, f64::INFINITY);
                for (moments, value) in moments.iter().zip([f64::from(pivot) + shift, variance]) {
                    // SAFETY: one task has this column of this matrix.
                    unsafe { *moments.at(matrix * shape.inner + column) = value as f32 };
                }
            }
        });
    }

    /// Blends two pairs of a mean and a variance.
    pub fn blend_moments(
        &self,
        blend: MomentBlend,
        [first, second]: [[&[f32]; 2]; 2],
        [mean, variance]: [&mut [f32]; 2],
    ) {
        for vector in [first, second].as_flattened().iter().chain([&&*variance]) {
            check::dense("a vector", vector, &[mean.len()]);
        }
        for (channel, (mean, variance)) in mean.iter_mut().zip(variance).enumerate() {
            let distance = second[0][channel] - first[0][channel];
            *mean = first[0][channel] + blend.fraction * distance;
            *variance = (1.0 - blend.fraction) * first[1][channel]
                + blend.variance * second[1][channel]
                + blend.distance * distance * distance;
        }
    }
}

/// Values near the columns' means. Squares taken about them do not cancel, however large the means.
fn pivots(shape: Matrices, x: Floats, strip: &Strip) -> [f32; WIDTH] {
    let (mut sums, mut buffer) = ([0.0; WIDTH], [0.0; WIDTH]);
    for ninths in [1, 3, 5, 7].into_iter().filter(|_| !x.is_empty()) {
        let row = strip.matrix * shape.len + strip.rows.start + ninths * strip.rows.len() / 9;
        let start = row * shape.inner + strip.columns.start;
        let values = x.read(start..start + strip.columns.len(), &mut buffer);
        sums.iter_mut()
            .zip(values)
            .for_each(|(sum, value)| *sum += value / 4.0);
    }
    strip.spread(|column| sums[column - strip.columns.start])
}

#[inline(always)]
fn add_deviations<V: Vector>(
    x: Floats,
    pivots: &[f32; WIDTH],
    strip: &Strip,
    totals: &mut Totals<2>,
) {
    totals.of(
        strip,
        [x],
        #[inline(always)]
        |place, [x]: [V; 1]| {
            let deviation = x.sub(place.of(pivots));
            [deviation, deviation.mul(deviation)]
        },
    );
}
