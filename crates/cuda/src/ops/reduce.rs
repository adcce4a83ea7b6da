//! Sums, and instance norm. The order of a sample's additions does not depend on its batch.

use plimsoll_cpu::InstanceNorm;

use super::{pack, wide};
use crate::module::{THREADS, launch, threads_for};
use crate::span::Floats;
use crate::{Gpu, Result, Span};

/// Up to this many rows are summed by one thread.
pub(super) const SHORT: usize = 32;
const MAX_LANES: usize = 8;
/// The rows that a thread takes before another block is worth its start.
const ROWS_PER_THREAD: usize = 8;
/// Every block of a norm's second kernel reads all the partial sums, so they are kept few.
const NORM_PARTS: usize = 128;
const SUM_PARTS: usize = 1024;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Columns {
    len: u64,
    inner: u64,
    lanes: u32,
    tiles: u32,
    parts: u32,
    wide: u32,
}

impl Columns {
    pub(super) fn new(len: usize, inner: usize, most_parts: usize, spans: &[Span]) -> Self {
        let lanes_for = |wide| (inner / pack(wide)).next_power_of_two().min(MAX_LANES);
        // The parts size the scratch, so they must not depend on any address.
        let rows = THREADS / lanes_for(wide(inner, &[])) * ROWS_PER_THREAD;
        let wide = wide(inner, spans);
        Self {
            len: len as u64,
            inner: inner as u64,
            lanes: lanes_for(wide) as u32,
            tiles: (inner / pack(wide)).div_ceil(lanes_for(wide)) as u32,
            parts: (len / rows).clamp(1, most_parts) as u32,
            wide,
        }
    }

    fn of_norm(norm: &InstanceNorm, spans: &[Span]) -> Self {
        Self::new(norm.pixels, norm.channels, NORM_PARTS, spans)
    }

    /// One long column is read as four, which become more rows of the partial sums.
    fn of_sum(len: usize, inner: usize, spans: &[Span]) -> Self {
        let folds = inner == 1 && len.is_multiple_of(4) && len >= 4 * THREADS * ROWS_PER_THREAD;
        let (len, inner) = if folds { (len / 4, 4) } else { (len, inner) };
        Self::new(len, inner, SUM_PARTS, spans)
    }

    pub(super) fn grid(self, outer: usize) -> [usize; 2] {
        [outer * self.tiles as usize, self.parts as usize]
    }

    pub(super) fn partials(self) -> usize {
        self.parts as usize * self.inner as usize
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct NormInputs {
    images: [Floats; 2],
    stats: u64,
    slope: f32,
}

impl Gpu {
    /// The scratch that [`sum`](Self::sum) needs.
    pub fn sum_scratch(&self, [outer, len, inner]: [usize; 3]) -> usize {
        match Columns::of_sum(len, inner, &[]).partials() {
            partials if partials == inner => 0,
            partials => outer * partials,
        }
    }

    /// `scale` times the sum over the middle axis of a dense `[outer, len, inner]` array.
    pub fn sum(
        &self,
        extents: [usize; 3],
        scale: f64,
        x: Span,
        out: Span,
        scratch: Span,
    ) -> Result<()> {
        let [outer, len, inner] = extents;
        x.expect_floats(&extents);
        out.expect(&[outer, inner]);
        let partials = scratch.slice(0..self.sum_scratch(extents));
        if partials.is_empty() {
            return self.sum_at_once(extents, scale, x, out);
        }
        let columns = Columns::of_sum(len, inner, &[x, partials]);
        self.sum_parts(columns, outer, 1.0, x, partials)?;
        self.sum_at_once(
            [outer, columns.partials() / inner, inner],
            scale,
            partials,
            out,
        )
    }

    fn sum_at_once(
        &self,
        [outer, len, inner]: [usize; 3],
        scale: f64,
        x: Span,
        out: Span,
    ) -> Result<()> {
        if len <= SHORT {
            return self.sum_short([outer, len, inner], scale, false, x, out);
        }
        self.sum_parts(Columns::new(len, inner, 1, &[x, out]), outer, scale, x, out)
    }

    fn sum_parts(
        &self,
        columns: Columns,
        outer: usize,
        scale: f64,
        x: Span,
        out: Span,
    ) -> Result<()> {
        // SAFETY: `sum` checked that the input holds the matrices and the output their parts.
        unsafe {
            launch!(
                self.module,
                columns.grid(outer),
                sum_parts(columns, scale, x.floats(), out.address)
            )
        }
    }

    pub(super) fn sum_short(
        &self,
        extents: [usize; 3],
        scale: f64,
        adds: bool,
        x: Span,
        out: Span,
    ) -> Result<()> {
        let [outer, len, inner] = extents;
        x.expect_floats(&extents);
        out.expect(&[outer, inner]);
        let [count, len, inner] = [out.len(), len, inner].map(|extent| extent as u64);
        let (grid, adds) = (threads_for(out.len()), u32::from(adds));
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                sum_short(count, len, inner, scale, adds, x.floats(), out.address)
            )
        }
    }

    /// The scratch that [`norm_forward`](Self::norm_forward) and its gradient need.
    pub fn norm_scratch(&self, norm: &InstanceNorm) -> usize {
        2 * norm.batch * Columns::of_norm(norm, &[]).partials()
    }

    /// Normalises `x` into `y`, and writes the `[batch, 2, channels]` statistics.
    pub fn norm_forward(
        &self,
        norm: &InstanceNorm,
        x: Span,
        y: Span,
        stats: Span,
        scratch: Span,
    ) -> Result<()> {
        self.check_norm(norm, &[x, y], stats, scratch);
        let columns = Columns::of_norm(norm, &[x, y, stats, scratch]);
        let (grid, slope) = (columns.grid(norm.batch), norm.slope.unwrap_or(1.0));
        let (x, y, stats, partials) = (x.floats(), y.floats(), stats.address, scratch.address);
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(self.module, grid, norm_moments(columns, x, partials))?;
            launch!(
                self.module,
                grid,
                norm_apply(columns, norm.epsilon, slope, x, partials, y, stats)
            )
        }
    }

    /// Computes `dx` from the `x` and `stats` of the forward pass, and `dy`.
    pub fn norm_gradient(
        &self,
        norm: &InstanceNorm,
        [x, stats, dy]: [Span; 3],
        dx: Span,
        scratch: Span,
    ) -> Result<()> {
        self.check_norm(norm, &[x, dy, dx], stats, scratch);
        let columns = Columns::of_norm(norm, &[x, stats, dy, dx, scratch]);
        let inputs = NormInputs {
            images: [x.floats(), dy.floats()],
            stats: stats.address,
            slope: norm.slope.unwrap_or(1.0),
        };
        let (grid, partials) = (columns.grid(norm.batch), scratch.address);
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                norm_gradient_terms(columns, inputs, partials)
            )?;
            launch!(
                self.module,
                grid,
                norm_gradient_apply(columns, inputs, partials, dx.floats())
            )
        }
    }

    #[track_caller]
    fn check_norm(&self, norm: &InstanceNorm, images: &[Span], stats: Span, scratch: Span) {
        assert!(norm.pixels > 0, "there are no pixels to normalise");
        for image in images {
            image.expect_floats(&[norm.batch, norm.pixels, norm.channels]);
        }
        stats.expect(&[norm.batch, 2, norm.channels]);
        assert!(
            scratch.len() >= self.norm_scratch(norm),
            "the scratch is too small"
        );
    }
}
