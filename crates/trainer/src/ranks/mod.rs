//! Training on several processes. Each rank runs its share of a batch and recovers alone, unless a sum over
//! the samples holds them in lockstep. Then they sum their gradients, and commit together or not at all.
//!
//! Ranks wait for each other only in a rendezvous, to which a rank can bring a failure. So
//! an error from a function here that takes a `topic` is one that every rank has got.

mod agreement;
mod digest;
mod exchange;
mod pool;
mod process_group;
mod rendezvous;
mod status;
mod sum;
mod transport;
mod watch;
mod world;

use plimsoll_tensor::{Error, Rank, Result};

pub(crate) use agreement::{Proposal, agree_on_mode};
pub(crate) use exchange::Exchange;
pub(crate) use pool::pool_losses;
pub(crate) use process_group::ProcessGroup;
pub(crate) use rendezvous::agree;
pub use rendezvous::{add_up, is_so_anywhere};
pub(crate) use sum::{book_bucket, measure_bucket};
pub use world::{join, leave};

/// Returns once every [rank](Rank) has called it, as before reading a file that
/// rank 0 has written. It is an error if one has stopped instead.
pub fn wait_for_ranks() -> Result<()> {
    agree("wait_for_ranks", Ok(()))
}

/// Each rank would train a model of its own, and only the first one's would be saved.
pub(crate) fn forbid_plain_loop() -> Result<()> {
    match Rank::current().count {
        1 => Ok(()),
        count => Err(Error::Input(format!(
            "only a Trainer can train on {count} ranks; use one in place of Optimizer::step, or set \
             PLIMSOLL_RANKS=independent to run separate copies"
        ))),
    }
}
