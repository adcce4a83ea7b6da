//! The gradients of a loss for all parameters at once.

use plimsoll_autograd::{Backward, NodeId, Totals};

use super::grad::MADE_OUTSIDE;
use super::{Node, Origin, Tensor};
use crate::follow::unfollowed;
use crate::{Error, Order, Parameter, RawTensor, Result, no_grad};

/// The gradient of a loss for each parameter that it reaches.
#[derive(Debug, Default)]
pub struct Gradients(pub(super) Totals<Tensor>);

#[crate::locate_errors]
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
        self.of_node(parameter.cell().id())
    }

    /// The same for a tensor that [`requires_grad`](Tensor::requires_grad) gave a gradient.
    pub fn of(&self, tensor: &Tensor) -> Option<Tensor> {
        self.of_node(tensor.node()?.id)
    }

    fn of_node(&self, id: NodeId) -> Option<Tensor> {
        Some(self.0.get(&id)?.detach().with_origin(Origin::Gradient))
    }

    pub(super) fn flow_from(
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
