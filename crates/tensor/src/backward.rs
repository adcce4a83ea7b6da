use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::iter;
use std::sync::Arc;

use crate::follow::unfollowed;
use crate::graph::{Edge, Node, NodeId, Rule};
use crate::tensor::Origin;
use crate::{DType, Error, Order, Parameter, RawTensor, Result, Tensor, Usage, in_layer};

/// The gradient of a loss for each parameter that it reaches.
#[derive(Debug, Default)]
pub struct Gradients(BTreeMap<NodeId, RawTensor>);

impl Tensor {
    /// The gradients of this single number. It frees the graph as it goes, so it works once.
    pub fn backward(&self) -> Result<Gradients> {
        let mut gradients = Gradients::default();
        unfollowed(|| gradients.flow_from(self, 1.0, 0, |_| true))?;
        Ok(gradients)
    }
}

impl Gradients {
    /// The gradient for a parameter, unless the loss did not reach it. To train on what is computed
    /// from it, [detach](Tensor::detach) it: there are no second derivatives.
    pub fn get(&self, parameter: &Parameter) -> Option<Tensor> {
        let gradient = self.0.get(&parameter.id())?.clone();
        Some(Tensor::from_raw(gradient).with_origin(Origin::Gradient))
    }

    /// Adds `weight` times the gradient of `loss`, for these parameters only. Results that depend on
    /// none of them are neither run nor freed. The others must all date from [`since`](crate::graph_time).
    #[doc(hidden)]
    pub fn add_backward<'a>(
        &mut self,
        loss: &Tensor,
        weight: f32,
        since: u64,
        parameters: impl Iterator<Item = &'a Parameter>,
    ) -> Result<()> {
        let wanted: HashSet<_> = parameters.map(Parameter::id).collect();
        unfollowed(|| self.flow_from(loss, weight, since, |id| wanted.contains(&id)))
    }

    /// Adds what `other` has for these parameters.
    #[doc(hidden)]
    pub fn add_from<'a>(
        &mut self,
        other: &Self,
        mut parameters: impl Iterator<Item = &'a Parameter>,
    ) -> Result<()> {
        parameters.try_for_each(|parameter| match other.0.get(&parameter.id()) {
            Some(share) => add(&mut self.0, parameter.id(), share, share.dtype())
                .map(|total| total.book_as(Usage::Gradients)),
            None => Ok(()),
        })
    }

    /// Multiplies every gradient by `factor`. On an error some have been, and some not.
    #[doc(hidden)]
    pub fn scale(&mut self, factor: f32) -> Result<()> {
        self.0.values_mut().try_for_each(|gradient| {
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
        self.0.remove(&parameter.id())
    }

    /// Sets a parameter's gradient, which must lie as the parameter does.
    #[doc(hidden)]
    pub fn insert(&mut self, parameter: &Parameter, gradient: RawTensor) {
        self.0.insert(parameter.id(), gradient);
    }

    #[doc(hidden)]
    pub fn iter(&self) -> impl Iterator<Item = &RawTensor> {
        self.0.values()
    }

    fn flow_from(
        &mut self,
        loss: &Tensor,
        weight: f32,
        since: NodeId,
        is_wanted: impl Fn(NodeId) -> bool,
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
        let mut route = nodes_leading_to(root, is_wanted)?;
        if !route.contains_key(&root.id) {
            return Ok(());
        }
        if route.range(..since).any(|(_, node)| !node.is_parameter) {
            return Err(Error::Input(
                "the loss depends on a result made outside the trainer's closure, which a second micro-batch \
                 would find freed; compute it inside, or detach() it".into(),
            ));
        }
        let order = Order::row_major(loss.shape().len());
        let mut pending = BTreeMap::new();
        self.deliver(
            &mut pending,
            root,
            RawTensor::full(loss.device(), loss.shape(), &order, weight)?,
        )?;

        // Latest first: by then every use of a result has added its share.
        while let Some((id, gradient)) = pending.pop_last() {
            let node = route
                .remove(&id)
                .expect("gradients go only to nodes on the route");
            let mut edges = node.take_edges()?;
            edges.retain(|edge| route.contains_key(&edge.input.id));
            // The last edge gets the gradient itself, and the others get clones.
            let copies = iter::repeat_n(gradient, edges.len());
            let flow = |(gradient, Edge { input, rule })| {
                let share = match rule {
                    Rule::Share(rule) => rule(gradient),
                    Rule::Adding(rule) => rule(
                        gradient,
                        self.totals(&mut pending, &input).remove(&input.id),
                    ),
                };
                self.deliver(&mut pending, &input, share?)
            };
            in_layer(node.layer.clone(), || copies.zip(edges).try_for_each(flow)).map_err(
                |error| match &node.layer {
                    Some(layer) => error.context(format_args!("backward through layer {layer}")),
                    None => error.context("backward"),
                },
            )?;
        }
        Ok(())
    }

    fn totals<'a>(
        &'a mut self,
        pending: &'a mut BTreeMap<NodeId, RawTensor>,
        node: &Node,
    ) -> &'a mut BTreeMap<NodeId, RawTensor> {
        if node.is_parameter {
            &mut self.0
        } else {
            pending
        }
    }

    fn deliver(
        &mut self,
        pending: &mut BTreeMap<NodeId, RawTensor>,
        node: &Node,
        share: RawTensor,
    ) -> Result<()> {
        let total = add(self.totals(pending, node), node.id, &share, node.dtype)?;
        drop(share);
        if node.is_parameter {
            // It lies as the parameter does, so that the optimizer needs no copy.
            *total = total.kept_as(Usage::Gradients, &Order::standard(total.shape().len()))?;
        }
        Ok(())
    }
}

fn add<'a>(
    totals: &'a mut BTreeMap<NodeId, RawTensor>,
    id: NodeId,
    share: &RawTensor,
    dtype: DType,
) -> Result<&'a mut RawTensor> {
    match totals.entry(id) {
        Entry::Vacant(first) => Ok(first.insert(share.to_dtype(dtype)?)),
        Entry::Occupied(total) => {
            let total = total.into_mut();
            total.accumulate(share)?;
            Ok(total)
        }
    }
}

/// The nodes through which `root` depends on a wanted parameter.
fn nodes_leading_to(
    root: &Arc<Node>,
    is_wanted: impl Fn(NodeId) -> bool,
) -> Result<BTreeMap<NodeId, Arc<Node>>> {
    let mut reached = BTreeMap::new();
    let mut unvisited = vec![Arc::clone(root)];
    while let Some(node) = unvisited.pop() {
        if let Entry::Vacant(place) = reached.entry(node.id) {
            let inputs = node.inputs()?;
            place.insert((
                node,
                inputs.iter().map(|input| input.id).collect::<Vec<_>>(),
            ));
            unvisited.extend(inputs);
        }
    }
    let mut route = BTreeMap::new();
    for (id, (node, inputs)) in reached {
        if (node.is_parameter && is_wanted(id))
            || inputs.iter().any(|input| route.contains_key(input))
        {
            route.insert(id, node);
        }
    }
    Ok(route)
}
