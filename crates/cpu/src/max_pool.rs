//! Max pooling of dense channels-last images. Two vectors of channels stay in registers while they
//! go through a window.

use std::ops::Range;

use crate::{
    Cpu, Floats, FloatsMut, check,
    floats::SharedFloats,
    pool::block,
    simd::{Vector, dispatch},
};

/// Rows of windows in a task of the gradient. One that reaches into two tasks is searched by both.
const BAND: usize = 4;
const FIRST_TAG: f32 = f32::MIN_POSITIVE;

/// The largest value in each window. Padding never wins, and NaN always does. Pairs are height first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MaxPool {
    /// The input's samples, height, width and channels.
    pub input: [usize; 4],
    /// A window's sides.
    pub kernel: [usize; 2],
    /// The step between windows.
    pub stride: [usize; 2],
    /// Pixels added on each side; at most half the kernel.
    pub padding: [usize; 2],
    /// Whether a last window may reach past the padding.
    pub rounds_up: bool,
}

/// The windows along an axis, or 0 if none fits. With `rounds_up` the last need only start before the input's end.
pub fn window_count(len: usize, [kernel, stride, padding]: [usize; 3], rounds_up: bool) -> usize {
    let room = len + 2 * padding + if rounds_up { stride - 1 } else { 0 };
    let count = room.checked_sub(kernel).map_or(0, |room| room / stride + 1);
    count.min((len + padding).div_ceil(stride))
}

impl MaxPool {
    /// The output's samples, height, width and channels.
    pub fn output(&self) -> [usize; 4] {
        let [batch, size @ .., channels] = self.input;
        let side = |axis: usize| {
            let window = [self.kernel, self.stride, self.padding].map(|pair| pair[axis]);
            window_count(size[axis], window, self.rounds_up)
        };
        [batch, side(0), side(1), channels]
    }

    /// The input's rows or columns in window number `index`.
    fn window(&self, axis: usize, index: usize) -> Range<usize> {
        let (start, padding) = (index * self.stride[axis], self.padding[axis]);
        start.saturating_sub(padding)..self.input[1 + axis].min(start + self.kernel[axis] - padding)
    }

    /// The windows, of `count`, that touch these rows.
    fn windows_over(&self, rows: &Range<usize>, count: usize) -> Range<usize> {
        let [kernel, stride, padding] = [self.kernel[0], self.stride[0], self.padding[0]];
        let first = (rows.start + padding + 1).saturating_sub(kernel);
        first.div_ceil(stride)..count.min((rows.end + padding).div_ceil(stride))
    }
}

impl Cpu {
    /// Pools `x` into `y`.
    pub fn max_pool(&self, pool: &MaxPool, x: Floats, y: FloatsMut) {
        check::length("x", x.len(), &pool.input);
        let ([_, height, width, channels], output) = (pool.input, pool.output());
        self.for_rows(output, pool.kernel[0] * pool.kernel[1], y, &|row, y| {
            let x = x.slice(row / output[1] * height * width * channels..x.len());
            dispatch!(self, V => pool_row::<V>(pool, x, row % output[1], y));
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
        let band = pool.stride[0]
            * if pool.kernel[0] > pool.stride[0] {
                BAND
            } else {
                1
            };
        let (bands, line, dx) = (
            height.div_ceil(band),
            width * channels,
            SharedFloats::new(dx),
        );
        self.pool
            .ranges(batch * bands, 2 * band.min(height) * line, &|indices| {
                for index in indices {
                    let (sample, rows) = (index / bands, block(index % bands, band, height));
                    let start = |row: usize| (sample * height + row) * line;
                    // SAFETY: the bands are disjoint.
                    let dx = unsafe { dx.slice(start(rows.start)..start(rows.end)) };
                    let dy = dy.slice(sample * output[1] * output[2] * channels..dy.len());
                    let x = x.slice(start(0)..x.len());
                    dispatch!(self, V => route_band::<V>(pool, x, dy, rows, dx));
                }
            });
    }
}

/// So many elements ahead are fetched, since windows visit pixels in no order that the processor foresees.
const AHEAD: usize = 1024;

/// Up to two vectors of the channels of one window of a sample.
struct Window {
    rows: Range<usize>,
    columns: Range<usize>,
    channel: usize,
    len: usize,
    /// The distances between the sample's rows and columns.
    pitches: [usize; 2],
}

impl Window {
    /// Visits each in a row of windows, with its place in that row of the output.
    #[inline(always)]
    fn each<V: Vector>(pool: &MaxPool, row: usize, mut visit: impl FnMut(usize, &Window)) {
        let [_, _, width, channels] = pool.input;
        for column in 0..pool.output()[2] {
            for channel in (0..channels).step_by(2 * V::LANES) {
                let window = Window {
                    rows: pool.window(0, row),
                    columns: pool.window(1, column),
                    channel,
                    len: (2 * V::LANES).min(channels - channel),
                    pitches: [width * channels, channels],
                };
                visit(column * channels + channel, &window);
            }
        }
    }

    /// Visits each pixel with a tag, its row and its place in the sample. Tags rise from pixel to
    /// pixel. They count in a float's bits, since its values would run out.
    #[inline(always)]
    fn for_pixels<V: Vector>(&self, mut visit: impl FnMut(V, usize, usize)) {
        let mut tag = FIRST_TAG.to_bits();
        for row in self.rows.clone() {
            for column in self.columns.clone() {
                let at = row * self.pitches[0] + column * self.pitches[1] + self.channel;
                visit(V::splat(f32::from_bits(tag)), row, at);
                tag += 1;
            }
        }
    }

    /// Each channel's largest value, and the tag of the pixel that has it.
    #[inline(always)]
    fn maxima<V: Vector>(&self, x: Floats) -> [[V; 2]; 2] {
        let [mut bests, mut winners] = [[V::splat(f32::NEG_INFINITY); 2], [V::splat(FIRST_TAG); 2]];
        self.for_pixels::<V>(
            #[inline(always)]
            |tag, _, at| {
                let values = read::<V>(x, at, self.len);
                for half in [0, V::LANES] {
                    V::prefetch(x.address(at + half + AHEAD).0.cast());
                }
                for half in 0..2 {
                    winners[half] = values[half].if_above(bests[half], tag, winners[half]);
                    bests[half] = values[half].if_above(bests[half], values[half], bests[half]);
                }
            },
        );
        [bests, winners]
    }
}

/// The lanes of each of two vectors that hold `len` elements.
#[inline(always)]
fn lanes<V: Vector>(len: usize) -> [usize; 2] {
    [len.min(V::LANES), len.saturating_sub(V::LANES)]
}

/// Two vectors, of which only the first `len` lanes have a meaning.
#[inline(always)]
fn read<V: Vector>(data: Floats, at: usize, len: usize) -> [V; 2] {
    let [first, second] = lanes::<V>(if at + 2 * V::LANES <= data.len() {
        2 * V::LANES
    } else {
        len
    });
    assert!(at + len <= data.len());
    // SAFETY: the data has that many elements.
    unsafe {
        match second == V::LANES {
            true => [data.load(at, V::LANES), data.load(at + V::LANES, V::LANES)],
            false => [data.load(at, first), data.load(at + first, second)],
        }
    }
}

#[inline(always)]
fn write<V: Vector>(data: &mut FloatsMut, at: usize, len: usize, values: [V; 2]) {
    let (to, [first, second]) = (SharedFloats::new(data.slice(at..at + len)), lanes::<V>(len));
    // SAFETY: those elements were just sliced.
    unsafe {
        if second == V::LANES {
            to.store(values[0], 0, V::LANES);
            to.store(values[1], V::LANES, V::LANES);
        } else {
            to.store(values[0], 0, first);
            to.store(values[1], first, second);
        }
    }
}

fn pool_row<V: Vector>(pool: &MaxPool, x: Floats, row: usize, mut y: FloatsMut) {
    V::enter(
        #[inline(always)]
        || {
            Window::each::<V>(
                pool,
                row,
                #[inline(always)]
                |at, window| write(&mut y, at, window.len, window.maxima::<V>(x)[0]),
            );
        },
    );
}

/// Computes these `rows` of one sample's gradient.
fn route_band<V: Vector>(
    pool: &MaxPool,
    x: Floats,
    dy: Floats,
    rows: Range<usize>,
    mut dx: FloatsMut,
) {
    let [_, out_height, out_width, channels] = pool.output();
    dx.fill(0.0);
    for row in pool.windows_over(&rows, out_height) {
        let dy = dy.slice(row * out_width * channels..dy.len());
        V::enter(
            #[inline(always)]
            || {
                Window::each::<V>(
                    pool,
                    row,
                    #[inline(always)]
                    |at, window| route::<V>(window, x, read(dy, at, window.len), &rows, &mut dx),
                );
            },
        );
    }
}

/// Adds a window's gradient to those of its winners that are in the band of `rows`.
#[inline(always)]
fn route<V: Vector>(
    window: &Window,
    x: Floats,
    dy: [V; 2],
    rows: &Range<usize>,
    dx: &mut FloatsMut,
) {
    let ([_, winners], zero) = (window.maxima::<V>(x), V::splat(0.0));
    window.for_pixels::<V>(
        #[inline(always)]
        |tag, row, at| {
            if rows.contains(&row) {
                let at = at - rows.start * window.pitches[0];
                let mut sums = read::<V>(dx.as_floats(), at, window.len);
                for half in 0..2 {
                    let unless_past = tag.if_above(winners[half], zero, dy[half]);
                    sums[half] = sums[half].add(winners[half].if_above(tag, zero, unless_past));
                }
                write(dx, at, window.len, sums);
            }
        },
    );
}
