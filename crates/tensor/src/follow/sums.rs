//! Turning a micro-batch's sum over its samples into the whole batch's, or an estimate of that.

use super::role::Role;
use super::{AllReduce, Sums};
use crate::tensor::Call;
use crate::{DType, RawTensor, Result, Tensor};

/// `ratio` is the whole batch over the micro-batch. Whole numbers wait until they become floats.
pub(super) fn complete(
    op: &'static str,
    sum: Tensor,
    sums: &Sums,
    ratio: f64,
) -> Result<(Tensor, Role)> {
    Ok(match sums {
        Sums::OverRanks(all_reduce) => (over_ranks(op, &sum, all_reduce)?, Role::Shared),
        _ if !sum.dtype().is_float() => (sum, Role::Sum),
        Sums::Linear => ((sum * ratio)?, Role::Mean),
        Sums::Estimated => ((sum * ratio)?, Role::Shared),
    })
}

/// Each rank has only its part of a shared tensor's gradient, so the rule sums over the ranks too.
fn over_ranks(op: &'static str, sum: &Tensor, all_reduce: &AllReduce) -> Result<Tensor> {
    let (total, all_reduce) = (summed(op, sum.raw(), all_reduce, 1.0)?, all_reduce.clone());
    let rule = sum.rule(move |g| summed(op, g, &all_reduce, 1.0));
    Call::elementwise(op, &[sum], &()).gives(total, [rule])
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
