//! What lasts from step to step, and the transaction through which a step changes it.

mod buffer;
mod parameter;
mod registry;
pub(crate) mod running;
mod stash;
mod transaction;

pub use buffer::{Buffer, Counter};
pub use parameter::{Parameter, ParameterCell};
pub use running::{Observation, RunningStatistics};
pub use stash::Stash;
pub use transaction::{PreparedTransaction, Transaction};
