//! Turning a micro-batch's sum over its samples into the whole batch's, or an estimate of that.

use super::role::Role;
use super::{AllReduce, Sums, is_following, unfollowed};
use crate::tensor::Call;
use crate::{DType, RawTensor, Result, Tensor};

/// `ratio` is the whole batch over the micro-batch. Whole numbers wait until they become floats.
pub(super) fn complete(
    op: &'static str,
    sum: Tensor,
    sums: &Sums,
    ratio: f64,
) -> Result<(Tensor, Role)> {
    let (total, role) = match sums {
        Sums::OverRanks(all_reduce) => (summed(op, sum.raw(), all_reduce, 1.0)?, Role::Shared),
        _ if !sum.dtype().is_float() => return Ok((sum, Role::Sum)),
        Sums::Linear => (sum.raw().affine(ratio as f32, 0.0)?, Role::Mean),
        Sums::Estimated => (sum.raw().affine(ratio as f32, 0.0)?, Role::Shared),
    };
    let sums = sums.clone();
    let total = Call::elementwise(op, &[&sum], &()).gives(total, move |g, to| match sums {
        // This is the whole batch's backward pass, which has no such step.
        _ if is_following() => unfollowed(|| to.give(0, |_| Ok(g))),
        // Each rank has only its part of a shared tensor's gradient.
        Sums::OverRanks(all_reduce) => to.give(0, |_| {
            summed(op, g.raw(), &all_reduce, 1.0).map(Tensor::from_raw)
        }),
        _ => to.give(0, |_| g * ratio),
    });
    Ok((total?, role))
}

/// `scale` times the sum over the ranks. It comes from the host, so eviction never computes it again.
pub(crate) fn summed(
    op: &str,
    part: &RawTensor,
    all_reduce: &AllReduce,
    scale: f64,
) -> Result<RawTensor> {
    let mut numbers = match part.dtype() {
        DType::I64 => Vec::from_iter(part.to_vec::<i64>()?.into_iter().map(|x| x as f64)),
        _ => Vec::from_iter(part.to_vec::<f32>()?.into_iter().map(f64::from)),
    };
    all_reduce(op, &mut numbers)?;
    let (device, shape, totals) = (
        part.device(),
        part.shape(),
        numbers.iter().map(|x| x * scale),
    );
    match part.dtype() {
        DType::I64 => {
            RawTensor::from_slice(device, shape, &Vec::from_iter(totals.map(|x| x as i64)))
        }
        dtype => RawTensor::from_slice(device, shape, &Vec::from_iter(totals.map(|x| x as f32)))?
            .to_dtype(dtype),
    }
}
