use std::sync::{Arc, Mutex};

use plimsoll_tensor::{Result, in_layer, lock};

/// A layer's or parameter's path in its model, for messages.
#[derive(Debug, Default)]
pub struct Label(Mutex<Option<Arc<str>>>);

impl Label {
    /// The path, which is empty until a module that holds this one has been named.
    pub fn path(&self) -> String {
        lock(&self.0).as_deref().unwrap_or_default().into()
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
        if detail(path) > detail(present.as_deref().unwrap_or_default()) {
            *present = Some(path.into());
        }
    }

    /// Runs a layer of this `kind`, and names it in any error and in reports of memory.
    pub fn run<T>(&self, kind: &str, forward: impl FnOnce() -> Result<T>) -> Result<T> {
        let path = lock(&self.0).clone();
        in_layer(path.clone(), forward).map_err(|error| match path {
            None => error.context(kind),
            Some(path) => error.context(format_args!("layer {path} ({kind})")),
        })
    }
}
