//! Optimizers: their settings, their state, and the update.

mod algorithms;
mod averages;
mod group;
mod optimizer;
mod plateau;
mod rule;
mod schedule;
mod settings;
mod slot;

pub use algorithms::{Adam, AdamW, Sgd};
pub use group::Group;
pub use optimizer::Optimizer;
pub(crate) use optimizer::Prepared;
pub use plateau::Plateau;
pub(crate) use plateau::Progress;
pub use rule::{Update, UpdateRule};
pub use schedule::Schedule;
pub use settings::Settings;
pub(crate) use slot::Slot;
