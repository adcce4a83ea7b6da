//! The fused updates of the optimizers.

use crate::{Cpu, check, pool::Shared, simd::vectorised};

// Moments decay towards zero through the subnormal numbers, on which many processors are a hundred
// times slower. These floors keep every product normal and are far below any usual epsilon.
const LEAST_GRADIENT: f32 = 1e-16;
const LEAST_MEAN: f32 = 1e-24;
const LEAST_SQUARE: f32 = 1e-37;

/// One update: `weight = weight_scale * weight - step_size * direction(g)`, where
/// `g = gradient_scale * gradient + weight_decay * weight`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Descent {
    /// What the update makes of `g`.
    pub direction: Direction,
    /// The learning rate, which for Adam at step `t` is over `1 - beta1^t`.
    pub step_size: f32,
    /// Below 1 where the gradients are clipped.
    pub gradient_scale: f32,
    /// The L2 penalty.
    pub weight_decay: f32,
    /// Below 1 for decoupled weight decay.
    pub weight_scale: f32,
}

/// Where an update goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// Along the gradient.
    Gradient,
    /// Along a decaying sum of the gradients.
    Momentum {
        /// The factor on the sum so far.
        decay: f32,
        /// Whether to look one step ahead.
        is_nesterov: bool,
    },
    /// Along the gradients' mean, over the root of their mean square.
    Adam(AdamStep),
}

/// The coefficients of Adam at step `t`, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamStep {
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
}

#[inline(always)]
fn flushed(x: f32, least: f32) -> f32 {
    if x.abs() < least { 0.0 } else { x }
}

impl Descent {
    /// An update with no clipping and no decay.
    pub fn new(direction: Direction, step_size: f32) -> Self {
        Self {
            direction,
            step_size,
            gradient_scale: 1.0,
            weight_decay: 0.0,
            weight_scale: 1.0,
        }
    }

    /// The arrays that change: the weight, then the direction's state.
    pub fn targets(&self) -> usize {
        match self.direction {
            Direction::Gradient => 1,
            Direction::Momentum { .. } => 2,
            Direction::Adam(_) => 3,
        }
    }

    #[inline(always)]
    fn pull(&self, gradient: f32, weight: f32) -> f32 {
        self.gradient_scale * gradient + self.weight_decay * weight
    }

    #[inline(always)]
    fn shift(&self, weight: &mut f32, direction: f32) {
        *weight = self.weight_scale * *weight - self.step_size * direction;
    }

    #[inline(always)]
    fn apply(self, gradient: &[f32], weight: &mut [f32], mean: &mut [f32], square: &mut [f32]) {
        let pairs = gradient.iter().zip(weight);
        match self.direction {
            Direction::Gradient => {
                for (&gradient, weight) in pairs {
                    self.shift(weight, self.pull(gradient, *weight));
                }
            }
            Direction::Momentum { decay, is_nesterov } => {
                for ((&gradient, weight), sum) in pairs.zip(mean) {
                    let g = self.pull(gradient, *weight);
                    *sum = flushed(decay * *sum + g, LEAST_MEAN);
                    self.shift(weight, if is_nesterov { g + decay * *sum } else { *sum });
                }
            }
            Direction::Adam(adam) => {
                let correction = 1.0 / adam.correction2_sqrt;
                for ((&gradient, weight), (mean, square)) in pairs.zip(mean.iter_mut().zip(square))
                {
                    let g = flushed(self.pull(gradient, *weight), LEAST_GRADIENT);
                    let m = flushed(*mean + adam.one_minus_beta1 * (g - *mean), LEAST_MEAN);
                    let v = flushed(
                        adam.beta2 * *square + adam.one_minus_beta2 * g * g,
                        LEAST_SQUARE,
                    );
                    self.shift(weight, m / (v.sqrt() * correction + adam.epsilon));
                    (*mean, *square) = (m, v);
                }
            }
        }
    }
}

impl Cpu {
    /// Updates a weight and its state, which are the descent's [`targets`](Descent::targets), in place.
    ///
    /// A mean below 1e-24 counts as zero, and in Adam so do a gradient below 1e-16 and a square
    /// below 1e-37.
    pub fn descend(&self, descent: &Descent, gradient: &[f32], targets: &mut [&mut [f32]]) {
        assert_eq!(targets.len(), descent.targets());
        let mut targets = targets.iter_mut().map(|data| {
            check::dense("the weight or its state", data, &[gradient.len()]);
            Shared::new(data)
        });
        let targets = [(); 3].map(|()| targets.next());
        self.pool.ranges(gradient.len(), 4, &|range| {
            // SAFETY: the ranges are disjoint.
            let targets = targets.map(|data| data.map(|data| unsafe { data.slice(range.clone()) }));
            let [weight, mean, square] = targets.map(Option::unwrap_or_default);
            vectorised!(self, descent.apply(&gradient[range], weight, mean, square));
        });
    }
}
