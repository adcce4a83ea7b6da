//! Average pooling and interpolation of dense channels-last images. In both, an output
//! pixel is a weighted sum over a rectangle, and each weight is a row's times a column's.

use std::ops::Range;

use crate::{
    Cpu, Floats, FloatsMut, check,
    floats::SharedFloats,
    pool::{LINE, Work, blocks},
    simd::vectorised,
};

/// Elements of a row that are widened at a time.
const RUN: usize = 1024;

/// How the pixels along one axis are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Filter {
    /// The mean of a moving window, whose padding is at most half of it.
    Window {
        kernel: usize,
        stride: usize,
        padding: usize,
        counts_padding: bool,
    },
    /// The mean of the pixels that an output pixel overlaps, were both images equally large.
    Bins,
    /// The pixel in which an output pixel starts, found in `f32` as PyTorch finds it.
    Nearest,
    /// A blend of the two nearest pixels. The images' edges meet, or their corner pixels' centres.
    Linear { aligns_corners: bool },
}

/// A change of size by a filter along each axis. Sides are from 1 to [`Filtering::MAX_SIDE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filtering {
    /// The input's samples, height, width and channels.
    pub input: [usize; 4],
    /// The output's height and width.
    pub size: [usize; 2],
    /// Down, and across.
    pub filters: [Filter; 2],
    /// Down and across, the sides of the input and the output that these may be only a tile of.
    pub whole: [[usize; 2]; 2],
    /// Likewise, where in those the tile starts.
    pub origin: [[usize; 2]; 2],
}

/// The input pixels of an output pixel along one axis, with the weight of the first and of the rest.
struct Footprint {
    pixels: Range<usize>,
    weights: [f32; 2],
}

impl Footprint {
    #[inline(always)]
    fn weight(&self, pixel: usize) -> f32 {
        self.weights[usize::from(pixel > self.pixels.start)]
    }

    /// As it lies in scratch. Places up to the longest side are exact in `f32`.
    fn stored(&self) -> [f32; 4] {
        let [first, rest] = self.weights;
        [
            self.pixels.start as f32,
            self.pixels.end as f32,
            first,
            rest,
        ]
    }

    #[inline(always)]
    fn from_stored(&[start, end, first, rest]: &[f32; 4]) -> Self {
        Self {
            pixels: start as u32 as usize..end as u32 as usize,
            weights: [first, rest],
        }
    }
}

impl Filtering {
    /// The longest side of an input or output.
    pub const MAX_SIDE: usize = 1 << 24;

    /// The output's samples, height, width and channels.
    pub fn output(&self) -> [usize; 4] {
        [self.input[0], self.size[0], self.size[1], self.input[3]]
    }

    /// The pixels of the whole input that some of the whole output's are made of.
    pub fn sources(&self, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let of = |index| self.whole_footprint(axis, index).pixels;
        of(outputs.start).start..of(outputs.end - 1).end
    }

    /// The pixels of the whole output that some of the whole input's go into, and at least one.
    pub fn targets(&self, axis: usize, inputs: Range<usize>) -> Range<usize> {
        let (of, count) = (
            |index| self.whole_footprint(axis, index).pixels,
            self.whole[axis][1],
        );
        let first = first_where(count - 1, |index| of(index).end > inputs.start);
        first..first_where(count, |index| of(index).start >= inputs.end).max(first + 1)
    }

    /// As far as it lies in the tile. Neither end of it ever moves back as `index` grows.
    fn footprint(&self, axis: usize, index: usize) -> Footprint {
        let [first, first_output] = self.origin[axis];
        let whole = self.whole_footprint(axis, first_output + index);
        let place = |pixel: usize| pixel.saturating_sub(first).min(self.input[1 + axis]);
        Footprint {
            pixels: place(whole.pixels.start)..place(whole.pixels.end),
            weights: [whole.weight(first), whole.weights[1]],
        }
    }

    fn whole_footprint(&self, axis: usize, index: usize) -> Footprint {
        let [at, from, to] = [index, self.whole[axis][0], self.whole[axis][1]].map(|n| n as u64);
        let mean = |pixels: Range<usize>, count: Option<usize>| Footprint {
            weights: [(count.unwrap_or(pixels.len()) as f32).recip(); 2],
            pixels,
        };
        let (distance, unit) = match self.filters[axis] {
            Filter::Window {
                kernel,
                stride,
                padding,
                counts_padding,
            } => {
                let end = (index * stride + kernel - padding).min(from as usize);
                let pixels = (index * stride).saturating_sub(padding)..end;
                let padded = kernel.min(from as usize + 2 * padding - index * stride);
                return mean(pixels, counts_padding.then_some(padded));
            }
            Filter::Nearest => {
                let pixel =
                    ((at as f32 * (from as f32 / to as f32)) as usize).min(from as usize - 1);
                return mean(pixel..pixel + 1, None);
            }
            Filter::Bins => {
                let [start, end] = [at * from / to, ((at + 1) * from).div_ceil(to)];
                return mean(start as usize..end as usize, None);
            }
            Filter::Linear {
                aligns_corners: true,
            } => (at * (from - 1), (to - 1).max(1)),
            Filter::Linear { .. } => (((2 * at + 1) * from).saturating_sub(to), 2 * to),
        };
        let (start, end) = (distance / unit, from.min(distance / unit + 2));
        let past = (end - start - 1) * (distance % unit);
        Footprint {
            pixels: start as usize..end as usize,
            weights: [unit - past, past].map(|part| part as f32 / unit as f32),
        }
    }

    /// The output rows that an input row goes into, each with its weight there.
    fn rows_using(&self, row: usize) -> impl Iterator<Item = (usize, f32)> {
        let first = first_where(self.size[0], |index| {
            self.footprint(0, index).pixels.end > row
        });
        (first..self.size[0]).map_while(move |index| {
            let footprint = self.footprint(0, index);
            (footprint.pixels.start <= row).then(|| (index, footprint.weight(row)))
        })
    }

    /// The elements in a row of the input and of the output.
    fn lines(&self) -> [usize; 2] {
        [self.input[2], self.size[1]].map(|width| width * self.input[3])
    }

    fn table_len(&self) -> usize {
        (4 * self.size[1]).next_multiple_of(LINE)
    }

    fn work(&self, rows: usize) -> Work {
        let [input, output] = [self.input, self.output()].map(|shape| check::elements(&shape));
        Work {
            tasks: if input == 0 { 0 } else { self.input[0] * rows },
            cost: input.saturating_add(output).saturating_mul(2),
        }
    }
}

/// The first number below `end` from which on `holds`, or else `end`.
fn first_where(mut end: usize, holds: impl Fn(usize) -> bool) -> usize {
    let mut first = 0;
    while first < end {
        let middle = first.midpoint(end);
        if holds(middle) {
            end = middle
        } else {
            first = middle + 1
        }
    }
    first
}

impl Cpu {
    /// The scratch that [`Cpu::filter`] and its gradient need.
    pub fn filter_scratch(&self, filtering: &Filtering) -> usize {
        let work = filtering.work(filtering.input[1].max(filtering.size[0]));
        match work.tasks {
            0 => 0,
            _ => filtering.table_len() + self.pool.scratch(work, filtering.lines().iter().sum()),
        }
    }

    /// Filters `x` into `y`.
    pub fn filter(&self, filtering: &Filtering, x: Floats, y: FloatsMut, scratch: &mut [f32]) {
        self.filter_rows(filtering, false, x, y, scratch);
    }

    /// Computes `dx` from `dy`. Each row gathers what it is due, so the order of its sums is fixed.
    pub fn filter_gradient(
        &self,
        filtering: &Filtering,
        dy: Floats,
        dx: FloatsMut,
        scratch: &mut [f32],
    ) {
        self.filter_rows(filtering, true, dy, dx, scratch);
    }

    /// A task blends whole rows of the source into one, and filters that across.
    fn filter_rows(
        &self,
        filtering: &Filtering,
        backward: bool,
        source: Floats,
        target: FloatsMut,
        scratch: &mut [f32],
    ) {
        let (mut shapes, mut lines) = ([filtering.input, filtering.output()], filtering.lines());
        if backward {
            shapes.reverse();
            lines.reverse();
        }
        check::length("the source", source.len(), &shapes[0]);
        check::length("the target", target.len(), &shapes[1]);
        check::scratch(scratch, self.filter_scratch(filtering));
        if target.is_empty() {
            return;
        }
        let (table, scratch) = scratch.split_at_mut(filtering.table_len());
        let columns = &mut table.as_chunks_mut().0[..filtering.size[1]];
        for (index, column) in columns.iter_mut().enumerate() {
            *column = filtering.footprint(1, index).stored();
        }
        let ([_, height, _, channels], target) = (shapes[1], SharedFloats::new(target));
        let job = |task: usize, scratch: &mut [f32]| {
            let (blend, buffer) = scratch.split_at_mut(lines[0]);
            blend.fill(0.0);
            let mut add_row = |(row, weight): (usize, f32)| {
                let start = (task / height * shapes[0][1] + row) * lines[0];
                let row = source.slice(start..start + lines[0]);
                vectorised!(self, add_widened(blend, row, weight));
            };
            if backward {
                filtering.rows_using(task % height).for_each(add_row);
            } else {
                let rows = filtering.footprint(0, task % height);
                (rows.pixels.clone()).for_each(|row| add_row((row, rows.weight(row))));
            }
            // SAFETY: each task has its own row.
            let mut row = unsafe { target.slice(task * lines[1]..(task + 1) * lines[1]) };
            row.write(buffer, |row| {
                vectorised!(self, filter_across(columns, channels, backward, blend, row));
            });
        };
        (self.pool).run_with(filtering.work(height), scratch, lines[0] + lines[1], &job);
    }
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32], weight: f32) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += weight * term;
    }
}

#[inline(always)]
fn add_widened(sums: &mut [f32], terms: Floats, weight: f32) {
    let mut buffer = [0.0; RUN];
    for run in blocks(0..sums.len(), RUN) {
        add(&mut sums[run.clone()], terms.read(run, &mut buffer), weight);
    }
}

#[inline(always)]
fn filter_across(
    columns: &[[f32; 4]],
    channels: usize,
    backward: bool,
    source: &[f32],
    target: &mut [f32],
) {
    target.fill(0.0);
    for (output, stored) in columns.iter().enumerate() {
        let footprint = Footprint::from_stored(stored);
        for input in footprint.pixels.clone() {
            let [from, to] = if backward {
                [output, input]
            } else {
                [input, output]
            };
            let terms = &source[from * channels..][..channels];
            add(&mut target[to * channels..], terms, footprint.weight(input));
        }
    }
}
