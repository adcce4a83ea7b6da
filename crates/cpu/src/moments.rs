//! The mean and variance of columns, in one pass.

use crate::{
    Cpu, Floats,
    reduce::{Matrices, Strip, Totals, WIDTH},
    simd::vectorised,
};

impl Cpu {
    /// Calls `finish` exactly once for each matrix and column, with its mean and biased variance.
    /// It takes twice the [scratch](Matrices::scratch) of one sum.
    pub(crate) fn moments(
        &self,
        shape: Matrices,
        x: Floats,
        scratch: &mut [f32],
        finish: impl Fn(usize, usize, [f64; 2]) + Sync,
    ) {
        let total = |strip: &Strip, totals: &mut Totals<2>| {
            let pivots = strip.spread(|column| pivot(shape, x, strip.matrix, column));
            vectorised!(self, add_deviations(x, &pivots, strip, totals));
        };
        self.reduce(shape, scratch, &total, |matrix, column, sums| {
            let [shift, square] = sums.map(|sum| sum / shape.len as f64);
            let mean = f64::from(pivot(shape, x, matrix, column)) + shift;
            let variance = (square - shift * shift).clamp(0.0, f64::INFINITY);
            finish(matrix, column, [mean, variance]);
        });
    }
}

/// A value near a column's mean. Squares taken about it do not cancel, however large the mean.
fn pivot(shape: Matrices, x: Floats, matrix: usize, column: usize) -> f32 {
    if x.is_empty() {
        return 0.0;
    }
    let row = |quarter: usize| matrix * shape.len + (2 * quarter + 1) * shape.len / 9;
    let value = |quarter| x.at(row(quarter) * shape.inner + column) / 4.0;
    (value(0) + value(1)) + (value(2) + value(3))
}

#[inline(always)]
fn add_deviations(x: Floats, pivots: &[f32; WIDTH], strip: &Strip, totals: &mut Totals<2>) {
    totals.of(
        strip,
        [x],
        #[inline(always)]
        |[x], [sums, squares]| {
            for ((x, pivot), (sum, square)) in
                x.iter().zip(pivots).zip(sums.iter_mut().zip(squares))
            {
                let deviation = x - pivot;
                *sum += deviation;
                *square += deviation * deviation;
            }
        },
    );
}
