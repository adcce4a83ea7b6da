//! Winograd's F(4×4, 3×3), which does a 3×3 convolution of stride 1 with a quarter of the
//! multiplications.
//!
//! Image tiles and weights are transformed to 36 *points*. At each point the convolution is a
//! matrix product over channels, and the results are transformed back.

pub mod slide;
mod tiling;
mod transform;
pub mod weight_gradient;

use super::{
    Conv, PaddingMode,
    image::{Image, plane_pitch},
};
use crate::{
    Floats,
    floats::each,
    pool::LINE,
    product::ZEROS,
    simd::{Element, Vector},
};
use transform::{Transform, apply};

/// Pixels along the side of an output tile.
const SIDE: usize = 4;
const POINTS: usize = 36;
/// With fewer output pixels, transforming the weights costs more than it saves.
const MIN_PIXELS: usize = 64;
const MAX_CHANNELS: usize = ZEROS.len();

/// Whether this method applies and is faster than the direct one. The batch has no say, because
/// the two round differently.
pub fn suits<V: Vector>(conv: &Conv) -> bool {
    let fits = |channels: usize| {
        (16..=MAX_CHANNELS).contains(&channels) && channels.is_multiple_of(V::LANES)
    };
    let [height, width] = conv.out_size();
    (conv.kernel, conv.stride) == ([3, 3], [1, 1])
        && fits(conv.in_channels)
        && fits(conv.out_channels)
        && (conv.padding_mode == PaddingMode::Zeros
            || conv.padding.iter().all(|&padding| padding <= 1))
        && conv.in_size.iter().all(|&size| size >= SIDE)
        && height.min(width) >= SIDE
        && height.saturating_mul(width) >= MIN_PIXELS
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

    /// Transforms every channel of the `N` by `N` pixels at `origin` into one `row`.
    ///
    /// # Safety
    /// `out` must have this layout, for the image's channels, and no other task may use the row.
    unsafe fn fill_row<V: Vector, T: Transform<N, 6>, const N: usize>(
        self,
        out: *mut f32,
        row: usize,
        image: Image,
        (sample, origin): (usize, [isize; 2]),
    ) {
        let [rows, columns] = [0, 1].map(|axis| -> [_; N] {
            std::array::from_fn(|i| {
                image
                    .mode
                    .resolve(origin[axis] + i as isize, image.size[axis])
            })
        });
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
            unsafe { self.transform::<V, T, _, N>(&pixels, image.channels, out, row) }
        });
    }

    unsafe fn transform<V: Vector, T: Transform<N, 6>, E: Element, const N: usize>(
        self,
        pixels: &[[*const E; N]; N],
        channels: usize,
        out: *mut f32,
        row: usize,
    ) {
        V::enter(
            #[inline(always)]
            || {
                for channel in (0..channels).step_by(V::LANES) {
                    let out = out.wrapping_add(self.at(row, channel));
                    if channel.is_multiple_of(LINE) {
                        // The next tile is most often the one to the right.
                        for pixel in pixels.iter().flat_map(|row| &row[N - SIDE..]) {
                            V::prefetch(pixel.wrapping_add(SIDE * channels + channel).cast());
                        }
                    }
                    // SAFETY: channels come in whole vectors, and the caller vouches for the rest.
                    unsafe {
                        apply::<V, T, N, 6>(
                            #[inline(always)]
                            |y, x| E::load(pixels[y][x].add(channel)),
                            #[inline(always)]
                            |y, x, value| value.store(out.add((6 * y + x) * self.pitch)),
                        );
                    }
                }
            },
        );
    }
}
