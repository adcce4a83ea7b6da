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

mod cross_entropy;
pub mod each;

use plimsoll_tensor::{DType, Result, Tensor};

pub use cross_entropy::{CrossEntropy, cross_entropy};

/// The mean absolute difference.
pub fn l1(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    each::l1(prediction, target)?.mean()
}

/// The mean squared difference.
pub fn mse(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    each::mse(prediction, target)?.mean()
}

/// The mean squared difference from one number.
pub fn mse_to(prediction: &Tensor, target: f64) -> Result<Tensor> {
    (prediction.to_dtype(DType::F32)? - target)?
        .square()?
        .mean()
}

/// The mean of [`each::huber`]. PyTorch's default for `delta` is 1.
pub fn huber(prediction: &Tensor, target: &Tensor, delta: f64) -> Result<Tensor> {
    each::huber(prediction, target, delta)?.mean()
}

/// Binary cross-entropy between logits and probabilities of the same shape.
pub fn bce_with_logits(logits: &Tensor, target: &Tensor) -> Result<Tensor> {
    each::bce_with_logits(logits, target)?.mean()
}

/// Binary cross-entropy between logits and one probability.
pub fn bce_with_logits_to(logits: &Tensor, target: f64) -> Result<Tensor> {
    let [if_true, if_false] = each::binary_losses(logits)?;
    ((if_true * target)? + if_false * (1.0 - target))?.mean()
}
