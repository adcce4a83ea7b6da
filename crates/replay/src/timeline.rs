//! An allocator's memory at a few hundred moments of a replay.

use std::ops::Range;

use crate::contender::Contender;
use crate::trace::Trace;

pub(crate) const COLUMNS: usize = 400;
pub(crate) const ROWS: usize = 160;

/// An event, with the bytes that are live after it.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub event: usize,
    pub live: usize,
}

/// The fullest moment in each of up to [`COLUMNS`] equal stretches of a trace.
pub(crate) fn moments(trace: &Trace) -> Vec<Moment> {
    let (events, mut live) = (trace.events(), 0);
    let columns = events.min(COLUMNS);
    let mut moments: Vec<Moment> = Vec::new();
    for (event, request) in trace.events.iter().enumerate() {
        live = match request.label {
            Some(_) => live + request.bytes,
            None => live - request.bytes,
        };
        match moments.get_mut((event as u64 * columns as u64 / events as u64) as usize) {
            Some(fullest) if fullest.live >= live => {}
            Some(fullest) => *fullest = Moment { event, live },
            None => moments.push(Moment { event, live }),
        }
    }
    moments
}

pub(crate) struct Sample {
    pub reserved: usize,
    /// The live bytes in each row of the reserved memory, laid end to end in address order. It is
    /// `None` for an allocator that gives no addresses.
    pub rows: Option<Vec<usize>>,
}

pub(crate) struct Timeline {
    pub samples: Vec<Sample>,
    due: Vec<usize>,
    row_bytes: usize,
}

impl Timeline {
    pub fn new(moments: &[Moment], row_bytes: usize) -> Self {
        Self {
            samples: Vec::new(),
            due: moments.iter().map(|moment| moment.event).collect(),
            row_bytes,
        }
    }

    pub fn is_due(&self, event: usize) -> bool {
        self.due.get(self.samples.len()) == Some(&event)
    }

    pub fn sample<C: Contender>(&mut self, allocator: &C, blocks: &[Option<(C::Block, usize)>]) {
        let packed = Packed::new(allocator.reserved_ranges());
        let mut rows = vec![0; ROWS];
        let has_addresses = blocks.iter().flatten().all(|(block, bytes)| {
            let start = allocator.address(block).map(|start| packed.offset(start));
            start
                .inspect(|&start| self.fill(&mut rows, start..start.saturating_add(*bytes)))
                .is_some()
        });
        self.samples.push(Sample {
            reserved: allocator.books().reserved,
            rows: has_addresses.then_some(rows),
        });
    }

    fn fill(&self, rows: &mut [usize], block: Range<usize>) {
        let height = self.row_bytes;
        let touched = rows.iter_mut().enumerate().take(block.end.div_ceil(height));
        for (row, live) in touched.skip(block.start / height) {
            *live += block.end.min((row + 1) * height) - block.start.max(row * height);
        }
    }
}

/// Ranges of addresses with the gaps between them closed: the start of each, and its offset.
struct Packed(Vec<(usize, usize)>);

impl Packed {
    fn new(mut ranges: Vec<Range<usize>>) -> Self {
        ranges.sort_unstable_by_key(|range| range.start);
        let mut end = 0;
        let place = |range: Range<usize>| {
            end += range.len();
            (range.start, end - range.len())
        };
        Self(ranges.into_iter().map(place).collect())
    }

    fn offset(&self, address: usize) -> usize {
        let below = &self.0[..self.0.partition_point(|&(start, _)| start <= address)];
        below
            .last()
            .map_or(0, |&(start, offset)| address - start + offset)
    }
}
