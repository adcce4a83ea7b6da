use std::fmt::Display;

use plimsoll_tensor::{Counter, Parameter, Result, Stash, Transaction};

use super::Module;

/// A walk over a model, which gathers what it holds.
#[derive(Default)]
pub struct Walk {
    pub(super) path: String,
    #[doc(hidden)]
    pub parameters: Vec<(String, Parameter)>,
    #[doc(hidden)]
    pub buffers: Vec<(String, Parameter)>,
    /// The model, then each module in it, with its type's name.
    pub(crate) modules: Vec<(String, &'static str)>,
    /// Each label's place in this walk, and the path that it holds.
    pub(crate) labels: Vec<(String, String)>,
    #[doc(hidden)]
    pub counters: Vec<(String, Counter)>,
    #[doc(hidden)]
    pub stashes: Vec<(String, Stash)>,
    /// Whether the walk began at a tuple of modules.
    #[doc(hidden)]
    pub is_of_tuple: bool,
}

impl Walk {
    /// Visits a field under this name.
    pub fn child(&mut self, name: impl Display, module: &(impl Module + ?Sized)) {
        let inner = match self.path.as_str() {
            "" => name.to_string(),
            outer => format!("{outer}.{name}"),
        };
        let outer = std::mem::replace(&mut self.path, inner);
        self.modules
            .extend(module.kind().map(|kind| (self.path.clone(), kind)));
        module.visit(self);
        self.path = outer;
    }

    #[doc(hidden)]
    pub fn over(module: &(impl Module + ?Sized)) -> Self {
        let mut walk = Self::default();
        walk.modules
            .push((String::new(), module.kind().unwrap_or_default()));
        module.visit(&mut walk);
        walk
    }

    /// The parameters, then the cells of the buffers.
    #[doc(hidden)]
    pub fn cells(&self) -> impl Iterator<Item = &(String, Parameter)> {
        self.parameters.iter().chain(&self.buffers)
    }

    pub(super) fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        Transaction::forbid("freeze or unfreeze a module")?;
        for (_, parameter) in &self.parameters {
            parameter.set_frozen(is_frozen);
        }
        Ok(())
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
