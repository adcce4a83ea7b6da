//! Losses. Each is a mean over all elements, as PyTorch's are by default, and is computed in
//! `f32` whatever the type of its arguments.
//!
//! Where only some elements count, **multiply** their losses from [`each`] by the mask, and take the
//! mean with `Step::masked_mean`, which lets the batch be split. It only counts the mask:
//!
//! ```text
//! let losses = (loss::each::mse(&prediction, y)? * mask)?;
//! step.masked_mean(&losses, |(_, _, mask)| Ok(mask.clone()))?
//! ```
//!
//! [`CrossEntropy::each`] already gives zeros for what it ignores.

pub(crate) mod cross_entropy;
pub mod each;
mod weighted;

use plimsoll_tensor::{DType, Result, Tensor, locate_errors};

pub use cross_entropy::{CrossEntropy, cross_entropy};
pub use weighted::WeightedCrossEntropy;

/// The mean absolute difference.
#[locate_errors]
pub fn l1(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    each::l1(prediction, target)?.mean()
}

/// The mean squared difference.
#[locate_errors]
pub fn mse(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    each::mse(prediction, target)?.mean()
}

/// The mean squared difference from one number.
#[locate_errors]
pub fn mse_to(prediction: &Tensor, target: f64) -> Result<Tensor> {
    (prediction.to_dtype(DType::F32)? - target)?
        .square()?
        .mean()
}

/// The mean of [`each::huber`]. PyTorch's default for `delta` is 1.
#[locate_errors]
pub fn huber(prediction: &Tensor, target: &Tensor, delta: f64) -> Result<Tensor> {
    each::huber(prediction, target, delta)?.mean()
}

/// Binary cross-entropy between logits and probabilities of the same shape.
#[locate_errors]
pub fn bce_with_logits(logits: &Tensor, target: &Tensor) -> Result<Tensor> {
    each::bce_with_logits(logits, target)?.mean()
}

/// Binary cross-entropy between logits and one probability.
#[locate_errors]
pub fn bce_with_logits_to(logits: &Tensor, target: f64) -> Result<Tensor> {
    let [if_true, if_false] = each::binary_losses(logits)?;
    ((if_true * target)? + if_false * (1.0 - target))?.mean()
}

/// The mean of [`each::bce_with_logits_weighted`].
#[locate_errors]
pub fn bce_with_logits_weighted(
    logits: &Tensor,
    target: &Tensor,
    pos_weight: &Tensor,
) -> Result<Tensor> {
    each::bce_with_logits_weighted(logits, target, pos_weight)?.mean()
}

/// The mean of [`each::nll`].
#[doc(alias = "nll_loss")]
#[locate_errors]
pub fn nll(log_probabilities: &Tensor, classes: &Tensor) -> Result<Tensor> {
    each::nll(log_probabilities, classes)?.mean()
}

/// The divergence of each sample, which is the sum of [`each::kl_div`] over all axes but the first, and then
/// the mean of those. This is PyTorch's `"batchmean"`; its default is `each::kl_div(..)?.mean()`.
#[locate_errors]
pub fn kl_div(log_probabilities: &Tensor, target: &Tensor) -> Result<Tensor> {
    each::kl_div(log_probabilities, target)?.sum()? / *target.shape().first().unwrap_or(&1) as f64
}
