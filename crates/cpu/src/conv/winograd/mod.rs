//! Winograd's F(4×4, 3×3) and F(3×3, 4×4), which do a 3×3 or 4×4 convolution of stride 1 with a
//! quarter of the multiplications.
//!
//! Image tiles and weights are transformed to 36 *points*. At each point the convolution is a
//! matrix product over channels, and the results are transformed back.
//!
//! Transforming back magnifies rounding about four times, which bf16 could not bear. Where factors may be
//! rounded, they go to [fixed point](crate::product::fixed) instead.

mod filters;
mod finish;
pub mod slide;
mod tiling;
mod transform;
pub mod weight_gradient;

use super::{
    Conv, ConvPass, ConvTile, PaddingMode,
    image::{Image, plane_pitch},
};
use crate::{
    Cpu, Floats,
    floats::each,
    pool::LINE,
    product::{Kernel, Product, ZEROS, fixed},
    simd::{Element, Vector},
};
use transform::{Map, Transform, apply};

const MAX_SIDE: usize = 4;
const POINTS: usize = 36;
const MAX_CHANNELS: usize = fixed::MAX_TERMS;

/// The kernel to use, if the points are multiplied in fixed point.
pub fn fixed_point_kernel(cpu: &Cpu, tile: &ConvTile) -> Option<Kernel> {
    Product::fixed_point_kernel(cpu.isa).filter(|_| tile.may_round)
}

/// Pixels along the side of an output tile: the windows that fit in six.
pub fn side(conv: &Conv) -> usize {
    7 - conv.kernel[0]
}

/// Whether it has the window and the channels that this method takes.
pub fn may_suit(conv: &Conv) -> bool {
    matches!((conv.kernel, conv.stride), ([3, 3] | [4, 4], [1, 1]))
        && conv.in_channels.min(conv.out_channels) >= 16
        && conv.in_channels.max(conv.out_channels) / conv.groups <= MAX_CHANNELS
        && !conv.is_depthwise()
}

/// Whether this method applies and is faster than the direct one. The batch has no say, because
/// the two round differently.
pub fn suits<V: Vector>(conv: &Conv, pass: ConvPass) -> bool {
    let fits = |channels: usize| channels <= MAX_CHANNELS && channels.is_multiple_of(V::LANES);
    let [height, width] = conv.out_size();
    // With only a few tiles, transforming the weights costs more than it saves: sooner if they
    // outgrow the cache.
    let fewest_pixels = match (conv.in_channels.max(conv.out_channels), pass) {
        // So few channels hardly pay for transforming the images.
        (..=16, ConvPass::WeightGradient) => 400,
        (..=16, _) => return false,
        _ if conv.weights() <= 1 << 18 => 64,
        _ => 144,
    };
    may_suit(conv)
        && (conv.dilation == [1; 2] || suits_dilation(conv))
        && fits(conv.in_channels)
        && fits(conv.out_channels)
        && (conv.padding_mode == PaddingMode::Zeros
            || conv.padding.iter().all(|&padding| padding <= 1))
        && conv.in_size.iter().all(|&size| size >= MAX_SIDE)
        && height.min(width) >= MAX_SIDE
        && height.saturating_mul(width) >= fewest_pixels
}

/// A dilated tile takes its pixels from one pair of stripes, and short stripes waste much of it.
fn suits_dilation(conv: &Conv) -> bool {
    let size = conv.out_size();
    let tiles = [0, 1].map(|axis| tile_count(size[axis], side(conv), conv.dilation[axis]));
    let filled = [0, 1].map(|axis| size[axis] as f64 / (tiles[axis] * side(conv)) as f64);
    conv.padding_mode == PaddingMode::Zeros && filled[0] * filled[1] > 0.4
}

/// The tiles that cover `len` pixels, when a tile's own are `gap` apart. So many tiles interleave.
fn tile_count(len: usize, side: usize, gap: usize) -> usize {
    len / (side * gap) * gap + gap.min(len % (side * gap))
}

/// The first pixel of one of those tiles.
fn tile_start(tile: usize, side: usize, gap: usize) -> usize {
    tile / gap * side * gap + tile % gap
}

/// Where a tile starts in an image, and how far it is to the next.
#[derive(Clone, Copy)]
struct Corner {
    sample: usize,
    origin: [isize; 2],
    /// The distances between the tile's pixels.
    gap: [usize; 2],
    side: usize,
}

/// The layout `[point, group of channels, row, channel]` of transformed values.
#[derive(Clone, Copy)]
struct Planes {
    rows: usize,
    /// Channels in a group.
    width: usize,
    pitch: usize,
}

impl Planes {
    fn new(rows: usize, channels: usize, width: usize) -> Planes {
        let width = width.min(channels);
        Planes {
            rows,
            width,
            pitch: plane_pitch(rows * channels.next_multiple_of(width)),
        }
    }

    fn len(self) -> usize {
        POINTS * self.pitch
    }

    /// The place of a value within its plane.
    #[inline(always)]
    fn at(self, row: usize, channel: usize) -> usize {
        (channel / self.width * self.rows + row) * self.width + channel % self.width
    }

    /// Transforms every channel of the `N` by `N` pixels at a corner into one `row`. With fewer than six, one
    /// more plane gets their sum.
    ///
    /// # Safety
    /// `out` must have this layout, for the image's channels, and no other task may use the row.
    unsafe fn fill_row<V: Vector, const N: usize>(
        self,
        out: *mut f32,
        row: usize,
        image: Image,
        Corner {
            sample,
            origin,
            gap,
            side,
        }: Corner,
    ) where
        Map: Transform<N, 6>,
    {
        let [rows, columns] = [0, 1].map(|axis| -> [_; N] {
            std::array::from_fn(|i| {
                image
                    .mode
                    .resolve(origin[axis] + (i * gap[axis]) as isize, image.size[axis])
            })
        });
        let next_tile = if gap[1] > 1 { 1 } else { side } * image.pitch;
        each!(Floats, image.data, |data| {
            // Zero has the same bits in every type.
            let mut pixels = [[ZEROS[..image.channels].as_ptr().cast(); N]; N];
            for (pixels, row) in pixels.iter_mut().zip(rows) {
                for (pixel, column) in pixels.iter_mut().zip(columns) {
                    if let Some((row, column)) = row.zip(column) {
                        *pixel =
                            data[image.offset(sample, row, column)..][..image.channels].as_ptr();
                    }
                }
            }
            // SAFETY: every pixel has the image's channels, and the caller vouches for the row.
            unsafe { self.transform::<V, _, N>(&pixels, [image.channels, next_tile], out, row) }
        });
    }

    unsafe fn transform<V: Vector, E: Element, const N: usize>(
        self,
        pixels: &[[*const E; N]; N],
        [channels, next_tile]: [usize; 2],
        out: *mut f32,
        row: usize,
    ) where
        Map: Transform<N, 6>,
    {
        V::enter(
            #[inline(always)]
            || {
                for channel in (0..channels).step_by(V::LANES) {
                    let out = out.wrapping_add(self.at(row, channel));
                    if channel.is_multiple_of(LINE) {
                        // The next tile is most often the one to the right.
                        for pixel in pixels
                            .iter()
                            .flat_map(|row| &row[N.saturating_sub(MAX_SIDE)..])
                        {
                            V::prefetch(pixel.wrapping_add(next_tile + channel).cast());
                        }
                    }
                    let mut sum = V::splat(0.0);
                    // SAFETY: channels come in whole vectors, and the caller vouches for the rest.
                    unsafe {
                        apply::<V, N, 6>(
                            #[inline(always)]
                            |y, x| {
                                let pixel = E::load(pixels[y][x].add(channel));
                                sum = sum.add(pixel);
                                pixel
                            },
                            #[inline(always)]
                            |y, x, value| value.store(out.add((6 * y + x) * self.pitch)),
                        );
                        if N < 6 {
                            sum.store(out.add(POINTS * self.pitch));
                        }
                    }
                }
            },
        );
    }
}
