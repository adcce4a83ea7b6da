//! The gradients of a loss for all parameters at once.

use std::collections::HashSet;

use plimsoll_autograd::{Backward, NodeId, Totals};

use super::grad::MADE_OUTSIDE;
use super::{Node, Origin, Tensor};
use crate::follow::unfollowed;
use crate::{Error, Order, Parameter, RawTensor, Result, Transaction, Usage, no_grad};

/// The gradient of a loss for each parameter that it reaches.
#[derive(Debug, Default)]
pub struct Gradients(Totals<Tensor>);

impl Tensor {
    /// The gradients of this single number. It frees the graph as it goes, so it works once.
    pub fn backward(&self) -> Result<Gradients> {
        let mut gradients = Gradients::default();
        gradients.flow_from(self, 1.0, 0, &Node::is_leaf)?;
        Ok(gradients)
    }
}

impl Gradients {
    /// The gradient for a parameter, unless the loss did not reach it. It has no graph: to train on a
    /// gradient, take it with [`grad`](crate::grad).
    pub fn get(&self, parameter: &Parameter) -> Option<Tensor> {
        self.of_node(parameter.id())
    }

    /// The same for a tensor that [`requires_grad`](Tensor::requires_grad) gave a gradient.
    pub fn of(&self, tensor: &Tensor) -> Option<Tensor> {
        self.of_node(tensor.node()?.id)
    }

    fn of_node(&self, id: NodeId) -> Option<Tensor> {
        Some(self.0.get(&id)?.detach().with_origin(Origin::Gradient))
    }

    /// Adds `weight` times the gradient of `loss`, for these parameters only. Results that depend on
    /// none of them are neither run nor freed. The others must all be the running closure's.
    #[doc(hidden)]
    pub fn add_backward<'a>(
        &mut self,
        loss: &Tensor,
        weight: f32,
        since: u64,
        parameters: impl Iterator<Item = &'a Parameter>,
    ) -> Result<()> {
        let wanted: HashSet<_> = parameters.map(Parameter::id).collect();
        let _ = since;
        self.flow_from(loss, weight, Transaction::first_node(), &|node| {
            wanted.contains(&node.id)
        })
    }

    /// Adds what `other` has for these parameters.
    #[doc(hidden)]
    pub fn add_from<'a>(
        &mut self,
        other: &Self,
        mut parameters: impl Iterator<Item = &'a Parameter>,
    ) -> Result<()> {
        parameters.try_for_each(|parameter| {
            let id = parameter.id();
            if let Some(part) = other.0.get(&id) {
                let total = match self.remove(parameter) {
                    Some(total) => total.accumulate(part.raw.clone())?,
                    None => part.raw.clone(),
                };
                total.book_as(Usage::Gradients);
                self.insert(parameter, total);
            }
            Ok(())
        })
    }

    /// Multiplies every gradient by `factor`. On an error some have been, and some not.
    #[doc(hidden)]
    pub fn scale(&mut self, factor: f32) -> Result<()> {
        self.0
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
    #[doc(hidden)]
    pub fn remove(&mut self, parameter: &Parameter) -> Option<RawTensor> {
        self.0.remove(&parameter.id()).map(Tensor::into_raw)
    }

    /// Sets a parameter's gradient, which must lie as the parameter does.
    #[doc(hidden)]
    pub fn insert(&mut self, parameter: &Parameter, gradient: RawTensor) {
        self.0.insert(parameter.id(), Tensor::from_raw(gradient));
    }

    #[doc(hidden)]
    pub fn iter(&self) -> impl Iterator<Item = &RawTensor> {
        self.0.values().map(Tensor::raw)
    }

    fn flow_from(
        &mut self,
        loss: &Tensor,
        weight: f32,
        since: NodeId,
        is_wanted: &dyn Fn(&Node) -> bool,
    ) -> Result<()> {
        if loss.raw().layout().count() != 1 {
            return Err(Error::Shape(format!(
                "a loss must be one number, not {:?}; take its mean",
                loss.shape()
            )));
        }
        loss.check_needs_no_second_derivative()?;
        let Some(root) = loss.node() else {
            return Ok(());
        };
        let backward = Backward::new(root, 0, is_wanted)?;
        if backward.runs_before(since) {
            return Err(Error::Input(MADE_OUTSIDE.into()));
        }
        let order = Order::row_major(loss.shape().len());
        let seed =
            || RawTensor::full(loss.device(), loss.shape(), &order, weight).map(Tensor::from_raw);
        unfollowed(|| no_grad(|| backward.run(seed, &mut self.0, false)))
    }
}
