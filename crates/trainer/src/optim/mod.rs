//! Optimizers: their settings, their state, and the update.

mod algorithms;
mod averages;
mod bounds;
mod group;
mod id;
mod optimizer;
mod plain;
mod plateau;
mod rms_prop;
mod rule;
mod schedule;
mod settings;
mod slot;

pub use algorithms::{Adam, AdamW, Sgd};
pub use group::Group;
pub use id::OptimizerId;
pub use optimizer::Optimizer;
pub(crate) use optimizer::Prepared;
pub use plateau::Plateau;
pub(crate) use plateau::Progress;
pub use rms_prop::RmsProp;
pub use rule::{Update, UpdateRule};
pub use schedule::Schedule;
pub use settings::Settings;
pub(crate) use slot::Slot;

/// A trainer's optimizers, in the order that they were added.
pub(crate) type Optimizers = std::collections::BTreeMap<OptimizerId, Optimizer>;
