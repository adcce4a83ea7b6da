//! A trace: requests in order, whatever file they came from.

use std::fmt::{self, Display, Write};
use std::ops::Range;

use crate::BadTrace;
use crate::size;

/// The most bytes that may be live at once: 8 TiB, or 1 GiB of a 32-bit space.
pub(crate) const MAX_LIVE: usize = 1 << if usize::BITS > 43 { 43 } else { 30 };

/// A sequence of allocations and frees. It holds at least one.
#[derive(Clone)]
pub struct Trace {
    pub(crate) events: Vec<Event>,
    /// The most blocks that are live at once.
    pub(crate) slots: usize,
    /// The event that first brings the live bytes to their peak.
    pub(crate) peak_event: usize,
    name: String,
    labels: Labels,
    peak_live: usize,
    allocated: u64,
    unmatched_frees: usize,
    notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub bytes: usize,
    /// Names the block while it lives. Slots are used again, so tables of them stay small.
    pub slot: u32,
    /// What the file calls the block, or `None` for a free.
    pub label: Option<Label>,
}

impl Trace {
    /// A trace of blocks that are each live over a range of logical times, with their sizes. At
    /// any one time frees come first, and then allocations in the order given.
    ///
    /// # Errors
    ///
    /// If no block has both bytes and a lifetime, or over 8 TiB are live at once.
    pub fn from_lifetimes(
        name: &str,
        blocks: impl IntoIterator<Item = (Range<u64>, usize)>,
    ) -> Result<Self, BadTrace> {
        let mut builder = Builder::default();
        let labelled = |(number, (times, bytes))| (times, bytes, builder.label(number));
        let blocks = blocks.into_iter().enumerate().map(labelled).collect();
        (builder.add_lifetimes(blocks))
            .and_then(|()| builder.finish(name))
            .map_err(|cause| BadTrace::new(name, cause))
    }

    /// The name of its file, or the one that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of allocations and frees.
    pub fn events(&self) -> usize {
        self.events.len()
    }

    /// The most bytes that are live at once, as they were asked for.
    pub fn peak_live_bytes(&self) -> usize {
        self.peak_live
    }

    /// The sum of all allocations.
    pub fn allocated_bytes(&self) -> u64 {
        self.allocated
    }

    /// How many frees in the file matched no allocation, as when recording began mid-run.
    pub fn unmatched_frees(&self) -> usize {
        self.unmatched_frees
    }

    /// What was left out or assumed in reading it, a sentence each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The names and sizes of the blocks that are live at the peak, largest first.
    pub(crate) fn blocks_at_peak(&self) -> Vec<(&str, usize)> {
        let mut live = vec![None; self.slots];
        for event in &self.events[..=self.peak_event] {
            live[event.slot as usize] = event.label.map(|label| (label, event.bytes));
        }
        let named = |(label, bytes)| (self.labels.text_of(label), bytes);
        let mut blocks = Vec::from_iter(live.into_iter().flatten().map(named));
        blocks.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        blocks
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace")
            .field("name", &self.name)
            .field("events", &self.events.len())
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Label(std::num::NonZeroU32);

/// Millions of short names, end to end.
#[derive(Clone, Default)]
struct Labels {
    text: String,
    ends: Vec<usize>,
}

impl Labels {
    fn text_of(&self, label: Label) -> &str {
        let index = label.0.get() as usize - 1;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start..self.ends[index]]
    }
}

/// A block that a [`Builder`] has seen allocated.
#[derive(Clone, Copy, Default)]
pub(crate) struct Live {
    slot: u32,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Builder {
    pub notes: Vec<String>,
    pub unmatched_frees: usize,
    events: Vec<Event>,
    labels: Labels,
    slots: u32,
    spare_slots: Vec<u32>,
    live: usize,
    peak_live: usize,
    peak_event: usize,
    allocated: u64,
}

impl Builder {
    pub fn label(&mut self, name: impl Display) -> Label {
        let Labels { text, ends } = &mut self.labels;
        write!(text, "{name}").expect("a string takes any text");
        ends.push(text.len());
        let count = u32::try_from(ends.len()).and_then(TryInto::try_into);
        Label(count.expect("under 2^32 blocks"))
    }

    pub fn allocate(&mut self, bytes: usize, label: Label) -> Result<Live, String> {
        if bytes > MAX_LIVE - self.live {
            return Err(format!("over {} are live at once", size(MAX_LIVE)));
        }
        let slot = self.spare_slots.pop().unwrap_or(self.slots);
        self.slots = self.slots.max(slot + 1);
        self.live += bytes;
        self.allocated = self.allocated.saturating_add(bytes as u64);
        if self.live > self.peak_live {
            (self.peak_live, self.peak_event) = (self.live, self.events.len());
        }
        let label = Some(label);
        self.events.push(Event { bytes, slot, label });
        Ok(Live { slot, bytes })
    }

    pub fn free(&mut self, Live { slot, bytes }: Live) {
        self.live -= bytes;
        self.spare_slots.push(slot);
        let label = None;
        self.events.push(Event { bytes, slot, label });
    }

    pub fn add_lifetimes(
        &mut self,
        mut blocks: Vec<(Range<u64>, usize, Label)>,
    ) -> Result<(), String> {
        let listed = blocks.len();
        blocks.retain(|(times, bytes, _)| !times.is_empty() && *bytes > 0);
        if blocks.len() < listed {
            let empty = listed - blocks.len();
            let note = format!("blocks with no bytes or no lifetime, left out: {empty}");
            self.notes.push(note);
        }
        blocks.sort_by_key(|(times, ..)| times.start);
        let mut ends = Vec::from_iter(blocks.iter().map(|(times, ..)| times.end).zip(0_usize..));
        ends.sort_unstable();
        let mut ends = ends.into_iter().peekable();
        let mut begun = Vec::with_capacity(blocks.len());
        for (times, bytes, label) in blocks {
            while let Some((_, block)) = ends.next_if(|&(end, _)| end <= times.start) {
                self.free(begun[block]);
            }
            begun.push(self.allocate(bytes, label)?);
        }
        ends.for_each(|(_, block)| self.free(begun[block]));
        Ok(())
    }

    pub fn finish(self, name: &str) -> Result<Trace, String> {
        if self.events.is_empty() {
            return Err("it holds no allocation".into());
        }
        Ok(Trace {
            events: self.events,
            slots: self.slots as usize,
            peak_event: self.peak_event,
            name: name.into(),
            labels: self.labels,
            peak_live: self.peak_live,
            allocated: self.allocated,
            unmatched_frees: self.unmatched_frees,
            notes: self.notes,
        })
    }
}
