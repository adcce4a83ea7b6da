//! The one way to give a result its gradient rule, which takes a declaration of the op's axes.

use std::fmt::Debug;

use plimsoll_autograd::{Inputs, Rule};

use super::{Flow, Node, Note, Origin, Tensor};
use crate::context::is_recording;
use crate::follow::{AllReduce, Mark, Open, Signature, is_following};
use crate::{Axes, Draw, Linear, RawTensor, Result};

/// One use of an op, from before it runs until it [gives](Self::gives) its result. It costs
/// nothing unless a batch is being split, and then lets the trainer [follow](crate::follow) the samples.
///
/// `settings` must show all that decides the result, apart from the inputs, their shapes and the
/// call's [numbers](Self::number).
pub(crate) struct Call {
    open: Option<Box<Open>>,
    origin: Origin,
    /// Empty unless some input needs a gradient.
    nodes: Inputs<Tensor>,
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
            nodes: match inputs.iter().any(|input| input.node.is_some()) && is_recording() {
                true => inputs.iter().map(|input| input.node.clone()).collect(),
                false => Inputs::new(),
            },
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

    /// Whether the input at this place needs a gradient.
    pub(crate) fn needs(&self, place: usize) -> bool {
        self.nodes.get(place).is_some_and(Option::is_some)
    }

    /// The result, and the rule that gives each input its gradient, by its place in this call. What
    /// the rule captures is what the op saves. It is dropped at once if no input needs a gradient.
    ///
    /// A gradient may have any floating-point type, and the shape that its input was broadcast to.
    #[inline]
    pub(crate) fn gives(
        self,
        raw: RawTensor,
        rule: impl FnOnce(Tensor, &mut Flow<'_>) -> Result<()> + Clone + Send + 'static,
    ) -> Result<Tensor> {
        let is_recorded = !self.nodes.is_empty() && raw.dtype().is_float();
        self.close(raw, is_recorded.then(|| Box::new(rule) as _))
    }

    /// As [`gives`](Self::gives), where only the first input has a gradient. The rule gets that input's shape too.
    #[inline]
    pub(crate) fn gives_one(
        self,
        raw: RawTensor,
        rule: impl FnOnce(Tensor, &[usize]) -> Result<Tensor> + Clone + Send + 'static,
    ) -> Result<Tensor> {
        self.gives(raw, |g, to| to.give(0, |input| rule(g, &input.shape)))
    }

    /// A result that has no gradient.
    pub(crate) fn gives_constant(self, raw: RawTensor) -> Result<Tensor> {
        self.close(raw, None)
    }

    fn close(mut self, raw: RawTensor, rule: Option<Box<dyn Rule<Tensor>>>) -> Result<Tensor> {
        let origin = match self.origin {
            Origin::Gradient if !(raw.dtype().is_float() && is_recording()) => Origin::Data,
            origin => origin,
        };
        let node = rule.map(|rule| {
            let mark = self
                .open
                .as_ref()
                .map_or_else(Mark::default, |open| open.mark());
            let inputs = std::mem::take(&mut self.nodes);
            Node::result(Note::of_result(&raw, mark, &inputs), inputs, rule)
        });
        let mark = Mark::default();
        self.stands_for(Tensor {
            raw,
            node,
            mark,
            origin,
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
