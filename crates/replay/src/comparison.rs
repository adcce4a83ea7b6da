//! Several allocators on one trace.

use rayon::prelude::*;

use crate::peer::Peer;
use crate::run::{Run, Watch};
use crate::search::smallest_limit;
use crate::trace::Trace;

/// A short trace is timed up to this many times, and the best time counts.
const MOST_TIMINGS: usize = 3;
const EVENTS_TO_TIME: usize = 300_000;

/// How one allocator did on a trace.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The peer's name.
    pub allocator: String,
    /// Whether it met every request under the limit. If not, the figures are those up to the
    /// request that it failed.
    pub completed: bool,
    /// The allocations and frees that it carried out.
    pub events: usize,
    /// The most that it held from its source.
    pub peak_reserved_bytes: usize,
    /// The smallest limit found under which it completes, whatever the comparison's own limit. The
    /// search stops within 1/4096 of the live peak. With a million events or 20,000 live blocks it
    /// stops within 1/128 of the peak, or an eighth of the way above it if that is more.
    pub smallest_limit_bytes: Option<usize>,
    /// What it moved to make room.
    pub moved_bytes: u64,
    /// How often it asked its source to give, take back or move memory.
    pub source_calls: u64,
    /// The mean time of an allocation or a free. A counting source takes none of it.
    pub ns_per_op: f64,
}

/// The outcomes of some allocators on one trace. It displays as a table.
#[derive(Debug)]
pub struct Comparison<'a> {
    pub(crate) trace: &'a Trace,
    pub(crate) peers: &'a [Peer],
    pub(crate) limit: Option<usize>,
    outcomes: Vec<Outcome>,
}

impl<'a> Comparison<'a> {
    /// Replays `trace` on each peer under `limit`, and searches for the smallest limit of each.
    pub fn run(trace: &'a Trace, peers: &'a [Peer], limit: Option<usize>) -> Self {
        // One at a time, so that no timing that matters has a neighbour.
        let alone = |peer: &Peer| (!peer.is_model).then(|| measure(peer, trace, limit));
        let measured = Vec::from_iter(peers.iter().map(alone));
        let finish = |(measured, peer): (Option<Outcome>, &Peer)| {
            let mut outcome = measured.unwrap_or_else(|| measure(peer, trace, limit));
            if peer.takes_a_limit {
                let unlimited = match limit {
                    None => outcome.smallest_limit_bytes,
                    Some(_) => peak_of(&peer.replay(trace, usize::MAX, Watch::Nothing)),
                };
                outcome.smallest_limit_bytes =
                    unlimited.and_then(|peak| smallest_limit(peer, trace, peak));
            }
            outcome
        };
        let each = measured.into_par_iter().zip(peers).with_max_len(1);
        let outcomes = each.map(finish).collect();
        Self {
            trace,
            peers,
            limit,
            outcomes,
        }
    }

    /// One for each peer, in their order.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    /// The outcome of the peer with this name.
    pub fn outcome(&self, name: &str) -> Option<&Outcome> {
        (self.outcomes.iter()).find(|outcome| outcome.allocator == name)
    }
}

fn peak_of(run: &Run) -> Option<usize> {
    run.completed.then_some(run.books.peak_reserved)
}

/// All of an outcome but the search, in whose place stands the peak of a completed replay.
fn measure(peer: &Peer, trace: &Trace, limit: Option<usize>) -> Outcome {
    let limit = limit.unwrap_or(usize::MAX);
    let timings = (EVENTS_TO_TIME / trace.events()).clamp(1, MOST_TIMINGS);
    let timed = (0..timings).map(|_| peer.replay(trace, limit, Watch::Nothing));
    let timed = timed.min_by_key(|run| run.time).expect("it is timed once");
    let ns_per_op = timed.time.as_secs_f64() * 1e9 / timed.events.max(1) as f64;
    let run = match peer.takes_a_limit {
        true => timed,
        false => peer.replay(trace, limit, Watch::Books),
    };
    let smallest_limit_bytes = match peak_of(&run) {
        None if !peer.takes_a_limit => peak_of(&peer.replay(trace, usize::MAX, Watch::Books)),
        peak => peak,
    };
    Outcome {
        allocator: peer.name().into(),
        completed: run.completed,
        events: run.events,
        peak_reserved_bytes: run.books.peak_reserved,
        smallest_limit_bytes,
        moved_bytes: run.books.moved_bytes,
        source_calls: run.books.source_calls,
        ns_per_op,
    }
}
