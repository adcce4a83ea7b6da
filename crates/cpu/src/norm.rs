//! Instance normalisation of channels-last images, with an optional leaky ReLU.

use crate::{
    Cpu, Floats, FloatsMut, check,
    floats::SharedFloats,
    function::real,
    pool::{Shared, blocks},
    reduce::{Matrices, Strip, Totals, WIDTH},
    simd::vectorised,
};

/// Samples are taken in groups of about this many elements, so that the second pass over a group
/// finds it in the cache.
const GROUP_ELEMENTS: usize = 1 << 19;

/// Normalises each channel of each sample over its pixels, by the biased variance, with no learned
/// scale or shift. Images are dense `[batch, pixels, channels]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InstanceNorm {
    /// Samples.
    pub batch: usize,
    /// Height times width.
    pub pixels: usize,
    /// Channels.
    pub channels: usize,
    /// Added to the variance.
    pub epsilon: f32,
    /// The slope of a leaky ReLU that follows, if one does.
    pub slope: Option<f32>,
}

impl InstanceNorm {
    fn samples(&self, outer: usize) -> Matrices {
        Matrices {
            outer,
            len: self.pixels,
            inner: self.channels,
        }
    }

    fn group(&self) -> usize {
        let sample = self.pixels.max(1).saturating_mul(self.channels.max(1));
        (GROUP_ELEMENTS / sample).clamp(1, self.batch.max(1))
    }

    #[track_caller]
    fn check(&self, images: &[(&str, usize)], stats: &[f32]) {
        for &(name, len) in images {
            check::length(name, len, &[self.batch, self.pixels, self.channels]);
        }
        check::dense("stats", stats, &[self.batch, 2, self.channels]);
    }

    /// Spreads the two rows that `pairs`, a `[batch, 2, channels]` array, has for a strip's sample.
    fn spread(&self, pairs: &[f32], strip: &Strip) -> [[f32; WIDTH]; 2] {
        [0, 1].map(|row| strip.spread(|c| pairs[(2 * strip.matrix + row) * self.channels + c]))
    }

    /// Writes a sample's and channel's two entries in a `[batch, 2, channels]` array.
    ///
    /// # Safety
    /// The entries must exist, and no other task may use them.
    unsafe fn set(&self, pairs: Shared, sample: usize, channel: usize, values: [f64; 2]) {
        for (row, value) in values.into_iter().enumerate() {
            // SAFETY: the caller vouches for the entry.
            unsafe { *pairs.at((2 * sample + row) * self.channels + channel) = value as f32 };
        }
    }
}

impl Cpu {
    /// The scratch that [`Cpu::norm_forward`] and [`Cpu::norm_gradient`] need.
    pub fn norm_scratch(&self, norm: &InstanceNorm) -> usize {
        let group = norm.group().min(norm.batch);
        2 * (group * norm.channels + norm.samples(group).scratch())
    }

    /// Normalises `x` into `y`. `stats` becomes `[batch, 2, channels]`: each sample's means, then
    /// its values of `1 / sqrt(variance + epsilon)`.
    pub fn norm_forward(
        &self,
        norm: &InstanceNorm,
        x: Floats,
        mut y: FloatsMut,
        stats: &mut [f32],
        scratch: &mut [f32],
    ) {
        norm.check(&[("x", x.len()), ("y", y.len())], stats);
        check::scratch(scratch, self.norm_scratch(norm));
        let (sample, slope) = (norm.pixels * norm.channels, norm.slope.unwrap_or(1.0));
        for group in blocks(0..norm.batch, norm.group()) {
            let shape = norm.samples(group.len());
            let elements = group.start * sample..group.end * sample;
            let (x, y) = (
                x.slice(elements.clone()),
                SharedFloats::new(y.slice(elements)),
            );
            let stats = &mut stats[2 * group.start * norm.channels..];
            let results = Shared::new(stats);
            self.moments(shape, x, scratch, |sample, channel, [mean, variance]| {
                let scale = 1.0 / (variance + f64::from(norm.epsilon)).sqrt();
                // SAFETY: each sample and channel is finished once.
                unsafe { norm.set(results, sample, channel, [mean, scale]) };
            });
            self.for_strips(shape, &|strip| {
                let stats = norm.spread(stats, strip);
                // SAFETY: strips are disjoint.
                vectorised!(self, unsafe {
                    strip.map(
                        [x],
                        y,
                        #[inline(always)]
                        |[x], y| normalise(x, &stats, slope, y),
                    )
                });
            });
        }
    }

    /// Computes `dx` from `dy`, and from the `x` and `stats` of the forward pass.
    pub fn norm_gradient(
        &self,
        norm: &InstanceNorm,
        x: Floats,
        stats: &[f32],
        dy: Floats,
        mut dx: FloatsMut,
        scratch: &mut [f32],
    ) {
        norm.check(&[("x", x.len()), ("dy", dy.len()), ("dx", dx.len())], stats);
        check::scratch(scratch, self.norm_scratch(norm));
        let sample = norm.pixels * norm.channels;
        for group in blocks(0..norm.batch, norm.group()) {
            let shape = norm.samples(group.len());
            let elements = group.start * sample..group.end * sample;
            let images = [x, dy].map(|image| image.slice(elements.clone()));
            let backward = |strip: &Strip| Backward {
                stats: norm.spread(&stats[2 * group.start * norm.channels..], strip),
                slope: norm.slope.unwrap_or(1.0),
            };
            let (means, scratch) = scratch.split_at_mut(2 * group.len() * norm.channels);
            let results = Shared::new(means);
            let total = |strip: &Strip, totals: &mut Totals<2>| {
                let backward = backward(strip);
                vectorised!(self, backward.add_terms(images, strip, totals));
            };
            // SAFETY: each sample and channel is finished once.
            self.reduce(shape, scratch, &total, |sample, channel, sums| unsafe {
                norm.set(
                    results,
                    sample,
                    channel,
                    sums.map(|sum| sum / norm.pixels as f64),
                );
            });
            let dx = SharedFloats::new(dx.slice(elements));
            self.for_strips(shape, &|strip| {
                let (backward, means) = (backward(strip), norm.spread(means, strip));
                // SAFETY: strips are disjoint.
                vectorised!(self, unsafe {
                    strip.map(
                        images,
                        dx,
                        #[inline(always)]
                        |spans, dx| backward.project(spans, &means, dx),
                    )
                });
            });
        }
    }
}

#[inline(always)]
fn normalise(x: &[f32], [means, scales]: &[[f32; WIDTH]; 2], slope: f32, y: &mut [f32]) {
    for ((y, x), (mean, scale)) in y.iter_mut().zip(x).zip(means.iter().zip(scales)) {
        *y = real::leaky_relu((x - mean) * scale, slope);
    }
}

/// What the gradient needs in one strip, beside `x` and `dy`.
struct Backward {
    stats: [[f32; WIDTH]; 2],
    slope: f32,
}

impl Backward {
    /// For each element of a span, its normalised value and the gradient that reaches that.
    #[inline(always)]
    fn terms(&self, [x, dy]: [&[f32]; 2]) -> impl Iterator<Item = (f32, f32)> {
        let ([means, scales], slope) = (&self.stats, self.slope);
        x.iter()
            .zip(dy)
            .zip(means.iter().zip(scales))
            .map(move |((x, &dy), (mean, scale))| {
                let normal = (x - mean) * scale;
                (normal, real::leaky_relu_gradient(dy, normal, slope))
            })
    }

    #[inline(always)]
    fn add_terms(&self, images: [Floats; 2], strip: &Strip, totals: &mut Totals<2>) {
        totals.of(
            strip,
            images,
            #[inline(always)]
            |spans, [sums, products]| {
                for ((normal, gradient), (sum, product)) in
                    self.terms(spans).zip(sums.iter_mut().zip(products))
                {
                    *sum += gradient;
                    *product += gradient * normal;
                }
            },
        );
    }

    /// Takes out of the gradient its mean and its component along the normalised value.
    #[inline(always)]
    fn project(&self, spans: [&[f32]; 2], [means, alongs]: &[[f32; WIDTH]; 2], dx: &mut [f32]) {
        let columns = means.iter().zip(alongs).zip(&self.stats[1]);
        for ((dx, (normal, gradient)), ((mean, along), scale)) in
            dx.iter_mut().zip(self.terms(spans)).zip(columns)
        {
            *dx = (gradient - mean - normal * along) * scale;
        }
    }
}
