//! The smallest limit under which an allocator completes a trace.

use crate::peer::Peer;
use crate::run::Watch;
use crate::trace::Trace;

/// From this many events or live blocks on, the search is coarser. Just above the live peak, an
/// allocator that compacts moves most of its blocks again and again.
const MANY_EVENTS: usize = 1_000_000;
const MANY_BLOCKS: usize = 20_000;
/// The search gives up at this multiple of what the allocator reserves with no limit.
const MOST_HEADROOM: usize = 4;

/// A limit under which a replay has completed, just above one under which it has failed.
///
/// More room can make an allocator fail, so a lucky limit may lie lower still. The search climbs
/// from the live peak in growing strides, which finds the low ones first, and a failure costs only
/// part of a replay. Then it halves the last stride.
pub(crate) fn smallest_limit(peer: &Peer, trace: &Trace, unlimited_peak: usize) -> Option<usize> {
    let peak = trace.peak_live_bytes();
    let is_long = trace.events() >= MANY_EVENTS || trace.slots >= MANY_BLOCKS;
    let resolution = (peak / if is_long { 128 } else { 4096 }).max(1);
    let reserved_under = |limit| {
        if peer.is_model && limit >= unlimited_peak {
            return Some(unlimited_peak);
        }
        let run = peer.replay(trace, limit, Watch::Nothing);
        run.completed.then_some(run.books.peak_reserved)
    };
    let (mut failed, mut stride) = (peak - 1, resolution);
    let (mut enough, mut reserved) = loop {
        let limit = match failed.checked_add(stride)? {
            limit if failed < unlimited_peak => limit.min(unlimited_peak),
            _ if failed / MOST_HEADROOM > unlimited_peak => return None,
            limit => limit,
        };
        match reserved_under(limit) {
            Some(reserved) => break (limit, reserved),
            None => (failed, stride) = (limit, stride.saturating_mul(2)),
        }
    };
    let resolution = resolution.max(if is_long { (enough - peak) / 8 } else { 0 });
    while enough - failed > resolution {
        let limit = failed.midpoint(enough);
        match reserved_under(limit) {
            Some(less) => (enough, reserved) = (limit, less),
            None => failed = limit,
        }
    }
    // What it really took is usually the exact answer.
    let is_exact = !is_long && reserved < enough && reserved_under(reserved).is_some();
    Some(if is_exact { reserved } else { enough })
}
