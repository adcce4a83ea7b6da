//! Sums down blocks of the middle axis of a dense `[outer, len, inner]` array.
//!
//! A few dozen terms are added in `f32` and those subtotals in `f64`. The order of the additions
//! depends on the block's own rows and on `inner` alone.

use std::ops::Range;

use crate::{
    Cpu, Floats, check,
    floats::SharedFloats,
    pool::{Shared, block},
    simd::{Element, MAX_LANES, Vector, for_vectors, vectorised},
};

/// The widest [`Strip`].
pub const WIDTH: usize = 512;
/// Rows added in `f32` before their subtotal moves to `f64`.
const BURST: usize = 32;
/// The elements and the fewest rows of a block that suits the CPU.
const BLOCK_ELEMENTS: usize = 1 << 16;
const BLOCK_ROWS: usize = 128;

/// Dense matrices whose rows come in blocks. A reduction gives a row of results for each block, and
/// no block's bits depend on another's, so the rows can be cut wherever a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrices {
    /// The matrices.
    pub outer: usize,
    /// The rows of each.
    pub len: usize,
    /// The columns.
    pub inner: usize,
    /// The rows of each block but the last.
    pub block: usize,
    /// The columns can be cut at multiples of this without changing a bit.
    pub column_grain: usize,
}

/// Some rows and columns of one matrix, as a series of dense spans. Narrow rows are joined into
/// wide spans, in which the columns repeat.
pub struct Strip {
    pub matrix: usize,
    /// Counts the blocks of all the matrices.
    pub block: usize,
    pub rows: Range<usize>,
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

    /// Visits each vector of a span of the inputs, with its place and the number of lanes that count.
    #[inline(always)]
    fn visit<V: Vector, const M: usize>(
        span: &Range<usize>,
        inputs: [Floats; M],
        mut visit: impl FnMut(Place, usize, [V; M]),
    ) {
        assert!(span.len() <= WIDTH && inputs.iter().all(|input| span.end <= input.len()));
        for_vectors::<V>(
            span.len(),
            #[inline(always)]
            |at, lanes| {
                let mut vectors = [V::splat(0.0); M];
                for (vector, input) in vectors.iter_mut().zip(inputs) {
                    // SAFETY: every input has the span.
                    *vector = unsafe { input.load(span.start + at, lanes) };
                }
                visit(Place(at), lanes, vectors);
            },
        );
    }

    /// Has `compute` make each vector of `out` from the same vector of each input, and adds any addend's.
    ///
    /// # Safety
    /// `out` and the addend have this strip, and no other task may use that of `out`.
    #[inline(always)]
    pub unsafe fn map<V: Vector, const M: usize>(
        &self,
        (inputs, addend): ([Floats; M], Option<Floats>),
        out: SharedFloats,
        compute: impl Fn(Place, [V; M]) -> V,
    ) {
        for span in self.spans() {
            Self::visit(
                &span,
                inputs,
                // SAFETY: the caller vouches for the strip.
                #[inline(always)]
                |place, lanes, inputs| unsafe {
                    let (mut result, index) = (compute(place, inputs), span.start + place.0);
                    if let Some(addend) = addend {
                        result = result.add(addend.load(index, lanes));
                    }
                    out.store(result, index, lanes);
                },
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

/// Where a vector lies in a span.
#[derive(Clone, Copy)]
pub struct Place(usize);

impl Place {
    /// That vector of what a strip has [spread](Strip::spread).
    #[inline(always)]
    pub fn of<V: Vector>(self, spread: &[f32; WIDTH]) -> V {
        // SAFETY: a place is a multiple of the lanes below `WIDTH`, which is one too.
        unsafe { V::load(spread.as_ptr().add(self.0)) }
    }
}

/// Running totals of `N` quantities for each position in a span.
#[repr(align(64))]
pub struct Totals<const N: usize> {
    recent: [[f32; WIDTH]; N],
    settled: [[f64; WIDTH]; N],
}

impl<const N: usize> Totals<N> {
    /// Totals the strip. `terms` is given each vector of the inputs in turn.
    #[inline(always)]
    pub fn of<V: Vector, const M: usize>(
        &mut self,
        strip: &Strip,
        inputs: [Floats; M],
        terms: impl Fn(Place, [V; M]) -> [V; N],
    ) {
        for (index, span) in strip.spans().enumerate() {
            Strip::visit(
                &span,
                inputs,
                #[inline(always)]
                |place, lanes, inputs| {
                    for (recent, term) in self.recent.iter_mut().zip(terms(place, inputs)) {
                        let sum = place.of::<V>(recent).add(term);
                        // SAFETY: the vector was just loaded from there.
                        unsafe { f32::store_first(sum, recent.as_mut_ptr().add(place.0), lanes) };
                    }
                },
            );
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

    /// Adds the totals of a column's repeats to those of its first place.
    fn join_repeats(&mut self, strip: &Strip) {
        for settled in &mut self.settled {
            let (first, rest) = settled[..strip.width].split_at_mut(strip.columns.len());
            for repeat in rest.chunks_exact_mut(first.len()) {
                (first.iter_mut().zip(repeat))
                    .for_each(|(total, term)| *total += std::mem::take(term));
            }
        }
    }

    /// Removes the totals of the strip's column number `index`.
    #[inline(always)]
    fn take(&mut self, index: usize) -> [f64; N] {
        std::array::from_fn(|quantity| std::mem::take(&mut self.settled[quantity][index]))
    }
}

impl Matrices {
    /// In the blocks that suit the CPU.
    pub fn new(extents: [usize; 3]) -> Self {
        Self::in_blocks(extents, BLOCK_ELEMENTS, BLOCK_ROWS)
    }

    /// In even blocks of up to so many `elements`, or so many `rows` if that is more.
    pub fn in_blocks([outer, len, inner]: [usize; 3], elements: usize, rows: usize) -> Self {
        let most = rows.max(elements / inner.max(1));
        let block = len.div_ceil(len.div_ceil(most).max(1)).max(1);
        Self {
            outer,
            len,
            inner,
            block,
            column_grain: WIDTH / 2,
        }
    }

    /// `[outer, len, inner]`.
    pub fn extents(self) -> [usize; 3] {
        [self.outer, self.len, self.inner]
    }

    /// The blocks of one matrix. An empty matrix has one.
    pub fn blocks(self) -> usize {
        self.len.div_ceil(self.block).max(1)
    }

    /// The shape of a reduction's results.
    pub fn results(self) -> [usize; 3] {
        [self.outer, self.blocks(), self.inner]
    }

    /// Strips in one matrix.
    fn strips(self) -> usize {
        self.blocks() * self.inner.div_ceil(WIDTH)
    }

    /// Elements in a full strip.
    fn strip_size(self) -> usize {
        self.block.min(self.len) * self.inner.min(WIDTH)
    }

    /// Strip number `index`, counting through all the matrices.
    fn strip(self, index: usize) -> Strip {
        let (matrix, index) = (index / self.strips(), index % self.strips());
        let rows = block(index % self.blocks(), self.block, self.len);
        let first = index / self.blocks() * WIDTH;
        let columns = first..self.inner.min(first + WIDTH);
        let joined = match (WIDTH / 2 / self.inner).min(rows.len() / 8) {
            // A whole number of vectors leaves no scalar tail.
            many if many >= MAX_LANES => many / MAX_LANES * MAX_LANES,
            few => few.max(1),
        };
        let row = |row: usize| (matrix * self.len + row) * self.inner;
        Strip {
            matrix,
            block: matrix * self.blocks() + index % self.blocks(),
            width: columns.len() * joined,
            columns,
            elements: row(rows.start) + first..row(rows.end),
            rows,
            pitch: self.inner * joined,
        }
    }
}

impl Cpu {
    /// Sums `N` quantities down each column of each block. `total` feeds a strip's terms to
    /// [`Totals::of`], and gives what turns a column's number in the strip and its sums into its results.
    pub(crate) fn reduce<const N: usize, Finish: Fn(usize, [f64; N]) -> [f64; N]>(
        &self,
        shape: Matrices,
        results: [&mut [f32]; N],
        total: impl Fn(&Strip, &mut Totals<N>) -> Finish + Sync,
    ) {
        for results in &results {
            check::dense("the results", results, &shape.results());
        }
        let (results, weight) = (results.map(Shared::new), N * shape.strip_size() + 64);
        self.pool
            .ranges(shape.outer * shape.strips(), weight, &|indices| {
                let mut totals = Totals {
                    recent: [[0.0; WIDTH]; N],
                    settled: [[0.0; WIDTH]; N],
                };
                for strip in indices.map(|index| shape.strip(index)) {
                    let finish = total(&strip, &mut totals);
                    totals.join_repeats(&strip);
                    for (index, column) in strip.columns.clone().enumerate() {
                        for (results, value) in
                            results.iter().zip(finish(index, totals.take(index)))
                        {
                            // SAFETY: one strip has this column of this block.
                            unsafe {
                                *results.at(strip.block * shape.inner + column) = value as f32
                            };
                        }
                    }
                }
            });
    }

    /// Calls `job` for each strip.
    pub(crate) fn for_strips(&self, shape: Matrices, job: &(dyn Fn(&Strip) + Sync)) {
        let (count, weight) = (shape.outer * shape.strips(), shape.strip_size() + WIDTH);
        self.pool.ranges(count, weight, &|indices| {
            indices.for_each(|index| job(&shape.strip(index)));
        });
    }

    /// The sum of each column of each block, times `scale`.
    pub fn sum(&self, shape: Matrices, scale: f64, x: Floats, out: &mut [f32]) {
        check::length("x", x.len(), &shape.extents());
        self.reduce(shape, [out], |strip, totals| {
            vectorised!(
                self,
                totals.of::<V, 1>(
                    strip,
                    [x],
                    #[inline(always)]
                    |_, x| x
                )
            );
            |_, [sum]| [sum * scale]
        });
    }
}
