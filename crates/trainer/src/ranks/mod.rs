//! Training on several processes. Each rank runs its share of a batch and recovers alone, unless a sum over
//! the samples holds them in lockstep. Then they sum their gradients, and commit together or not at all.
//!
//! Ranks wait for each other only in a meeting, to which a rank can bring a failure. So
//! an error from a function here that takes a `topic` is one that every rank has got.

mod exchange;
mod meeting;
mod pool;
mod standing;
mod sum;
mod team;
mod transport;
mod watch;
mod world;

use plimsoll_tensor::{Error, Rank, Result};

use crate::policy::{Mode, Policy};

pub(crate) use exchange::Exchange;
pub(crate) use meeting::{agree, is_so_anywhere};
pub(crate) use pool::pool_losses;
pub(crate) use sum::{book_bucket, measure_bucket};
pub(crate) use team::Team;
pub(crate) use world::{join, leave};

/// Returns once every [rank](Rank) has called it, as before reading a file that
/// rank 0 has written. It is an error if one has stopped instead.
pub fn wait_for_ranks() -> Result<()> {
    agree("wait_for_ranks", Ok(()))
}

/// Puts every rank in lockstep if one needs it, unless another is to split its share inexactly.
pub(crate) fn agree_on_lockstep(topic: &str, own: Result<Mode>, policy: Policy) -> Result<Mode> {
    let needs = |mode: &Mode| {
        [
            mode.is_lockstep(),
            mode.is_inexact(),
            policy.is_exact == Some(true),
        ]
    };
    let (own, all) = match own {
        Ok(own) => (own.clone(), meeting::compare(topic, Ok(needs(&own)))?),
        Err(error) => return agree(topic, Err(error)),
    };
    match (
        [0, 1, 2].map(|place| all.iter().any(|needs| needs[place])),
        own,
    ) {
        ([true, false, _], own) => Ok(Mode::Lockstep(own.coupling().cloned())),
        ([true, true, true], _) => Err(Error::Input(format!(
            "{topic}: the samples are coupled, and --exact on one rank forbids the split that another's flags ask for"
        ))),
        (_, Mode::Lockstep(Some(coupling))) => Ok(Mode::Estimated(coupling)),
        (_, own) => Ok(own),
    }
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
