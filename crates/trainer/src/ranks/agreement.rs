//! How the ranks will run a step, from what each has found in its rehearsal.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use plimsoll_tensor::follow::{Coupling, Outline};
use plimsoll_tensor::{Error, Rank, Result};
use serde::{Deserialize, Serialize};

use super::Exchange;
use super::rendezvous::{agree, compare};
use crate::policy::{Mode, Policy, across_ranks};
use crate::split::Portion;

/// What one rank would do.
pub(crate) struct Proposal {
    pub(crate) mode: Mode,
    /// Of a rank that has had to make up the others' samples. That holds only if all come to the same.
    pub(crate) outline: Option<Outline>,
}

#[derive(Serialize, Deserialize)]
struct Word {
    needs_lockstep: bool,
    is_inexact: bool,
    allows_inexact: bool,
    forbids_inexact: bool,
    digest: Option<u64>,
}

/// Puts every rank in lockstep if one needs it, unless another is to split its share inexactly.
pub(crate) fn agree_on_mode(
    topic: &str,
    own: Result<Proposal>,
    policy: Policy,
    portion: Portion,
) -> Result<(Mode, Arc<Exchange>)> {
    let Proposal { mode, outline } = match own {
        Ok(own) => own,
        Err(error) => return agree(topic, Err(error)),
    };
    let digest = |outline: &Outline| {
        let mut hasher = DefaultHasher::new();
        outline.hash(&mut hasher);
        hasher.finish()
    };
    let word = Word {
        needs_lockstep: mode.is_lockstep(),
        is_inexact: mode.is_inexact(),
        allows_inexact: policy.allows_inexact(portion),
        forbids_inexact: policy.is_exact == Some(true),
        digest: outline.as_ref().map(digest),
    };
    let words = compare(topic, Ok(word))?;
    let any = |says: fn(&Word) -> bool| words.iter().any(says);
    let allows_inexact = any(|word| word.allows_inexact) && !any(|word| word.forbids_inexact);
    let mut digests = words.iter().filter_map(|word| word.digest);
    let first = digests.next();

    let mode = if digests.any(|digest| Some(digest) != first) {
        let coupling = first_difference(topic, outline)?;
        allows_inexact
            .then(|| Mode::Unfollowed(coupling.clone()))
            .ok_or_else(|| across_ranks(&coupling))?
    } else if !any(|word| word.is_inexact) && any(|word| word.needs_lockstep) {
        Mode::Lockstep(mode.coupling().cloned())
    } else if any(|word| word.is_inexact) && !allows_inexact {
        return Err(Error::Input(format!(
            "{topic}: the samples are coupled, and {} on one rank forbids the split that another asks for",
            plimsoll_tensor::Setting::EXACT
        )));
    } else if let Mode::Lockstep(Some(coupling)) = mode {
        Mode::Estimated(coupling)
    } else {
        mode
    };
    let adding_ranks = mode
        .is_lockstep()
        .then_some(Rank::current().count.min(portion.whole));
    Ok((mode, Exchange::new(topic, adding_ranks, allows_inexact)))
}

fn first_difference(topic: &str, own: Option<Outline>) -> Result<Coupling> {
    let outlines = Vec::from_iter(compare(topic, Ok(own))?.into_iter().flatten());
    let differing = outlines.iter().find_map(|outline| {
        let mut pairs = outline.iter().zip(&outlines[0]);
        pairs
            .find(|(theirs, first)| theirs != first)
            .map(|((op, _), _)| op.as_ref())
    });
    Ok(Coupling::mismatch(differing.unwrap_or("the closure's end")))
}
