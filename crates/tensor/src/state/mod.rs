//! What lasts from step to step, and the transaction through which a step changes it.

mod buffer;
mod census;
mod parameter;
pub(crate) mod running;
mod sighting;
mod stash;
mod transaction;

pub use buffer::{Buffer, Counter};
pub use parameter::Parameter;
pub use running::RunningStatistics;
pub use sighting::Sighting;
pub use stash::Stash;
pub use transaction::{PreparedTransaction, Transaction};
