use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use plimsoll_nn::Module;
use plimsoll_tensor::{Parameter, Result};

use super::bounds::{ANY_SIZE, check_within};

type Test = dyn Fn(&str, &Parameter) -> bool + Send + Sync;

/// Some of an optimizer's parameters, with a rate or a weight decay of their own. A group that
/// holds none of them is an error.
#[derive(Clone)]
pub struct Group {
    pub(super) holds: Arc<Test>,
    pub(super) rate_factor: Option<f64>,
    pub(super) weight_decay: Option<f64>,
}

impl Group {
    /// The parameters of a module, or of a tuple of modules.
    pub fn of(module: impl Module) -> Self {
        let parameters = module.parameters();
        let ids: HashSet<_> = parameters
            .iter()
            .map(|(_, parameter)| parameter.cell().id())
            .collect();
        Self::matching(move |_, parameter| ids.contains(&parameter.cell().id()))
    }

    /// The parameters that pass a test, which gets each with its path in the optimizer's module.
    pub fn matching(test: impl Fn(&str, &Parameter) -> bool + Send + Sync + 'static) -> Self {
        Self {
            holds: Arc::new(test),
            rate_factor: None,
            weight_decay: None,
        }
    }

    /// Multiplies the optimizer's learning rate, so that the group follows its schedule.
    #[must_use]
    pub fn rate_factor(self, factor: f64) -> Self {
        Self {
            rate_factor: Some(factor),
            ..self
        }
    }

    /// Takes the place of the optimizer's weight decay.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self {
            weight_decay: Some(weight_decay),
            ..self
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        check_within(
            "group's rate factor",
            self.rate_factor.unwrap_or(1.0),
            ANY_SIZE,
        )?;
        check_within(
            "group's weight decay",
            self.weight_decay.unwrap_or(0.0),
            ANY_SIZE,
        )
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Group")
            .field("rate_factor", &self.rate_factor)
            .field("weight_decay", &self.weight_decay)
            .finish_non_exhaustive()
    }
}
