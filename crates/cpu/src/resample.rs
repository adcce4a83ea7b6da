//! Nearest-neighbour upsampling of dense channels-last images.

use std::ops::Range;

use crate::{Cpu, Floats, FloatsMut, check, floats::SharedFloats, pool::blocks, simd::vectorised};

/// The channels of one pixel that are worked on at once.
const CHANNELS: usize = 256;

/// Repeats each pixel over a square.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upsample {
    /// The input's samples, height, width and channels.
    pub input: [usize; 4],
    /// The square's side.
    pub scale: usize,
}

impl Upsample {
    /// The output's samples, height, width and channels.
    pub fn output(&self) -> [usize; 4] {
        let [batch, height, width, channels] = self.input;
        [batch, height * self.scale, width * self.scale, channels]
    }
}

impl Cpu {
    /// Enlarges `x` into `y`, and adds an `addend` of the output's shape.
    pub fn upsample(&self, upsample: &Upsample, x: Floats, addend: Option<Floats>, y: FloatsMut) {
        let ([_, _, width, channels], scale, output) =
            (upsample.input, upsample.scale, upsample.output());
        check::length("x", x.len(), &upsample.input);
        addend.inspect(|addend| check::length("the addend", addend.len(), &output));
        self.for_rows(output, 1, y, &|row, y| {
            let mut buffer = [0.0; CHANNELS];
            vectorised!(
                self,
                for_pixels(
                    y,
                    channels,
                    #[inline(always)]
                    |column, block, y| {
                        x.slice(block.of(row / scale * width + column / scale))
                            .widen(y);
                        if let Some(addend) = addend {
                            add(
                                y,
                                addend.read(block.of(row * output[2] + column), &mut buffer),
                            );
                        }
                    }
                )
            );
        });
    }

    /// Sums each square of `dy` into `dx`.
    pub fn upsample_gradient(&self, upsample: &Upsample, dy: Floats, dx: FloatsMut) {
        let ([.., width, channels], scale) = (upsample.output(), upsample.scale);
        check::length("dy", dy.len(), &upsample.output());
        self.for_rows(upsample.input, scale * scale, dx, &|row, dx| {
            let mut buffer = [0.0; CHANNELS];
            vectorised!(
                self,
                for_pixels(
                    dx,
                    channels,
                    #[inline(always)]
                    |column, block, dx| {
                        dx.fill(0.0);
                        for line in row * scale..(row + 1) * scale {
                            for pixel in (line * width + column * scale..).take(scale) {
                                add(dx, dy.read(block.of(pixel), &mut buffer));
                            }
                        }
                    }
                )
            );
        });
    }

    /// Gives `job` each row of `images`, numbered through the batch. One element costs `weight`.
    #[track_caller]
    pub(crate) fn for_rows(
        &self,
        shape: [usize; 4],
        weight: usize,
        images: FloatsMut,
        job: &(dyn Fn(usize, FloatsMut) + Sync),
    ) {
        check::length("the output", images.len(), &shape);
        let line = shape[2] * shape[3];
        let (count, images) = (images.len() / line.max(1), SharedFloats::new(images));
        self.pool
            .ranges(count, line.saturating_mul(weight), &|rows| {
                for row in rows {
                    // SAFETY: the rows are disjoint.
                    job(row, unsafe { images.slice(row * line..(row + 1) * line) });
                }
            });
    }
}

/// Some of the channels of images that have `all`.
struct Block {
    channels: Range<usize>,
    all: usize,
}

impl Block {
    #[inline(always)]
    fn each(all: usize) -> impl Iterator<Item = Self> {
        blocks(0..all, CHANNELS).map(move |channels| Self { channels, all })
    }

    /// Where they lie in a pixel.
    #[inline(always)]
    fn of(&self, pixel: usize) -> Range<usize> {
        pixel * self.all + self.channels.start..pixel * self.all + self.channels.end
    }
}

/// Has `compute` make each block of each pixel of a row.
#[inline(always)]
fn for_pixels(
    mut row: FloatsMut,
    channels: usize,
    mut compute: impl FnMut(usize, &Block, &mut [f32]),
) {
    let mut buffer = [0.0; CHANNELS];
    for block in Block::each(channels) {
        for column in 0..row.len() / channels {
            row.slice(block.of(column)).write(
                &mut buffer,
                #[inline(always)]
                |out| compute(column, &block, out),
            );
        }
    }
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}
