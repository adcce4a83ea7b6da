//! Max pooling and nearest-neighbour upsampling of dense channels-last images.

use std::ops::Range;

use crate::{Cpu, Floats, FloatsMut, check, floats::SharedFloats, pool::blocks, simd::vectorised};

/// The channels of one pixel that are worked on at once.
const CHANNELS: usize = 256;

/// The largest value in each square window. Padding never wins, and NaN always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MaxPool {
    /// The input's samples, height, width and channels.
    pub input: [usize; 4],
    /// A window's side.
    pub kernel: usize,
    /// The step between windows.
    pub stride: usize,
    /// Pixels added on each side; at most half the kernel.
    pub padding: usize,
}

/// Repeats each pixel over a square.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upsample {
    /// The input's samples, height, width and channels.
    pub input: [usize; 4],
    /// The square's side.
    pub scale: usize,
}

impl MaxPool {
    /// The output's samples, height, width and channels.
    pub fn output(&self) -> [usize; 4] {
        let [batch, height, width, channels] = self.input;
        let side = |side: usize| (side + 2 * self.padding - self.kernel) / self.stride + 1;
        [batch, side(height), side(width), channels]
    }

    /// The input's rows or columns, of `len`, in window number `index`.
    fn window(&self, index: usize, len: usize) -> Range<usize> {
        let start = index * self.stride;
        start.saturating_sub(self.padding)..len.min(start + self.kernel - self.padding)
    }

    /// The windows, of `count`, that touch these rows.
    fn windows_over(&self, rows: &Range<usize>, count: usize) -> Range<usize> {
        let first = (rows.start + self.padding + 1).saturating_sub(self.kernel);
        first.div_ceil(self.stride)..count.min((rows.end + self.padding).div_ceil(self.stride))
    }

    /// Each pixel of a window, as its row and its number in the sample.
    #[inline(always)]
    fn pixels(&self, row: usize, column: usize) -> impl Iterator<Item = (usize, usize)> {
        let [_, height, width, _] = self.input;
        let columns = self.window(column, width);
        (self.window(row, height))
            .flat_map(move |row| columns.clone().map(move |at| (row, row * width + at)))
    }
}

impl Upsample {
    /// The output's samples, height, width and channels.
    pub fn output(&self) -> [usize; 4] {
        let [batch, height, width, channels] = self.input;
        [batch, height * self.scale, width * self.scale, channels]
    }
}

impl Cpu {
    /// Pools `x` into `y`.
    pub fn max_pool(&self, pool: &MaxPool, x: Floats, y: FloatsMut) {
        check::length("x", x.len(), &pool.input);
        let ([_, height, width, channels], output) = (pool.input, pool.output());
        self.for_rows(output, pool.kernel * pool.kernel, y, &|row, y| {
            let (first, mut buffer) = (row / output[1] * height * width, [0.0; CHANNELS]);
            vectorised!(
                self,
                for_pixels(
                    y,
                    channels,
                    #[inline(always)]
                    |column, block, y| {
                        y.fill(f32::NEG_INFINITY);
                        for (_, pixel) in pool.pixels(row % output[1], column) {
                            let x = x.read(block.of(first + pixel), &mut buffer);
                            for (best, &value) in y.iter_mut().zip(x) {
                                *best = if wins(value, *best) { value } else { *best };
                            }
                        }
                    }
                )
            );
        });
    }

    /// Sends each element of `dy` to the first largest element of its window in `x`. Where windows
    /// overlap, a 16-bit `dx` is rounded after each.
    pub fn max_pool_gradient(&self, pool: &MaxPool, x: Floats, dy: Floats, dx: FloatsMut) {
        let ([batch, height, width, channels], output) = (pool.input, pool.output());
        check::length("x", x.len(), &pool.input);
        check::length("dy", dy.len(), &output);
        check::length("dx", dx.len(), &pool.input);
        // Windows may overlap, so a task owns a band of the input's rows, and no windows.
        let (bands, line, dx) = (
            height.div_ceil(pool.stride),
            width * channels,
            SharedFloats::new(dx),
        );
        let weight = 2 * pool.stride.min(height) * line;
        self.pool.ranges(batch * bands, weight, &|indices| {
            for index in indices {
                let (sample, first) = (index / bands, index % bands * pool.stride);
                let rows = first..height.min(first + pool.stride);
                let start = |row: usize| (sample * height + row) * line;
                // SAFETY: the bands are disjoint.
                let dx = unsafe { dx.slice(start(rows.start)..start(rows.end)) };
                let dy = dy.slice(sample * output[1] * output[2] * channels..dy.len());
                let x = x.slice(start(0)..x.len());
                vectorised!(self, route_band(pool, x, dy, rows, dx));
            }
        });
    }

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
    fn for_rows(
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
fn wins(value: f32, best: f32) -> bool {
    (value > best) | value.is_nan()
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

/// Computes these `rows` of one sample's gradient.
#[inline(always)]
fn route_band(pool: &MaxPool, x: Floats, dy: Floats, rows: Range<usize>, mut dx: FloatsMut) {
    let ([_, _, width, channels], [_, out_height, out_width, _]) = (pool.input, pool.output());
    let (mut bests, mut winners) = ([0.0; CHANNELS], [0_u32; CHANNELS]);
    let [mut buffer, mut dx_buffer] = [[0.0; CHANNELS]; 2];
    dx.fill(0.0);
    for row in pool.windows_over(&rows, out_height) {
        for column in 0..out_width {
            for block in Block::each(channels) {
                let len = block.channels.len();
                let (bests, winners) = (&mut bests[..len], &mut winners[..len]);
                bests.fill(f32::NEG_INFINITY);
                winners.fill(0);
                for (tap, (_, pixel)) in (0..).zip(pool.pixels(row, column)) {
                    let leaders = bests.iter_mut().zip(&mut *winners);
                    for ((best, winner), &value) in
                        leaders.zip(x.read(block.of(pixel), &mut buffer))
                    {
                        *winner = if wins(value, *best) { tap } else { *winner };
                        *best = if wins(value, *best) { value } else { *best };
                    }
                }
                let dy = dy.read(block.of(row * out_width + column), &mut buffer);
                for (tap, (input_row, pixel)) in (0..).zip(pool.pixels(row, column)) {
                    if rows.contains(&input_row) {
                        let mut dx = dx.slice(block.of(pixel - rows.start * width));
                        dx.update(
                            &mut dx_buffer,
                            #[inline(always)]
                            |dx| {
                                for ((dx, &winner), &dy) in dx.iter_mut().zip(&*winners).zip(dy) {
                                    *dx += if winner == tap { dy } else { 0.0 };
                                }
                            },
                        );
                    }
                }
            }
        }
    }
}
