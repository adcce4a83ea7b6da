//! A loss for each element, to multiply by weights or a mask. PyTorch calls this `reduction="none"`.

use plimsoll_tensor::{DType, Error, Result, Tensor, ops};

/// The absolute differences.
pub fn l1(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    difference("l1", prediction, target)?.abs()
}

/// The squared differences.
pub fn mse(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    difference("mse", prediction, target)?.square()
}

/// Half the squared difference where that is within `delta`, and a straight line beyond.
pub fn huber(prediction: &Tensor, target: &Tensor, delta: f64) -> Result<Tensor> {
    if delta.is_nan() || delta <= 0.0 {
        return Err(Error::Input(format!(
            "huber: delta must be positive, not {delta}"
        )));
    }
    ops::huber(difference("huber", prediction, target)?, delta)
}

/// Binary cross-entropy between logits and probabilities.
pub fn bce_with_logits(logits: &Tensor, target: &Tensor) -> Result<Tensor> {
    check_shapes("bce_with_logits", logits, target)?;
    let ([if_true, if_false], target) = (binary_losses(logits)?, target.to_dtype(DType::F32)?);
    (if_true * &target)? + if_false * (1.0 - &target)
}

/// The losses if the target is 1, and if it is 0. The usual `softplus(x) - x * target` would cancel
/// for confident logits.
pub(super) fn binary_losses(logits: &Tensor) -> Result<[Tensor; 2]> {
    Ok([(-logits)?.softplus()?, logits.softplus()?])
}

fn difference(loss: &str, prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    check_shapes(loss, prediction, target)?;
    match prediction.dtype() {
        // One `f32` operand makes the result `f32`.
        DType::F32 => prediction - target,
        _ => prediction - target.to_dtype(DType::F32)?,
    }
}

/// Broadcasting here is nearly always a mistake that trains on in silence, so it is refused.
fn check_shapes(loss: &str, prediction: &Tensor, target: &Tensor) -> Result<()> {
    if prediction.shape() == target.shape() {
        return Ok(());
    }
    Err(Error::Shape(format!(
        "{loss}: the prediction is {:?} but the target is {:?}",
        prediction.shape(),
        target.shape()
    )))
}
