//! A loss for each element, to multiply by weights or a mask. PyTorch calls this `reduction="none"`.

use plimsoll_tensor::{DType, Error, Result, Tensor, locate_errors, ops};

use super::cross_entropy::is_ambiguous;
use crate::math;

/// The absolute differences.
#[locate_errors]
pub fn l1(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    difference("l1", prediction, target)?.abs()
}

/// The squared differences.
#[locate_errors]
pub fn mse(prediction: &Tensor, target: &Tensor) -> Result<Tensor> {
    difference("mse", prediction, target)?.square()
}

/// Half the squared difference where that is within `delta`, and a straight line beyond.
#[locate_errors]
pub fn huber(prediction: &Tensor, target: &Tensor, delta: f64) -> Result<Tensor> {
    if delta.is_nan() || delta <= 0.0 {
        return Err(Error::Input(format!(
            "huber: delta must be positive, not {delta}"
        )));
    }
    ops::huber(difference("huber", prediction, target)?, delta)
}

/// Binary cross-entropy between logits and probabilities.
#[locate_errors]
pub fn bce_with_logits(logits: &Tensor, target: &Tensor) -> Result<Tensor> {
    check_shapes("bce_with_logits", logits, target)?;
    let ([if_true, if_false], target) = (binary_losses(logits)?, target.to_dtype(DType::F32)?);
    (if_true * &target)? + if_false * (1.0 - &target)
}

/// The same, with the losses of true targets times `pos_weight`, which broadcasts: `[classes]` suits `[samples, classes]`.
#[locate_errors]
pub fn bce_with_logits_weighted(
    logits: &Tensor,
    target: &Tensor,
    pos_weight: &Tensor,
) -> Result<Tensor> {
    check_shapes("bce_with_logits", logits, target)?;
    let ([if_true, if_false], target) = (binary_losses(logits)?, target.to_dtype(DType::F32)?);
    math!(if_true * target * pos_weight.broadcast_to(logits.shape()) + if_false * (1.0 - target))
}

/// The negative log-likelihood of each of the `I64` `classes`, which run along the **last** axis.
#[locate_errors]
pub fn nll(log_probabilities: &Tensor, classes: &Tensor) -> Result<Tensor> {
    let shape = log_probabilities.shape();
    if shape.split_last().map(|(_, rest)| rest) != Some(classes.shape())
        || is_ambiguous(log_probabilities, classes.shape())
    {
        return Err(Error::Shape(format!(
            "nll: the classes of {shape:?} for targets {:?} must run along the last axis, and be told from axis 1; use permute and flatten",
            classes.shape()
        )));
    }
    let picked = log_probabilities.gather(-1, &classes.unsqueeze(-1)?)?;
    math!(-picked.reshape(classes.shape()).to_dtype(DType::F32))
}

/// The terms of the Kullback-Leibler divergence, `target × (log(target) - log_probabilities)`. They are 0 where the target is.
#[locate_errors]
pub fn kl_div(log_probabilities: &Tensor, target: &Tensor) -> Result<Tensor> {
    check_shapes("kl_div", log_probabilities, target)?;
    let (is_zero, target) = (target.eq(0.0)?, target.to_dtype(DType::F32)?);
    math!(
        target
            * (target.masked_fill(&is_zero, 1.0).log()
                - log_probabilities.masked_fill(&is_zero, 0.0))
    )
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
