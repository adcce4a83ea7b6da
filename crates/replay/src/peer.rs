//! A named way to make an allocator.

use std::fmt;

use crate::contender::Contender;
use crate::run::{Run, Watch, replay};
use crate::trace::Trace;

type Replay = dyn Fn(&Trace, usize, Watch) -> Run + Send + Sync;

/// An entry in a [`Comparison`](crate::Comparison): a name, and a way to make the allocator anew
/// for each replay.
pub struct Peer {
    name: String,
    description: String,
    pub(crate) takes_a_limit: bool,
    /// A model's speed is of little interest, and it meets its limit only by being refused.
    pub(crate) is_model: bool,
    replay: Box<Replay>,
}

impl Peer {
    /// `make` is given the limit in bytes, or `usize::MAX` for none. An allocator that reserves
    /// more has failed.
    pub fn new<C: Contender>(
        name: &str,
        make: impl Fn(usize) -> C + Send + Sync + 'static,
    ) -> Self {
        Self::knowing_trace(name, move |limit, _| make(limit))
    }

    /// For an allocator that cannot be told a limit, such as a driver's. Its books are read after
    /// each allocation, so they need not keep a peak, and the smallest limit is what it reserved.
    /// Two such never run at once.
    pub fn without_limit<C: Contender>(
        name: &str,
        make: impl Fn() -> C + Send + Sync + 'static,
    ) -> Self {
        Self {
            takes_a_limit: false,
            ..Self::new(name, move |_| make())
        }
    }

    pub(crate) fn knowing_trace<C: Contender>(
        name: &str,
        make: impl Fn(usize, &Trace) -> C + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            description: String::new(),
            takes_a_limit: true,
            is_model: false,
            replay: Box::new(move |trace, limit, watch| {
                replay(make(limit, trace), trace, limit, watch)
            }),
        }
    }

    /// Adds a few words for reports to show beside the name.
    #[must_use]
    pub fn described_as(self, description: &str) -> Self {
        Self {
            description: description.into(),
            ..self
        }
    }

    pub(crate) fn model_of(self, original: &str) -> Self {
        Self {
            is_model: true,
            ..self.described_as(&format!("a model of {original}"))
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is.
    pub fn description(&self) -> &str {
        &self.description
    }

    pub(crate) fn replay(&self, trace: &Trace, limit: usize, watch: Watch) -> Run {
        (self.replay)(trace, limit, watch)
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.name).finish()
    }
}
