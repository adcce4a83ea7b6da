//! Sums down the middle axis of a dense `[outer, len, inner]` array.
//!
//! A few dozen terms are added in `f32` and those subtotals in `f64`, so the error does not grow
//! with `len`. The order of the additions depends on `len` and `inner` alone.

use std::ops::Range;

use crate::{
    Cpu, Floats, check,
    floats::SharedFloats,
    pool::{Shared, blocks, part},
    simd::{MAX_LANES, vectorised},
};

/// The widest [`Strip`].
pub const WIDTH: usize = 512;
/// Rows added in `f32` before their subtotal moves to `f64`.
const BURST: usize = 32;
/// One matrix is cut into at most this many parts, of at least `PART_ELEMENTS` each.
const MAX_PARTS: usize = 64;
const PART_ELEMENTS: usize = 1 << 15;
/// The most partial sums held at once.
const MAX_PARTIALS: usize = 1 << 17;

/// `outer` dense matrices of `len` rows and `inner` columns.
#[derive(Clone, Copy)]
pub struct Matrices {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

/// Some rows and columns of one matrix, as a series of dense spans. Narrow rows are joined into
/// wide spans, in which the columns repeat.
pub struct Strip {
    pub matrix: usize,
    pub columns: Range<usize>,
    pub width: usize,
    elements: Range<usize>,
    pitch: usize,
}

impl Strip {
    /// The elements of each span. The last may be short.
    #[inline(always)]
    fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        let (end, width) = (self.elements.end, self.width);
        let starts = self.elements.clone().step_by(self.pitch);
        starts.map(move |start| start..end.min(start + width))
    }

    /// Has `compute` make each span of `out` from the same span of each input.
    ///
    /// # Safety
    /// No other task may use this strip of `out`.
    #[inline(always)]
    pub unsafe fn map<const M: usize>(
        &self,
        inputs: [Floats; M],
        out: SharedFloats,
        compute: impl Fn([&[f32]; M], &mut [f32]),
    ) {
        let (mut buffers, mut out_buffer) = ([[0.0; WIDTH]; M], [0.0; WIDTH]);
        for span in self.spans() {
            let inputs = read_each(inputs, &span, &mut buffers);
            // SAFETY: the caller vouches for the strip.
            unsafe { out.slice(span) }.write(
                &mut out_buffer,
                #[inline(always)]
                |out| compute(inputs, out),
            );
        }
    }

    /// Lays out one value for each column of the matrix as the columns lie in a span.
    pub fn spread(&self, value: impl Fn(usize) -> f32) -> [f32; WIDTH] {
        let (mut span, count) = ([0.0; WIDTH], self.columns.len());
        (0..count).for_each(|index| span[index] = value(self.columns.start + index));
        (count..self.width).for_each(|index| span[index] = span[index - count]);
        span
    }
}

#[inline(always)]
fn read_each<'a, const M: usize>(
    inputs: [Floats<'a>; M],
    span: &Range<usize>,
    buffers: &'a mut [[f32; WIDTH]; M],
) -> [&'a [f32]; M] {
    let mut spans = [&[][..]; M];
    for ((read, input), buffer) in spans.iter_mut().zip(inputs).zip(buffers) {
        *read = input.read(span.clone(), buffer);
    }
    spans
}

/// Running totals of `N` quantities for each position in a span.
pub struct Totals<const N: usize> {
    recent: [[f32; WIDTH]; N],
    settled: [[f64; WIDTH]; N],
}

impl<const N: usize> Totals<N> {
    /// Totals the strip. `add` is given each span of the inputs in turn, and adds its terms to the
    /// subtotals.
    #[inline(always)]
    pub fn of<const M: usize>(
        &mut self,
        strip: &Strip,
        inputs: [Floats; M],
        add: impl Fn([&[f32]; M], &mut [[f32; WIDTH]; N]),
    ) {
        let mut buffers = [[0.0; WIDTH]; M];
        for (index, span) in strip.spans().enumerate() {
            add(read_each(inputs, &span, &mut buffers), &mut self.recent);
            if index % BURST == BURST - 1 {
                self.settle(strip.width);
            }
        }
        self.settle(strip.width);
    }

    #[inline(always)]
    fn settle(&mut self, width: usize) {
        for (settled, recent) in self.settled.iter_mut().zip(&mut self.recent) {
            for (settled, recent) in settled[..width].iter_mut().zip(recent) {
                *settled += f64::from(std::mem::take(recent));
            }
        }
    }

    /// Removes the totals of the strip's column number `index`.
    fn take(&mut self, strip: &Strip, index: usize) -> [f64; N] {
        self.settled.each_mut().map(|settled| {
            let repeats = settled[index..strip.width]
                .iter_mut()
                .step_by(strip.columns.len());
            repeats.fold(0.0, |sum, total| sum + std::mem::take(total))
        })
    }
}

impl Matrices {
    pub fn parts(self) -> usize {
        let by_size = self.len.saturating_mul(self.inner) / PART_ELEMENTS;
        let by_memory = MAX_PARTIALS / self.inner.max(1);
        by_size
            .min(by_memory)
            .min(self.len / BURST)
            .clamp(1, MAX_PARTS)
    }

    /// Matrices whose partial sums are held at once.
    fn group(self) -> usize {
        (MAX_PARTIALS / (self.parts() * self.inner.max(1))).clamp(1, self.outer.max(1))
    }

    /// The scratch that [`Cpu::reduce`] needs for each quantity.
    pub fn scratch(self) -> usize {
        match self.parts() {
            1 => 0,
            parts => self.group().min(self.outer) * parts * self.inner,
        }
    }

    /// Strips in one matrix.
    pub fn strips(self) -> usize {
        self.parts() * self.inner.div_ceil(WIDTH)
    }

    /// Elements in a full strip.
    pub fn strip_size(self) -> usize {
        self.len / self.parts() * self.inner.min(WIDTH)
    }

    /// Strip number `index`, counting through all the matrices.
    pub fn strip(self, index: usize) -> Strip {
        let (matrix, index) = (index / self.strips(), index % self.strips());
        let rows = part(index % self.parts(), self.parts(), self.len);
        let first = index / self.parts() * WIDTH;
        let columns = first..self.inner.min(first + WIDTH);
        let joined = match (WIDTH / 2 / self.inner).min(rows.len() / 8) {
            // A whole number of vectors leaves no scalar tail.
            many if many >= MAX_LANES => many / MAX_LANES * MAX_LANES,
            few => few.max(1),
        };
        let row = |row: usize| (matrix * self.len + row) * self.inner;
        Strip {
            matrix,
            width: columns.len() * joined,
            columns,
            elements: row(rows.start) + first..row(rows.end),
            pitch: self.inner * joined,
        }
    }
}

impl Cpu {
    /// Sums `N` quantities down each column. `total` feeds a strip's terms to [`Totals::of`], and
    /// `finish` is called exactly once for each matrix and column, with its sums.
    pub(crate) fn reduce<const N: usize>(
        &self,
        shape: Matrices,
        scratch: &mut [f32],
        total: &(dyn Fn(&Strip, &mut Totals<N>) + Sync),
        finish: impl Fn(usize, usize, [f64; N]) + Sync,
    ) {
        check::scratch(scratch, N * shape.scratch());
        let (parts, strips) = (shape.parts(), shape.strips());
        let partials = Shared::new(scratch);
        let group = if parts == 1 {
            shape.outer.max(1)
        } else {
            shape.group()
        };
        for matrices in blocks(0..shape.outer, group) {
            let slot = |matrix: usize, part: usize, column: usize| {
                let row = (matrix - matrices.start) * parts + part;
                partials
                    .at((row * shape.inner + column) * N)
                    .cast::<[f32; N]>()
            };
            let weight = N * shape.strip_size() + 64;
            self.pool
                .ranges(matrices.len() * strips, weight, &|indices| {
                    let mut totals = Totals {
                        recent: [[0.0; WIDTH]; N],
                        settled: [[0.0; WIDTH]; N],
                    };
                    for index in indices {
                        let strip = shape.strip(matrices.start * strips + index);
                        total(&strip, &mut totals);
                        for column in strip.columns.clone() {
                            let sums = totals.take(&strip, column - strip.columns.start);
                            if parts == 1 {
                                finish(strip.matrix, column, sums);
                            } else {
                                let slot = slot(strip.matrix, index % parts, column);
                                // SAFETY: the scratch has one slot for each part and column.
                                unsafe { *slot = sums.map(|sum| sum as f32) };
                            }
                        }
                    }
                });
            if parts > 1 {
                self.pool
                    .ranges(matrices.len() * shape.inner, 2 * parts, &|indices| {
                        for index in indices {
                            let (matrix, column) =
                                (matrices.start + index / shape.inner, index % shape.inner);
                            let mut sums = [0.0; N];
                            for part in 0..parts {
                                // SAFETY: every slot was written above, and is now only read.
                                let partial = unsafe { *slot(matrix, part, column) };
                                (0..N).for_each(|n| sums[n] += f64::from(partial[n]));
                            }
                            finish(matrix, column, sums);
                        }
                    });
            }
        }
    }

    /// Calls `job` for each strip.
    pub(crate) fn for_strips(&self, shape: Matrices, job: &(dyn Fn(&Strip) + Sync)) {
        let (count, weight) = (shape.outer * shape.strips(), shape.strip_size() + WIDTH);
        self.pool.ranges(count, weight, &|indices| {
            indices.for_each(|index| job(&shape.strip(index)));
        });
    }

    /// The scratch that [`Cpu::sum`] needs.
    pub fn sum_scratch(&self, outer: usize, len: usize, inner: usize) -> usize {
        Matrices { outer, len, inner }.scratch()
    }

    /// Makes `out[o, i]` the sum of `x[o, .., i]` times `scale`, where `x` is `[outer, len, inner]`.
    #[allow(clippy::too_many_arguments)]
    pub fn sum(
        &self,
        outer: usize,
        len: usize,
        inner: usize,
        scale: f64,
        x: Floats,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        check::length("x", x.len(), &[outer, len, inner]);
        check::dense("the output", out, &[outer, inner]);
        let out = Shared::new(out);
        self.reduce(
            Matrices { outer, len, inner },
            scratch,
            &|strip, totals| vectorised!(self, add_elements(x, strip, totals)),
            // SAFETY: each element of `out` is finished once.
            |matrix, column, [sum]| unsafe {
                *out.at(matrix * inner + column) = (sum * scale) as f32;
            },
        );
    }
}

#[inline(always)]
fn add_elements(x: Floats, strip: &Strip, totals: &mut Totals<1>) {
    totals.of(
        strip,
        [x],
        #[inline(always)]
        |[x], [sums]| {
            for (sum, x) in sums.iter_mut().zip(x) {
                *sum += x;
            }
        },
    );
}
