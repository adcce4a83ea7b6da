//! The losses that a discriminator gives.

use plimsoll::loss::{bce_with_logits_to, mse_to};
use plimsoll::{GradOptions, Layer, Result, Tensor, grad};

use crate::args::GanMode;
use crate::networks::Network;

impl GanMode {
    /// How far a discriminator is from calling these pictures real, or fake.
    pub fn verdict(self, critic: &Network, pictures: &Tensor, is_real: bool) -> Result<Tensor> {
        let (scores, label) = (critic.forward(pictures)?, f64::from(is_real));
        match self {
            Self::LeastSquares => mse_to(&scores, label),
            Self::Vanilla => bce_with_logits_to(&scores, label),
            Self::Wasserstein => scores.mean()? * (1.0 - 2.0 * label),
        }
    }
}

/// How far the discriminator's slope is from 1, at a random point between each real picture and its fake.
pub fn gradient_penalty(critic: &Network, real: &Tensor, fake: &Tensor) -> Result<Tensor> {
    let mix = Tensor::uniform(0.0, 1.0, &[real.shape()[0], 1, 1, 1], real.device())?;
    let between = ((real - fake)? * mix + fake)?.detach().requires_grad()?;
    let scores = critic.forward(&between)?.sum()?;
    let slopes = grad(&scores, &[&between], GradOptions::new().create_graph())?;
    mse_to(&slopes[0].norm_axes(&[1, 2, 3], 2.0)?, 1.0)
}
