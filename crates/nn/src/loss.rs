//! Losses. Each is a mean over all elements, as PyTorch's are by default, and is computed in
//! `f32` whatever the type of its arguments.

use plimsoll_autograd::Tensor;
use plimsoll_tensor::{DType, Error, Result};

/// The mean absolute difference.
pub fn l1(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    difference("l1", prediction, target)?.abs()?.mean()
}

/// The mean squared difference.
pub fn mse(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    difference("mse", prediction, target)?.square()?.mean()
}

/// The mean squared difference from one number.
pub fn mse_to(prediction: &Tensor, target: f64) -> Result<Tensor> {
    (prediction.to_dtype(DType::F32)? - target)?
        .square()?
        .mean()
}

/// Binary cross-entropy between logits and one probability.
pub fn bce_with_logits_to(logits: &Tensor, target: f64) -> Result<Tensor> {
    // Two positive terms, since the usual `softplus(x) - x * target` cancels for confident logits.
    let if_true = ((-logits)?.softplus()? * target)?;
    (if_true + logits.softplus()? * (1.0 - target))?.mean()
}

/// Broadcasting here is nearly always a mistake that trains on in silence, so it is refused.
fn difference(loss: &str, prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    if prediction.shape() != target.shape() {
        return Err(Error::Shape(format!(
            "{loss}: the prediction is {:?} but the target is {:?}",
            prediction.shape(),
            target.shape()
        )));
    }
    match prediction.dtype() {
        // One `f32` operand makes the result `f32`.
        DType::F32 => prediction - target,
        _ => prediction - target.to_dtype(DType::F32)?,
    }
}
