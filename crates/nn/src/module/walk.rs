use std::fmt::Display;

use plimsoll_tensor::{Counter, DType, Parameter, Result, Stash, Transaction};

use super::Module;
use crate::layers::Adaptable;

const FREEZING: &str = "freeze or unfreeze a module";

/// A walk over a model, which gathers what it holds.
#[derive(Default)]
pub struct Walk {
    pub(super) path: String,
    pub(super) found: Inventory,
}

/// What a model holds, each under its path.
#[derive(Default)]
pub struct Inventory {
    /// In the order of the walk.
    pub parameters: Vec<(String, Parameter)>,
    /// The buffers' cells.
    pub buffers: Vec<(String, Parameter)>,
    /// Such as batch norm's count of batches.
    pub counters: Vec<(String, Counter)>,
    /// Such as an image pool's.
    pub stashes: Vec<(String, Stash)>,
    /// Whether the model is a tuple of modules.
    pub is_of_tuple: bool,
    /// The `Linear` layers.
    pub(crate) linears: Vec<(String, Adaptable)>,
    /// The model, then each module in it, with its type's name.
    pub(crate) modules: Vec<(String, &'static str)>,
    /// Each label's place in the walk, and the path that it holds.
    pub(crate) labels: Vec<(String, String)>,
}

impl Walk {
    /// Visits a field under this name.
    pub fn child(&mut self, name: impl Display, module: &(impl Module + ?Sized)) {
        let outer = self.enter(&name, module.kind());
        module.visit(self);
        self.path = outer;
    }

    pub(crate) fn linear(&mut self, layer: Adaptable) {
        self.found.linears.push((self.path.clone(), layer));
    }

    /// Returns the path that it has left.
    fn enter(&mut self, name: &dyn Display, kind: Option<&'static str>) -> String {
        let inner = match self.path.as_str() {
            "" => name.to_string(),
            outer => format!("{outer}.{name}"),
        };
        (self.found.modules).extend(kind.map(|kind| (inner.clone(), kind)));
        std::mem::replace(&mut self.path, inner)
    }

    pub(super) fn numbered<'a, M: Module + 'a>(
        &mut self,
        modules: impl IntoIterator<Item = &'a M>,
    ) {
        modules
            .into_iter()
            .enumerate()
            .for_each(|(position, module)| self.child(position, module));
    }
}

impl Inventory {
    /// Walks over the model.
    pub fn of(module: &(impl Module + ?Sized)) -> Self {
        let mut walk = Walk::default();
        (walk.found.modules).push((String::new(), module.kind().unwrap_or_default()));
        module.visit(&mut walk);
        walk.found
    }

    /// The parameters, then the cells of the buffers.
    pub fn cells(&self) -> impl Iterator<Item = &(String, Parameter)> {
        self.parameters.iter().chain(&self.buffers)
    }

    pub(crate) fn freeze(&self) -> Result<()> {
        Transaction::forbid(FREEZING)?;
        (self.parameters.iter()).for_each(|(_, parameter)| parameter.cell().set_frozen(true));
        Ok(())
    }

    pub(super) fn hold_as(&self, dtype: DType) -> Result<()> {
        Transaction::forbid(FREEZING)?;
        let cells = self
            .parameters
            .iter()
            .map(|(_, parameter)| parameter.cell());
        (cells.filter(|cell| cell.value().dtype() != dtype))
            .try_for_each(|cell| cell.hold(&cell.value().to_dtype(dtype)?))
    }
}
