//! Gradients as a trainer adds them up over micro-batches.

use std::collections::HashSet;

use super::{Gradients, Tensor};
use crate::{Parameter, RawTensor, Result, Transaction, Usage};

/// Adds `weight` times the gradient of `loss`, for these parameters only. Results that depend on
/// none of them are neither run nor freed. The others must all be the running closure's.
pub fn add_backward<'a>(
    sums: &mut Gradients,
    loss: &Tensor,
    weight: f32,
    parameters: impl Iterator<Item = &'a Parameter>,
) -> Result<()> {
    let wanted: HashSet<_> = parameters.map(|it| it.cell().id()).collect();
    sums.flow_from(loss, weight, Transaction::first_node(), &|node| {
        wanted.contains(&node.id)
    })
}

/// Adds what `other` has for these parameters.
pub fn add_from<'a>(
    sums: &mut Gradients,
    other: &Gradients,
    mut parameters: impl Iterator<Item = &'a Parameter>,
) -> Result<()> {
    parameters.try_for_each(|parameter| {
        let id = parameter.cell().id();
        if let Some(part) = other.0.get(&id) {
            let total = match remove(sums, parameter) {
                Some(total) => total.accumulate(part.raw.clone())?,
                None => part.raw.clone(),
            };
            total.book_as(Usage::Gradients);
            insert(sums, parameter, total);
        }
        Ok(())
    })
}

/// Multiplies every gradient by `factor`. On an error some have been, and some not.
pub fn scale(sums: &mut Gradients, factor: f32) -> Result<()> {
    sums.0
        .values_mut()
        .try_for_each(|Tensor { raw: gradient, .. }| {
            let order = gradient.layout().order();
            *gradient = gradient
                .affine(factor, 0.0)?
                .kept_as(Usage::Gradients, &order)?;
            Ok(())
        })
}

/// Takes out a parameter's gradient.
pub fn remove(sums: &mut Gradients, parameter: &Parameter) -> Option<RawTensor> {
    sums.0.remove(&parameter.cell().id()).map(Tensor::into_raw)
}

/// Sets a parameter's gradient, which must lie as the parameter does.
pub fn insert(sums: &mut Gradients, parameter: &Parameter, gradient: RawTensor) {
    sums.0
        .insert(parameter.cell().id(), Tensor::from_raw(gradient));
}

/// Every gradient.
pub fn iter(sums: &Gradients) -> impl Iterator<Item = &RawTensor> {
    sums.0.values().map(Tensor::raw)
}
