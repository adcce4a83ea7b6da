//! Max pooling and upsampling. Each method computes what the CPU's of the same name does.

use plimsoll_cpu::{MaxPool, Upsample};

use super::{Divisor, MAX_INDEX, pack, pieces, wide};
use crate::module::{launch, threads_for};
use crate::span::Floats;
use crate::{Error, Gpu, Result, Span};

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Pixels {
    count: u32,
    wide: u32,
    sizes: [Divisor; 3],
}

/// Channels-last images, which may be absent.
type Images<'a> = (Option<Span<'a>>, [usize; 4]);

/// Checks the lengths, and calls `launch` for as many samples at a time as 32 bits can index. It
/// gets the starts of `arrays`, of which the last is written.
#[track_caller]
pub(super) fn for_samples<const N: usize>(
    arrays: [Images; N],
    launch: impl Fn([usize; 2], Pixels, [Floats; N]) -> Result<()>,
) -> Result<()> {
    for (span, shape) in &arrays {
        span.inspect(|span| span.expect_floats(shape));
    }
    let [batch, height, width, channels] = arrays[N - 1].1;
    let sample = |shape: [usize; 4]| shape[1..].iter().product::<usize>();
    let largest = arrays
        .iter()
        .map(|&(_, shape)| sample(shape))
        .max()
        .unwrap_or(0);
    if largest > MAX_INDEX {
        return Err(Error::TooLarge(format!("an image of {largest} elements")));
    }
    if height * width * channels == 0 {
        return Ok(());
    }
    pieces(batch, MAX_INDEX / largest).try_for_each(|samples| {
        let part = |size: usize| samples.start * size..samples.end * size;
        let spans = arrays.map(|(span, shape)| span.map(|span| span.slice(part(sample(shape)))));
        let wide = wide(channels, &spans.into_iter().flatten().collect::<Vec<_>>());
        let packs = channels / pack(wide);
        let count = samples.len() * height * width * packs;
        let pixels = Pixels {
            count: count as u32,
            wide,
            sizes: [packs, width, height].map(Divisor::new),
        };
        launch(
            threads_for(count),
            pixels,
            spans.map(|span| span.unwrap_or_default().floats()),
        )
    })
}

/// The kernels' `Pooling`.
fn pooling(pool: &MaxPool) -> [[i32; 5]; 2] {
    [0, 1].map(|axis| {
        let [len, windows] = [pool.input[1 + axis], pool.output()[1 + axis]];
        [
            pool.kernel[axis],
            pool.stride[axis],
            pool.padding[axis],
            len,
            windows,
        ]
        .map(|size| size as i32)
    })
}

impl Gpu {
    /// Pools `x` into `y`.
    pub fn max_pool(&self, pool: &MaxPool, x: Span, y: Span) -> Result<()> {
        let (arrays, pool) = (
            [(Some(x), pool.input), (Some(y), pool.output())],
            pooling(pool),
        );
        // SAFETY: `for_samples` checks the lengths.
        for_samples(arrays, |grid, pixels, [x, y]| unsafe {
            launch!(self.module, grid, max_pool(pixels, pool, x, y))
        })
    }

    /// Sends each element of `dy` to the first largest element of its window in `x`.
    pub fn max_pool_gradient(&self, pool: &MaxPool, x: Span, dy: Span, dx: Span) -> Result<()> {
        let (input, output, pool) = (pool.input, pool.output(), pooling(pool));
        let arrays = [(Some(x), input), (Some(dy), output), (Some(dx), input)];
        // SAFETY: `for_samples` checks the lengths.
        for_samples(arrays, |grid, pixels, [x, dy, dx]| unsafe {
            launch!(
                self.module,
                grid,
                max_pool_gradient(pixels, pool, x, dy, dx)
            )
        })
    }

    /// Enlarges `x` into `y`, and adds an `addend` of the output's shape.
    pub fn upsample(
        &self,
        upsample: &Upsample,
        x: Span,
        addend: Option<Span>,
        y: Span,
    ) -> Result<()> {
        let (output, scale) = (upsample.output(), upsample.scale as i32);
        let arrays = [
            (Some(x), upsample.input),
            (addend, output),
            (Some(y), output),
        ];
        // SAFETY: `for_samples` checks the lengths, and the kernel reads no null addend.
        for_samples(arrays, |grid, pixels, [x, addend, y]| unsafe {
            launch!(self.module, grid, upsample(pixels, scale, x, addend, y))
        })
    }

    /// Sums each square of `dy` into `dx`.
    pub fn upsample_gradient(&self, upsample: &Upsample, dy: Span, dx: Span) -> Result<()> {
        let arrays = [(Some(dy), upsample.output()), (Some(dx), upsample.input)];
        let scale = upsample.scale as i32;
        // SAFETY: `for_samples` checks the lengths.
        for_samples(arrays, |grid, pixels, [dy, dx]| unsafe {
            launch!(self.module, grid, upsample_gradient(pixels, scale, dy, dx))
        })
    }
}
