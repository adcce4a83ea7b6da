//! Reading a batch of images as if they were padded.

use std::ops::Range;

use super::PaddingMode;
use crate::{pool::LINE, product::copy, simd::Vector};

/// The most elements in a [`Patch`], unless one window is larger. It must share the second-level
/// cache with a panel of weights.
const MAX_PATCH: usize = 1 << 16;
/// The usual tile. It has enough pixels to pay for fetching the weights once.
const TILE: [usize; 2] = [12, 16];

const PREFETCH_ROWS: usize = 3;

/// Dense channels-last images.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub data: &'a [f32],
    pub size: [usize; 2],
    pub channels: usize,
    pub mode: PaddingMode,
}

/// Some channels of a rectangle of one sample. It may reach into the padding.
pub struct Patch {
    pub sample: usize,
    pub origin: [isize; 2],
    pub size: [usize; 2],
    pub channels: Range<usize>,
}

impl PaddingMode {
    /// The pixel that `position` shows, on an axis of `size` pixels. `None` stands for zero.
    #[inline(always)]
    pub(super) fn resolve(self, position: isize, size: usize) -> Option<usize> {
        let last = size as isize - 1;
        let pixel = match self {
            PaddingMode::Zeros => position,
            PaddingMode::Reflect => last - (last - position.abs()).abs(),
        };
        (0..=last).contains(&pixel).then_some(pixel as usize)
    }
}

impl Image<'_> {
    /// The index of a pixel's first channel.
    #[inline(always)]
    pub fn offset(&self, sample: usize, row: usize, column: usize) -> usize {
        ((sample * self.size[0] + row) * self.size[1] + column) * self.channels
    }

    /// Copies `patch` to the start of `out`, densely and with its padding filled in.
    pub fn copy_patch<V: Vector>(&self, patch: &Patch, out: &mut [f32]) {
        let ([height, width], depth) = (patch.size, patch.channels.len());
        assert!(patch.channels.end <= self.channels);
        let rows = out[..height * width * depth].chunks_exact_mut(width * depth);
        V::enter(
            #[inline(always)]
            || {
                for (out, row) in rows.zip(patch.origin[0]..) {
                    match self.mode.resolve(row, self.size[0]) {
                        Some(row) => self.copy_row::<V>(patch, row, out),
                        None => out.fill(0.0),
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn copy_row<V: Vector>(&self, patch: &Patch, row: usize, out: &mut [f32]) {
        let (width, depth) = (patch.size[1], patch.channels.len());
        let source =
            &self.data[self.offset(patch.sample, row, 0)..][..self.size[1] * self.channels];
        // The next rows are too far apart for the processor to foresee.
        let ahead = PREFETCH_ROWS * source.len();
        let mut done = 0;
        while done < width {
            let position = patch.origin[1] + done as isize;
            let Some(column) = self.mode.resolve(position, self.size[1]) else {
                out[done * depth..][..depth].fill(0.0);
                done += 1;
                continue;
            };
            let pixels = if column as isize == position {
                (width - done).min(self.size[1] - column)
            } else {
                1
            };
            let (runs, len) = if depth == self.channels {
                (1, pixels * depth)
            } else {
                (pixels, depth)
            };
            let from = source[column * self.channels..][..pixels * self.channels].as_ptr();
            let to = out[done * depth..][..pixels * depth].as_mut_ptr();
            for run in 0..runs {
                let from = from.wrapping_add(run * self.channels + patch.channels.start);
                for line in 0..len.div_ceil(LINE) {
                    V::prefetch(from.wrapping_add(ahead + line * LINE));
                }
                // SAFETY: the run lies within the pixels that were sliced on both sides.
                unsafe { copy::<V>(from, to.add(run * len), len) };
            }
            done += pixels;
        }
    }
}

/// The pixels under `count` windows of `taps` that are `stride` apart.
pub fn span(count: usize, stride: usize, taps: usize) -> usize {
    (count - 1) * stride + taps
}

/// How many windows of a `grid` to take at a time along each axis, so that their patch is small.
pub fn tile_size(
    grid: [usize; 2],
    stride: [usize; 2],
    taps: [usize; 2],
    depth: usize,
) -> [usize; 2] {
    let (grid, pixels) = (grid.map(|count| count.max(1)), TILE[0] * TILE[1]);
    let width = grid[1].min(pixels / grid[0].min(TILE[0]));
    let mut tile = [grid[0].min(pixels / width), width];
    loop {
        let [height, width] = [0, 1].map(|axis| span(tile[axis], stride[axis], taps[axis]));
        if tile == [1, 1] || height.saturating_mul(width).saturating_mul(depth) <= MAX_PATCH {
            return tile;
        }
        let longer = usize::from(tile[1] > tile[0]);
        tile[longer] = tile[longer].div_ceil(2);
    }
}
