use std::fmt::Display;

/// A trace that cannot be read. The message names the file, the cause and, in a table, the line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadTrace(String);

impl BadTrace {
    pub(crate) fn new(name: impl Display, cause: impl Display) -> Self {
        Self(format!("{name}: {cause}"))
    }
}
