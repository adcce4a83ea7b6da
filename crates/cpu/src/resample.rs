//! Max pooling and nearest-neighbour upsampling of dense channels-last images.

use std::ops::Range;

use crate::{
    Cpu, check,
    pool::{Shared, blocks},
    simd::vectorised,
};

/// The channels whose maxima are held at once.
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
    pub fn max_pool(&self, pool: &MaxPool, x: &[f32], y: &mut [f32]) {
        check::dense("x", x, &pool.input);
        let ([_, height, width, channels], output) = (pool.input, pool.output());
        self.for_rows(output, pool.kernel * pool.kernel, y, &|row, y| {
            let x = &x[row / output[1] * height * width * channels..];
            vectorised!(self, {
                for (column, y) in y.chunks_exact_mut(channels).enumerate() {
                    y.fill(f32::NEG_INFINITY);
                    for (_, pixel) in pool.pixels(row % output[1], column) {
                        for (best, &value) in y.iter_mut().zip(&x[pixel * channels..]) {
                            *best = if wins(value, *best) { value } else { *best };
                        }
                    }
                }
            });
        });
    }

    /// Sends each element of `dy` to the first largest element of its window in `x`.
    pub fn max_pool_gradient(&self, pool: &MaxPool, x: &[f32], dy: &[f32], dx: &mut [f32]) {
        let ([batch, height, width, channels], output) = (pool.input, pool.output());
        check::dense("x", x, &pool.input);
        check::dense("dy", dy, &output);
        check::dense("dx", dx, &pool.input);
        // Windows may overlap, so a task owns a band of the input's rows, and no windows.
        let (bands, line, dx) = (
            height.div_ceil(pool.stride),
            width * channels,
            Shared::new(dx),
        );
        let weight = 2 * pool.stride.min(height) * line;
        self.pool.ranges(batch * bands, weight, &|indices| {
            for index in indices {
                let (sample, first) = (index / bands, index % bands * pool.stride);
                let rows = first..height.min(first + pool.stride);
                let start = |row: usize| (sample * height + row) * line;
                // SAFETY: the bands are disjoint.
                let dx = unsafe { dx.slice(start(rows.start)..start(rows.end)) };
                let dy = &dy[sample * output[1] * output[2] * channels..];
                vectorised!(self, route_band(pool, &x[start(0)..], dy, rows, dx));
            }
        });
    }

    /// Enlarges `x` into `y`, and adds an `addend` of the output's shape.
    pub fn upsample(&self, upsample: &Upsample, x: &[f32], addend: Option<&[f32]>, y: &mut [f32]) {
        let ([_, _, width, channels], output) = (upsample.input, upsample.output());
        check::dense("x", x, &upsample.input);
        addend.inspect(|addend| check::dense("the addend", addend, &output));
        self.for_rows(output, 1, y, &|row, y| {
            let x = &x[row / upsample.scale * width * channels..];
            let addend = addend.map(|addend| &addend[row * y.len()..]);
            vectorised!(self, {
                for (column, y) in y.chunks_exact_mut(channels).enumerate() {
                    y.copy_from_slice(&x[column / upsample.scale * channels..][..channels]);
                    if let Some(addend) = addend {
                        add(y, &addend[column * channels..]);
                    }
                }
            });
        });
    }

    /// Sums each square of `dy` into `dx`.
    pub fn upsample_gradient(&self, upsample: &Upsample, dy: &[f32], dx: &mut [f32]) {
        let ([.., width, channels], scale) = (upsample.output(), upsample.scale);
        check::dense("dy", dy, &upsample.output());
        self.for_rows(upsample.input, scale * scale, dx, &|row, dx| {
            let lines = dy[row * scale * width * channels..].chunks_exact(width * channels);
            dx.fill(0.0);
            vectorised!(self, {
                for line in lines.take(scale) {
                    for (column, dy) in line.chunks_exact(channels).enumerate() {
                        add(&mut dx[column / scale * channels..], dy);
                    }
                }
            });
        });
    }

    /// Gives `job` each row of `images`, numbered through the batch. One element costs `weight`.
    #[track_caller]
    fn for_rows(
        &self,
        shape: [usize; 4],
        weight: usize,
        images: &mut [f32],
        job: &(dyn Fn(usize, &mut [f32]) + Sync),
    ) {
        check::dense("the output", images, &shape);
        let line = shape[2] * shape[3];
        let (count, images) = (images.len() / line.max(1), Shared::new(images));
        self.pool
            .ranges(count, line.saturating_mul(weight), &|rows| {
                for row in rows {
                    // SAFETY: the rows are disjoint.
                    job(row, unsafe { images.slice(row * line..(row + 1) * line) });
                }
            });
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
fn route_band(pool: &MaxPool, x: &[f32], dy: &[f32], rows: Range<usize>, dx: &mut [f32]) {
    let ([_, _, width, channels], [_, out_height, out_width, _]) = (pool.input, pool.output());
    let (mut bests, mut winners) = ([0.0; CHANNELS], [0_u32; CHANNELS]);
    dx.fill(0.0);
    for row in pool.windows_over(&rows, out_height) {
        for column in 0..out_width {
            for block in blocks(0..channels, CHANNELS) {
                let at = |pixel: usize| pixel * channels + block.start;
                let (bests, winners) = (&mut bests[..block.len()], &mut winners[..block.len()]);
                bests.fill(f32::NEG_INFINITY);
                winners.fill(0);
                for (tap, (_, pixel)) in (0..).zip(pool.pixels(row, column)) {
                    let leaders = bests.iter_mut().zip(&mut *winners);
                    for ((best, winner), &value) in leaders.zip(&x[at(pixel)..]) {
                        *winner = if wins(value, *best) { tap } else { *winner };
                        *best = if wins(value, *best) { value } else { *best };
                    }
                }
                let dy = &dy[at(row * out_width + column)..];
                for (tap, (input_row, pixel)) in (0..).zip(pool.pixels(row, column)) {
                    if rows.contains(&input_row) {
                        let dx = &mut dx[at(pixel - rows.start * width)..];
                        for ((dx, &winner), &dy) in dx.iter_mut().zip(&*winners).zip(dy) {
                            *dx += if winner == tap { dy } else { 0.0 };
                        }
                    }
                }
            }
        }
    }
}
