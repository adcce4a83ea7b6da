//! Batch normalisation of channels-last images, with an optional leaky ReLU.
//!
//! Taking the moments is apart from applying them. So evaluation is the second half alone, and an
//! evicted result is recomputed in one pass.

use crate::{
    Cpu, Floats, FloatsMut, check,
    floats::SharedFloats,
    function::real,
    pool::Shared,
    reduce::{Matrices, Strip, Totals, WIDTH},
    simd::vectorised,
};

/// Normalises each column of a dense `[rows, channels]` array, then scales and shifts it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchNorm {
    /// Samples times pixels.
    pub rows: usize,
    /// Channels.
    pub channels: usize,
    /// Added to the variance.
    pub epsilon: f32,
    /// The slope of a leaky ReLU that follows, if one does.
    pub slope: Option<f32>,
}

/// The array that a [`BatchNorm`] works on, and its four vectors of one value for each channel.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct BatchNormInputs<T, X = T> {
    pub x: X,
    pub mean: T,
    pub variance: T,
    pub weight: T,
    pub bias: T,
}

type Inputs<'a> = BatchNormInputs<&'a [f32], Floats<'a>>;

/// Mixes a second mean and variance into a first.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct MomentBlend {
    /// The fraction of the second mean. The first mean and variance keep the rest.
    pub fraction: f32,
    /// The factor of the second variance.
    pub variance: f32,
    /// The factor of the squared distance between the means, which adds to the variance.
    pub distance: f32,
}

impl BatchNorm {
    fn matrix(&self) -> Matrices {
        Matrices {
            outer: 1,
            len: self.rows,
            inner: self.channels,
        }
    }

    #[track_caller]
    fn check(&self, arrays: &[Floats], vectors: &[&[f32]]) {
        for array in arrays {
            check::length("an image", array.len(), &[self.rows, self.channels]);
        }
        for vector in vectors {
            check::dense("a vector", vector, &[self.channels]);
        }
    }
}

impl Cpu {
    /// The scratch that any batch-norm kernel needs.
    pub fn batch_norm_scratch(&self, norm: &BatchNorm) -> usize {
        norm.channels + 2 * norm.matrix().scratch()
    }

    /// The mean and the biased variance of each channel.
    pub fn batch_moments(
        &self,
        norm: &BatchNorm,
        x: Floats,
        [mean, variance]: [&mut [f32]; 2],
        scratch: &mut [f32],
    ) {
        norm.check(&[x], &[mean, variance]);
        let (mean, variance) = (Shared::new(mean), Shared::new(variance));
        // SAFETY: each channel is finished once.
        self.moments(norm.matrix(), x, scratch, |_, channel, moments| unsafe {
            [*mean.at(channel), *variance.at(channel)] = moments.map(|moment| moment as f32);
        });
    }

    /// Normalises by the given moments.
    pub fn batch_norm(&self, norm: &BatchNorm, inputs: Inputs, y: FloatsMut, scratch: &mut [f32]) {
        norm.check(&[y.as_floats()], &[]);
        let (channels, _) = Channels::new(norm, inputs, scratch);
        let y = SharedFloats::new(y);
        self.for_strips(norm.matrix(), &|strip| {
            let spread = channels.spread(strip);
            // SAFETY: strips are disjoint.
            vectorised!(self, unsafe {
                strip.map(
                    [inputs.x],
                    y,
                    #[inline(always)]
                    |[x], y| spread.normalise(x, y),
                )
            });
        });
    }

    /// From `dy`, the gradients of the weight and of the bias.
    pub fn batch_norm_parameter_gradients(
        &self,
        norm: &BatchNorm,
        inputs: Inputs,
        dy: Floats,
        [by_weight, by_bias]: [&mut [f32]; 2],
        scratch: &mut [f32],
    ) {
        norm.check(&[dy], &[by_weight, by_bias]);
        let (channels, scratch) = Channels::new(norm, inputs, scratch);
        let (by_weight, by_bias) = (Shared::new(by_weight), Shared::new(by_bias));
        let total = |strip: &Strip, totals: &mut Totals<2>| {
            let spread = channels.spread(strip);
            vectorised!(self, spread.add_terms([inputs.x, dy], strip, totals));
        };
        // SAFETY: each channel is finished once.
        self.reduce(norm.matrix(), scratch, &total, |_, channel, sums| unsafe {
            [*by_weight.at(channel), *by_bias.at(channel)] = sums.map(|sum| sum as f32);
        });
    }

    /// From `dy`, the gradient of `x`. Where the moments are those of `x` itself, `through_moments`
    /// holds the gradients of the weight and of the bias.
    pub fn batch_norm_input_gradient(
        &self,
        norm: &BatchNorm,
        inputs: Inputs,
        dy: Floats,
        through_moments: Option<[&[f32]; 2]>,
        dx: FloatsMut,
        scratch: &mut [f32],
    ) {
        norm.check(
            &[dy, dx.as_floats()],
            through_moments.as_slice().as_flattened(),
        );
        let (channels, _) = Channels::new(norm, inputs, scratch);
        let (dx, each) = (SharedFloats::new(dx), (norm.rows as f32).recip());
        self.for_strips(norm.matrix(), &|strip| {
            let spread = channels.spread(strip);
            let means = through_moments.map_or([[0.0; WIDTH]; 2], |sums| {
                sums.map(|sums| strip.spread(|channel| sums[channel] * each))
            });
            // SAFETY: strips are disjoint.
            vectorised!(self, unsafe {
                strip.map(
                    [inputs.x, dy],
                    dx,
                    #[inline(always)]
                    |spans, dx| spread.project(spans, &means, dx),
                )
            });
        });
    }

    /// Blends two pairs of a mean and a variance.
    pub fn blend_moments(
        &self,
        blend: MomentBlend,
        [first, second]: [[&[f32]; 2]; 2],
        [mean, variance]: [&mut [f32]; 2],
    ) {
        for vector in [first, second].as_flattened().iter().chain([&&*variance]) {
            check::dense("a vector", vector, &[mean.len()]);
        }
        for (channel, (mean, variance)) in mean.iter_mut().zip(variance).enumerate() {
            let distance = second[0][channel] - first[0][channel];
            *mean = first[0][channel] + blend.fraction * distance;
            *variance = (1.0 - blend.fraction) * first[1][channel]
                + blend.variance * second[1][channel]
                + blend.distance * distance * distance;
        }
    }
}

/// The inputs, with `1 / sqrt(variance + epsilon)` for each channel.
struct Channels<'a> {
    inputs: Inputs<'a>,
    scales: &'a [f32],
    slope: f32,
}

impl<'a> Channels<'a> {
    /// Also returns the rest of the scratch.
    #[track_caller]
    fn new(norm: &BatchNorm, inputs: Inputs<'a>, scratch: &'a mut [f32]) -> (Self, &'a mut [f32]) {
        let vectors = [inputs.mean, inputs.variance, inputs.weight, inputs.bias];
        norm.check(&[inputs.x], &vectors);
        check::scratch(scratch, norm.channels);
        let (scales, rest) = scratch.split_at_mut(norm.channels);
        for (scale, variance) in scales.iter_mut().zip(inputs.variance) {
            *scale = (variance + norm.epsilon).sqrt().recip();
        }
        let slope = norm.slope.unwrap_or(1.0);
        let channels = Self {
            inputs,
            scales,
            slope,
        };
        (channels, rest)
    }

    fn spread(&self, strip: &Strip) -> Spread {
        let inputs = self.inputs;
        let vectors = [inputs.mean, self.scales, inputs.weight, inputs.bias];
        Spread {
            vectors: vectors.map(|vector| strip.spread(|channel| vector[channel])),
            slope: self.slope,
        }
    }
}

/// The means, scales, weights and biases, laid out as the columns lie in a strip's spans.
struct Spread {
    vectors: [[f32; WIDTH]; 4],
    slope: f32,
}

struct Element {
    normal: f32,
    /// Before the leaky ReLU.
    result: f32,
    /// The derivative of the result by the input, were the moments fixed.
    gain: f32,
}

impl Spread {
    #[inline(always)]
    fn elements(&self, x: &[f32]) -> impl Iterator<Item = Element> {
        let [means, scales, weights, biases] = &self.vectors;
        let channels = means.iter().zip(scales).zip(weights.iter().zip(biases));
        (x.iter().zip(channels)).map(|(x, ((mean, scale), (weight, bias)))| {
            let normal = (x - mean) * scale;
            Element {
                normal,
                result: normal * weight + bias,
                gain: scale * weight,
            }
        })
    }

    #[inline(always)]
    fn normalise(&self, x: &[f32], y: &mut [f32]) {
        for (y, element) in y.iter_mut().zip(self.elements(x)) {
            *y = real::leaky_relu(element.result, self.slope);
        }
    }

    /// Each element, with the gradient that reaches its result.
    #[inline(always)]
    fn terms(&self, [x, dy]: [&[f32]; 2]) -> impl Iterator<Item = (Element, f32)> {
        let slope = self.slope;
        (self.elements(x).zip(dy)).map(move |(element, &dy)| {
            let gradient = real::leaky_relu_gradient(dy, element.result, slope);
            (element, gradient)
        })
    }

    #[inline(always)]
    fn add_terms(&self, images: [Floats; 2], strip: &Strip, totals: &mut Totals<2>) {
        totals.of(
            strip,
            images,
            #[inline(always)]
            |spans, [products, sums]| {
                let totals = products.iter_mut().zip(sums);
                for ((element, gradient), (product, sum)) in self.terms(spans).zip(totals) {
                    *product += gradient * element.normal;
                    *sum += gradient;
                }
            },
        );
    }

    /// Takes out of the gradient its component along the normalised value, and its mean.
    #[inline(always)]
    fn project(&self, spans: [&[f32]; 2], means: &[[f32; WIDTH]; 2], dx: &mut [f32]) {
        let terms = self.terms(spans).zip(means[0].iter().zip(&means[1]));
        for (dx, ((element, gradient), (along, mean))) in dx.iter_mut().zip(terms) {
            *dx = (gradient - mean - element.normal * along) * element.gain;
        }
    }
}
