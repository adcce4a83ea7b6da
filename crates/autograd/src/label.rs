use std::sync::Mutex;

use plimsoll_tensor::Result;

use crate::lock;

/// A layer's or parameter's path in its model, for messages.
#[derive(Debug, Default)]
pub struct Label(Mutex<String>);

impl Label {
    /// The path, which is empty until a module that holds this one has been named.
    pub fn path(&self) -> String {
        lock(&self.0).clone()
    }

    /// Takes `path` if it says more than the present one: it starts further out in the model, or
    /// from a name where the present one starts from a position.
    pub fn offer(&self, path: &str) {
        let detail = |path: &str| {
            (
                path.split_terminator('.').count(),
                path.starts_with(char::is_alphabetic),
            )
        };
        let mut present = lock(&self.0);
        if detail(path) > detail(&present) {
            path.clone_into(&mut present);
        }
    }

    /// Runs a layer of this `kind`, and names it in any error.
    pub fn run<T>(&self, kind: &str, forward: impl FnOnce() -> Result<T>) -> Result<T> {
        forward().map_err(|error| match self.path().as_str() {
            "" => error.context(kind),
            path => error.context(format_args!("layer {path} ({kind})")),
        })
    }
}
