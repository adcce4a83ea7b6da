//! Tensors as the values of the graph.

use std::sync::Arc;

use plimsoll_autograd::{Backward, Totals, Value, next_id};

use super::{Call, Tensor};
use crate::context::{current_layer, in_layer, is_recording};
use crate::follow::{Mark, is_following};
use crate::layout::PerAxis;
use crate::{DType, Error, Linear, Order, RawTensor, Result, Usage, enable_grad};

pub(crate) type Node = plimsoll_autograd::Node<Tensor>;
pub(crate) type Flow<'a> = plimsoll_autograd::Flow<'a, Tensor>;

/// What the graph knows of a tensor.
pub struct Note {
    /// These two are those of its gradient too.
    pub(crate) shape: PerAxis,
    pub(crate) dtype: DType,
    pub(super) mark: Mark,
    pub(super) reaches_parameter: bool,
    is_parameter: bool,
    /// The path of the layer that made it.
    layer: Option<Arc<str>>,
}

impl Note {
    pub(super) fn of_result(raw: &RawTensor, mark: Mark, inputs: &[Option<Arc<Node>>]) -> Self {
        Self {
            shape: PerAxis::from_slice(raw.shape()),
            dtype: raw.dtype(),
            mark,
            reaches_parameter: inputs
                .iter()
                .flatten()
                .any(|input| input.note.reaches_parameter),
            is_parameter: false,
            layer: current_layer(),
        }
    }

    pub(crate) fn of_parameter(raw: &RawTensor) -> Self {
        Self {
            reaches_parameter: true,
            is_parameter: true,
            ..Self::of_result(raw, Mark::WEIGHT, &[])
        }
    }
}

/// Whether a running rule must keep to ordinary ops, since its results will be differentiated again
/// or followed. Otherwise it may launch fused kernels, and add in place.
pub(crate) fn is_composing() -> bool {
    is_recording() || is_following()
}

impl Value for Tensor {
    type Note = Note;
    type Error = Error;

    fn add(total: Option<Self>, part: Self, note: &Note) -> Result<Self> {
        let part = part.sum_to(&note.shape)?;
        let total = match total {
            None => part.into_dtype(note.dtype)?,
            Some(total) if is_composing() => (total + part)?.into_dtype(note.dtype)?,
            Some(total) => Self::from_raw(total.raw.accumulate(part.raw)?),
        };
        if !note.is_parameter || is_composing() {
            return Ok(total);
        }
        // It lies as the parameter does, so that the optimizer needs no copy.
        let order = Order::standard(note.shape.len());
        total
            .raw
            .kept_as(Usage::Gradients, &order)
            .map(Self::from_raw)
    }

    fn within(note: &Note, rule: impl FnOnce() -> Result<()>) -> Result<()> {
        in_layer(note.layer.clone(), rule).map_err(|error| match &note.layer {
            Some(layer) => error.context(format_args!("backward through layer {layer}")),
            None => error.context("backward"),
        })
    }
}

/// The rule of a fused op while [composing](is_composing): runs its `twin`, which computes the same
/// in simpler ops, and goes backward through that. `inputs` are the call's first.
pub(crate) fn through_twin(
    gradient: Tensor,
    to: &mut Flow<'_>,
    inputs: &[&Tensor],
    twin: &dyn Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    // Nodes of their own tell the inputs apart, even where one is made from another or is given twice.
    let earliest = next_id();
    let stand_in = |(place, &input): (usize, &&Tensor)| match to.wants(place) {
        true => Call::linear("an op's input", &[input], Linear::Jointly)
            .gives_one(input.raw.clone(), |g, _| Ok(g)),
        false => Ok(input.clone()),
    };
    let inputs = enable_grad(|| {
        inputs
            .iter()
            .enumerate()
            .map(stand_in)
            .collect::<Result<Vec<_>>>()
    })?;
    let ids = Vec::from_iter(inputs.iter().map(|input| input.node().map(|node| node.id)));
    let mut found = Totals::new();
    if let Some(root) = enable_grad(|| twin(&inputs))?.node {
        let is_wanted = |node: &Node| node.id >= earliest && ids.contains(&Some(node.id));
        Backward::new(&root, earliest, &is_wanted)?.run(
            || Ok(gradient),
            &mut found,
            is_recording(),
        )?;
    }
    for (place, id) in ids.into_iter().enumerate() {
        if let Some(gradient) = id.and_then(|id| found.remove(&id)) {
            to.give(place, |_| Ok(gradient))?;
        }
    }
    Ok(())
}
