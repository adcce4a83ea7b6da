//! Telling a loss that would teach nothing, or only part of what it says, from one that is meant so.

use crate::{Error, Result};

use super::Tensor;

/// What a tensor was computed from. A result has the greatest among its inputs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// Only numbers in the program.
    Literal,
    Data,
    /// A gradient, by ops through which a second derivative would flow.
    Gradient,
}

/// Fails for a term whose minimising would move nothing, unless it is a literal constant.
pub fn check_teaches(term: &Tensor, name: &str) -> Result<()> {
    term.check_needs_no_second_derivative()?;
    if term.node().is_some_and(|node| node.note.reaches_parameter) || term.origin == Origin::Literal
    {
        return Ok(());
    }
    Err(Error::Input(format!(
        "the term {name} reaches no parameter, so minimizing it would teach nothing; is it detached, frozen, \
             under no_grad or made of comparisons? To only report it, use log"
    )))
}

impl Tensor {
    pub(crate) fn check_needs_no_second_derivative(&self) -> Result<()> {
        if self.origin != Origin::Gradient {
            return Ok(());
        }
        Err(Error::Input(
            "the loss is computed from a gradient that has no graph; for a gradient penalty, take it with grad and \
             create_graph, and to treat it as a constant, detach() it".into(),
        ))
    }

    pub(crate) fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }
}
