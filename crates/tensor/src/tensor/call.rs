//! The one way to give a result its gradient rules, which takes a declaration of the op's axes.

use std::fmt::Debug;

use crate::{Axes, Draw, Linear, RawTensor, Result};

use super::{Origin, Tensor};
use crate::context::is_recording;
use crate::follow::{AllReduce, Mark, Open, Signature, is_following};
use crate::graph::{Edge, Node};

/// One use of an op, from before it runs until it [gives](Self::gives) its result. It costs
/// nothing unless a batch is being split, and then lets the trainer [follow](crate::follow) the samples.
///
/// `settings` must show all that decides the result, apart from the inputs, their shapes and the
/// call's [numbers](Self::number).
pub(crate) struct Call {
    open: Option<Box<Open>>,
    origin: Origin,
}

impl Call {
    #[inline]
    pub(crate) fn of<'a>(
        op: &'static str,
        inputs: &[&Tensor],
        settings: &dyn Debug,
        signature: impl FnOnce() -> Signature<'a>,
    ) -> Self {
        Self {
            open: is_following()
                .then(|| Open::new(op, inputs, settings, &signature()))
                .flatten(),
            origin: inputs
                .iter()
                .map(|input| input.origin)
                .max()
                .unwrap_or(Origin::Data),
        }
    }

    /// For an op whose result is a number from the program.
    pub(crate) fn literal(self) -> Self {
        let origin = Origin::Literal;
        Self { origin, ..self }
    }

    /// For an op whose derivative is zero.
    pub(crate) fn flat(self) -> Self {
        let origin = self.origin.min(Origin::Data);
        Self { origin, ..self }
    }

    /// An op whose `axes` follow from its inputs' shapes.
    #[inline]
    pub(crate) fn new(
        op: &'static str,
        inputs: &[&Tensor],
        settings: &dyn Debug,
        axes: impl FnOnce(&[&[usize]]) -> Axes,
    ) -> Self {
        Self::of(op, inputs, settings, || {
            Signature::Axes(axes(&shapes_of(inputs)))
        })
    }

    pub(crate) fn elementwise(op: &'static str, inputs: &[&Tensor], settings: &dyn Debug) -> Self {
        Self::new(op, inputs, settings, Axes::elementwise)
    }

    /// An elementwise op that is linear.
    pub(crate) fn linear(op: &'static str, inputs: &[&Tensor], linear: Linear) -> Self {
        Self::new(op, inputs, &(), |shapes| {
            Axes::elementwise(shapes).linear(linear)
        })
    }

    /// A setting that may have been read off a shape, as in `sum / n`. A micro-batch gets the whole batch's.
    pub(crate) fn number(&self, number: f64) -> f64 {
        self.open
            .as_ref()
            .map_or(number, |open| open.number(number))
    }

    /// The random numbers that the result's elements have in the whole batch's result.
    pub(crate) fn locate(&self, draw: Draw, shape: &[usize]) -> Draw {
        self.open
            .as_ref()
            .map_or(draw, |open| open.locate(draw.key, shape))
    }

    /// Whether an earlier micro-batch has had this very result.
    pub(crate) fn is_repeat(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_repeat())
    }

    /// See [`Open::over_ranks`].
    pub(crate) fn over_ranks(&self) -> Option<(AllReduce, f64)> {
        self.open.as_ref()?.over_ranks()
    }

    /// Says that this use of the op cannot be split after all.
    pub(crate) fn couple(&self) {
        self.open.iter().for_each(|open| open.couple());
    }

    /// Ends a call that has no result.
    pub(crate) fn end(self) -> Result<()> {
        self.open.map_or(Ok(()), |open| open.check())
    }

    /// The result, with one [`rule`](Tensor::rule) for each input.
    #[inline]
    pub(crate) fn gives(
        self,
        raw: RawTensor,
        edges: impl IntoIterator<Item = Option<Edge>>,
    ) -> Result<Tensor> {
        let edges: Vec<_> = edges.into_iter().flatten().collect();
        let origin = match self.origin {
            Origin::Gradient if !(raw.dtype().is_float() && is_recording()) => Origin::Data,
            origin => origin,
        };
        self.stands_for(Tensor {
            origin,
            node: (!edges.is_empty() && raw.dtype().is_float())
                .then(|| Node::new(raw.dtype(), edges)),
            raw,
            mark: Mark::default(),
        })
    }

    /// The result of several ops that ran [unfollowed](crate::follow::unfollowed).
    #[inline]
    pub(crate) fn stands_for(self, result: Tensor) -> Result<Tensor> {
        match self.open {
            None => Ok(result),
            Some(open) => open.close(result),
        }
    }
}

pub(crate) fn shapes_of<'a>(tensors: &[&'a Tensor]) -> Vec<&'a [usize]> {
    tensors.iter().map(|tensor| tensor.shape()).collect()
}
