//! One pass over a trace.

use std::time::{Duration, Instant};

use crate::contender::{Books, Contender};
use crate::timeline::Timeline;
use crate::trace::Trace;

/// What to look at along the way. Anything but `Nothing` spoils the timing.
pub(crate) enum Watch<'a> {
    Nothing,
    /// The reserved bytes, after each allocation.
    Books,
    Timeline(&'a mut Timeline),
}

pub(crate) struct Run {
    /// The events that were carried out. The next, if there is one, was refused.
    pub events: usize,
    pub completed: bool,
    pub books: Books,
    pub time: Duration,
}

pub(crate) fn replay<C: Contender>(
    mut allocator: C,
    trace: &Trace,
    limit: usize,
    mut watch: Watch,
) -> Run {
    let mut blocks: Vec<Option<(C::Block, usize)>> = Vec::new();
    blocks.resize_with(trace.slots, || None);
    let (mut events, mut peak, started) = (0, 0, Instant::now());
    for event in &trace.events {
        let slot = &mut blocks[event.slot as usize];
        if event.label.is_none() {
            allocator.free(slot.take().expect("a trace frees only live blocks").0);
        } else if let Some(block) = allocator.allocate(event.bytes) {
            *slot = Some((block, event.bytes));
        } else {
            break;
        }
        match &mut watch {
            Watch::Books if event.label.is_some() => peak = allocator.books().reserved.max(peak),
            Watch::Timeline(timeline) if timeline.is_due(events) => {
                timeline.sample(&allocator, &blocks);
            }
            _ => {}
        }
        if peak > limit {
            break;
        }
        events += 1;
    }
    let (time, mut books) = (started.elapsed(), allocator.books());
    books.peak_reserved = books.peak_reserved.max(peak);
    (blocks.into_iter().flatten()).for_each(|(block, _)| allocator.free(block));
    Run {
        events,
        completed: events == trace.events.len() && books.peak_reserved <= limit,
        books,
        time,
    }
}
