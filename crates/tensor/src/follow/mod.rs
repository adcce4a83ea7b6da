//! Following the sample axis through a step, to show that splitting its batch changes nothing.
//!
//! The closure is first rehearsed on the whole batch, which leaves a [`Trace`] of its ops. A
//! [`Follower`] then checks each op of a micro-batch against the trace, and works out from the op's
//! declared axes how its result relates to the whole batch's. The first op that has no such
//! relation is a [`Coupling`].
//!
//! A step's own backward pass needs no following: a sample's gradients are the whole batch's own, and
//! all others add up to it. That of [`grad`](crate::grad) gives the closure values, and is followed op by op.

mod contents;
mod coupling;
mod follower;
mod open;
mod parts;
mod pass;
mod rehearsal;
mod role;
mod signature;
mod sums;
mod trace;

pub use contents::Contents;
pub use coupling::Coupling;
pub(crate) use coupling::Reason;
pub use follower::{AllReduce, Follower, Sums};
pub(crate) use open::Open;
pub use parts::{in_order, read, scaled, stacked, term};
pub(crate) use pass::{Mark, Pass, note_read};
pub use pass::{is_following, named, taking_piece, unfollowed};
pub use rehearsal::warm_up;
pub(crate) use signature::Signature;
pub(crate) use sums::summed;
pub use trace::{Outline, Trace};

use crate::tensor::Call;

/// Says that the running step computes something across its samples, so that a trainer keeps its
/// batch whole. `cause` names that for the user.
///
/// A trainer finds by itself whatever couples samples through tensors. This is for what it cannot
/// see, such as state that a closure keeps on the host.
pub fn couple_samples(cause: &'static str) {
    Call::of(cause, &[], &(), || Signature::Coupled);
}

/// Takes a branch on a shape as the whole batch did, since an axis of one sample has length 1.
pub(crate) fn as_for_whole_batch(condition: bool) -> bool {
    let branch = Call::of("a branch on a shape", &[], &(), || Signature::Branch);
    branch.number(f64::from(condition)) != 0.0
}
