//! The fused Adam update.

use crate::{Cpu, check, pool::Shared, simd::vectorised};

// Moments decay towards zero through the subnormal numbers, on which many processors are a hundred
// times slower. These floors keep every product normal and are far below any usual epsilon.
const LEAST_GRADIENT: f32 = 1e-16;
const LEAST_MEAN: f32 = 1e-24;
const LEAST_SQUARE: f32 = 1e-37;

/// The coefficients of Adam at step `t`, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamStep {
    /// `learning_rate / (1 - beta1^t)`
    pub step_size: f32,
    /// `1 - beta1`, rounded after the subtraction.
    pub one_minus_beta1: f32,
    /// `1 - beta2`, rounded after the subtraction.
    pub one_minus_beta2: f32,
    /// The decay of the second moment.
    pub beta2: f32,
    /// `sqrt(1 - beta2^t)`
    pub correction2_sqrt: f32,
    /// Added to the denominator.
    pub epsilon: f32,
    /// The L2 penalty: this multiple of the weight joins the gradient, as in `torch.optim.Adam`.
    pub weight_decay: f32,
}

#[inline(always)]
fn flushed(x: f32, least: f32) -> f32 {
    if x.abs() < least { 0.0 } else { x }
}

impl AdamStep {
    #[inline(always)]
    fn apply(self, gradient: &[f32], weight: &mut [f32], mean: &mut [f32], square: &mut [f32]) {
        let correction = 1.0 / self.correction2_sqrt;
        let moments = mean.iter_mut().zip(square);
        for ((gradient, weight), (mean, square)) in gradient.iter().zip(weight).zip(moments) {
            let g = flushed(gradient + self.weight_decay * *weight, LEAST_GRADIENT);
            let m = flushed(*mean + self.one_minus_beta1 * (g - *mean), LEAST_MEAN);
            let v = flushed(
                self.beta2 * *square + self.one_minus_beta2 * g * g,
                LEAST_SQUARE,
            );
            *weight -= self.step_size * (m / (v.sqrt() * correction + self.epsilon));
            (*mean, *square) = (m, v);
        }
    }
}

impl Cpu {
    /// Updates `weight` and its two moments in place.
    ///
    /// A gradient below 1e-16, a mean below 1e-24 and a square below 1e-37 count as zero.
    pub fn adam(
        &self,
        step: &AdamStep,
        gradient: &[f32],
        weight: &mut [f32],
        mean: &mut [f32],
        square: &mut [f32],
    ) {
        let state = [("weight", weight), ("mean", mean), ("square", square)].map(|(name, data)| {
            check::dense(name, data, &[gradient.len()]);
            Shared::new(data)
        });
        self.pool.ranges(gradient.len(), 4, &|range| {
            // SAFETY: the ranges are disjoint.
            let [weight, mean, square] = state.map(|data| unsafe { data.slice(range.clone()) });
            vectorised!(self, step.apply(&gradient[range], weight, mean, square));
        });
    }
}
