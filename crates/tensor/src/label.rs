use std::any::Any;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use crate::context::{in_layer, peek, scoped};
use crate::{Result, Tensor, lock};

/// The shape of each layer's last output, by its path.
pub(crate) type Outputs = HashMap<String, Vec<usize>>;

/// Runs `body`, and gives what its layers made.
pub fn watch_layers(body: impl FnOnce() -> Result<()>) -> Result<Outputs> {
    let outputs = Rc::default();
    scoped(|it| &it.watched, Some(Rc::clone(&outputs)), body)?;
    Ok(outputs.take())
}

/// A layer's path in its model, for errors, summaries and reports of memory. To have a layer of
/// your own named there, give it a field `Label::default()`, and wrap its forward pass in
/// [`run`](Self::run).
#[derive(Debug, Default)]
pub struct Label(Mutex<Option<Arc<str>>>);

impl Label {
    /// The path, which is empty until a module that holds this one has been named.
    pub fn path(&self) -> String {
        lock(&self.0).as_deref().unwrap_or_default().into()
    }

    /// Takes `path` if it says more than the present one: it starts further out in the model, or
    /// from a name where the present one starts from a position.
    #[doc(hidden)]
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
    pub fn run<T: 'static>(&self, kind: &str, forward: impl FnOnce() -> Result<T>) -> Result<T> {
        let path = lock(&self.0).clone();
        let note = |output: &T| note_output(path.as_deref(), output);
        in_layer(path.clone(), forward)
            .inspect(note)
            .map_err(|error| match path {
                // The path of a layer within this one says it all.
                _ if error.to_string().starts_with("layer ") => error,
                None => error.context(kind),
                Some(path) => error.context(format_args!("layer {path} ({kind})")),
            })
    }
}

fn note_output(path: Option<&str>, output: &dyn Any) {
    if let Some((outputs, output)) = peek(|it| &it.watched).zip(output.downcast_ref::<Tensor>()) {
        outputs
            .borrow_mut()
            .insert(path.unwrap_or_default().into(), output.shape().into());
    }
}
