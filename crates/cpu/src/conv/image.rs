//! Reading a batch of images as if they were padded.

use std::ops::Range;

use super::PaddingMode;
use crate::{
    Floats,
    floats::each,
    pool::{LINE, blocks},
    product::Ahead,
    simd::{Element, Vector, copy},
};

/// The most elements in a [`Patch`], unless one window is larger. It must share the second-level
/// cache with a panel of weights.
const MAX_PATCH: usize = 1 << 16;
/// The usual width of a tile.
const TILE_WIDTH: usize = 16;

const PREFETCH_ROWS: usize = 3;

/// Some neighbouring channels of dense channels-last images.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub data: Floats<'a>,
    pub size: [usize; 2],
    pub first: usize,
    pub channels: usize,
    /// The distance between pixels, which is the number of all their channels.
    pub pitch: usize,
    pub mode: PaddingMode,
}

/// Some channels of a rectangle of one sample. It may reach into the padding.
pub struct Patch {
    pub sample: usize,
    pub origin: [isize; 2],
    pub size: [usize; 2],
    /// The distances in the image between the patch's pixels.
    pub gap: [usize; 2],
    pub channels: Range<usize>,
    /// Channels that lie together in a copy, whose layout is `[group, row, column, channel]`.
    pub group: usize,
}

impl Patch {
    fn plane(&self) -> usize {
        plane_pitch(self.size[0] * self.size[1] * self.group)
    }

    /// The elements that a copy takes.
    pub fn len(&self) -> usize {
        self.channels.len().div_ceil(self.group) * self.plane()
    }

    /// Where in a copy the first pixel has the patch's channel number `index`.
    pub fn channel(&self, index: usize) -> usize {
        index / self.group * self.plane() + index % self.group
    }
}

/// The distance between planes of `len` that are walked together. An odd number of cache lines
/// keeps them from competing for one set of the cache.
pub fn plane_pitch(len: usize) -> usize {
    (len.div_ceil(LINE) | 1) * LINE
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
    /// Only these channels, which are numbered from zero.
    pub fn of(self, channels: &Range<usize>) -> Self {
        Image {
            first: self.first + channels.start,
            channels: channels.len(),
            ..self
        }
    }

    /// The index of a pixel's first channel.
    #[inline(always)]
    pub fn offset(&self, sample: usize, row: usize, column: usize) -> usize {
        ((sample * self.size[0] + row) * self.size[1] + column) * self.pitch + self.first
    }

    /// A row of the patch that lies `shift` pixels to the right of this one. It has every channel,
    /// so it is empty if the patch would waste most of them.
    pub fn ahead(&self, patch: &Patch, row: usize, shift: usize) -> Ahead {
        let [top, left] = patch.origin;
        let [row, column] =
            [top + row as isize, left + shift as isize].map(|at| at.max(0) as usize);
        let worthwhile = 2 * patch.channels.len() >= self.pitch && patch.gap == [1; 2];
        let len = if worthwhile {
            patch.size[1] * self.pitch
        } else {
            0
        };
        let start = self.offset(patch.sample, row, column);
        each!(Floats, self.data, |data| Ahead::new(
            data.as_ptr().wrapping_add(start),
            len
        ))
    }

    /// Copies `patch` to the start of `out`, as `f32` and with its padding filled in.
    pub fn copy_patch<V: Vector>(&self, patch: &Patch, out: &mut [f32]) {
        each!(Floats, self.data, |data| self
            .copy_from::<V, _>(data, patch, out));
    }

    /// As [`Image::copy_patch`], from `data` of this image's shape.
    pub fn copy_from<V: Vector, E: Element>(&self, data: &[E], patch: &Patch, out: &mut [f32]) {
        assert!(patch.channels.end <= self.channels);
        let out = &mut out[..patch.len()];
        V::enter(
            #[inline(always)]
            || {
                for index in 0..patch.size[0] {
                    let row = patch.origin[0] + (index * patch.gap[0]) as isize;
                    let source = self.mode.resolve(row, self.size[0]).map(|row| {
                        &data[self.offset(patch.sample, row, 0) - self.first..]
                            [..self.size[1] * self.pitch]
                    });
                    let out = &mut out[index * patch.size[1] * patch.group..];
                    self.copy_row::<V, _>(patch, source, out);
                }
            },
        );
    }

    /// Copies one row of a patch from a row of the image, or from padding.
    #[inline(always)]
    fn copy_row<V: Vector, E: Element>(
        &self,
        patch: &Patch,
        source: Option<&[E]>,
        out: &mut [f32],
    ) {
        let (width, group, plane) = (patch.size[1], patch.group, patch.plane());
        let groups = blocks(patch.channels.clone(), group);
        let (gap, mut done) = (patch.gap[1], 0);
        while done < width {
            let position = patch.origin[1] + (done * gap) as isize;
            let Some((source, column)) = source.zip(self.mode.resolve(position, self.size[1]))
            else {
                let pixels = if source.is_some() { 1 } else { width };
                for index in 0..groups.clone().count() {
                    out[index * plane + done * group..][..pixels * group].fill(0.0);
                }
                done += pixels;
                continue;
            };
            let pixels = if column as isize == position {
                (width - done).min((self.size[1] - column).div_ceil(gap))
            } else {
                1
            };
            // The next rows are too far apart for the processor to foresee.
            let ahead = if self.size[0] > 1 {
                PREFETCH_ROWS * patch.gap[0] * source.len()
            } else {
                0
            };
            let from = &source[column * self.pitch..][..span(pixels, gap, 1) * self.pitch];
            let from = from[self.first..].as_ptr();
            let to = out[done * group..].as_mut_ptr();
            // SAFETY: the pixels were sliced from the source, and each group has a plane of `out`.
            unsafe {
                if group == self.pitch && gap == 1 {
                    copy_runs::<V, E>((from, 0), (to, 0), [1, pixels * group], ahead);
                } else {
                    for (index, channels) in groups.clone().enumerate() {
                        let (from, to) = (from.add(channels.start), to.add(index * plane));
                        copy_runs::<V, E>(
                            (from, gap * self.pitch),
                            (to, group),
                            [pixels, channels.len()],
                            ahead,
                        );
                    }
                }
            }
            done += pixels;
        }
    }
}

/// Copies `count` runs of `len` that lie at the given pitches, and prefetches what is `ahead`.
#[inline(always)]
unsafe fn copy_runs<V: Vector, E: Element>(
    (from, from_pitch): (*const E, usize),
    (to, to_pitch): (*mut f32, usize),
    [count, len]: [usize; 2],
    ahead: usize,
) {
    let piece = |run: usize, at: usize| {
        let from = from.wrapping_add(run * from_pitch + at);
        V::prefetch(from.wrapping_add(ahead).cast());
        (from, to.wrapping_add(run * to_pitch + at))
    };
    // Whole lines come first, since a copy of a known length needs no loop.
    for line in 0..len / LINE {
        for run in 0..count {
            let (from, to) = piece(run, line * LINE);
            // SAFETY: the line is within a run, and the caller vouches for those.
            unsafe { copy::<V>(from, to, LINE) };
        }
    }
    if !len.is_multiple_of(LINE) {
        for run in 0..count {
            let (from, to) = piece(run, len - len % LINE);
            // SAFETY: this is the end of a run.
            unsafe { copy::<V>(from, to, len % LINE) };
        }
    }
}

/// The pixels under `count` windows of `taps` that are `stride` apart.
pub fn span(count: usize, stride: usize, taps: usize) -> usize {
    (count - 1) * stride + taps
}

/// How many windows of a `grid` to take at a time along each axis: at most `pixels` in all, and few
/// enough that their patch is small.
pub fn tile_size(
    grid: [usize; 2],
    pixels: usize,
    stride: [usize; 2],
    taps: [usize; 2],
    depth: usize,
) -> [usize; 2] {
    let grid = grid.map(|count| count.max(1));
    let width = grid[1].min(pixels / grid[0].min(pixels / TILE_WIDTH));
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
