//! Why a step cannot be split.

use std::fmt;
use std::sync::Arc;

use crate::Error;
use crate::context::current_layer;

/// The first op that was not shown to give the whole batch's result.
#[derive(Clone, Debug, PartialEq)]
pub struct Coupling {
    pub(super) op: String,
    layer: Option<Arc<str>>,
    pub(super) reason: Reason,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reason {
    /// The op has no index along the samples.
    Mixes,
    Nonlinear,
    Undeclared,
    Differs,
    Read,
    /// The closure gave this error.
    Fails(String),
}

impl Coupling {
    pub(super) fn new(op: &str, reason: Reason) -> Self {
        Self {
            op: op.into(),
            layer: current_layer(),
            reason,
        }
    }

    /// For an op at which a micro-batch turned out to differ from the whole batch.
    pub fn mismatch(op: &str) -> Self {
        Self::new(op, Reason::Differs)
    }

    pub(super) fn of_failure(error: &Error) -> Self {
        let text = error.to_string();
        let line = text.lines().next().unwrap_or_default();
        Self::new("the closure", Reason::Fails(line.into()))
    }

    /// Whether a micro-batch took another course than the whole batch.
    pub fn is_mismatch(&self) -> bool {
        self.reason == Reason::Differs
    }

    /// Whether the closure gave an error, or panicked.
    pub fn is_failure(&self) -> bool {
        matches!(self.reason, Reason::Fails(_))
    }

    pub(super) fn error(&self) -> Error {
        Error::Input(self.to_string())
    }
}

impl fmt::Display for Coupling {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.op)?;
        if let Some(layer) = &self.layer {
            write!(out, " in layer {layer}")?;
        }
        out.write_str(" couples the samples")?;
        match &self.reason {
            Reason::Mixes => Ok(()),
            Reason::Nonlinear => out.write_str(" (it is not linear in a sum over them)"),
            Reason::Undeclared => out.write_str(" (it declares no axis for them)"),
            Reason::Differs => out.write_str(" (a micro-batch differs there from the whole batch)"),
            Reason::Read => out.write_str(" (a value on the host cannot be followed)"),
            Reason::Fails(error) => write!(out, " (it fails for another number of them: {error})"),
        }
    }
}
