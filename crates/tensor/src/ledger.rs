//! The size of all tensors by kind and by layer, whether or not they are in the device's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use plimsoll_alloc::ALIGNMENT;

use crate::{DType, Usage, lock};

#[derive(Default)]
pub(crate) struct Ledger(Mutex<Books>);

#[derive(Default)]
struct Books {
    now: Tally,
    /// The highest tally that has since fallen. Noting it only then saves a copy at every rise.
    peak: Tally,
}

#[derive(Clone, Default)]
pub(crate) struct Tally {
    by_usage: [usize; Usage::ALL.len()],
    /// The bytes that stay in users' files, and so need no room to offload.
    pub(crate) in_sources: usize,
    pub(crate) by_layer: HashMap<Arc<str>, usize>,
}

/// Bytes that stay on a ledger until this is dropped.
pub(crate) struct Entry {
    ledger: Arc<Ledger>,
    bytes: usize,
    usage: Usage,
    is_in_source: bool,
    layer: Option<Arc<str>>,
}

/// What the allocator books for this many elements.
pub(crate) fn booked_size(dtype: DType, count: usize) -> usize {
    count
        .saturating_mul(dtype.size())
        .checked_next_multiple_of(ALIGNMENT)
        .unwrap_or(usize::MAX)
}

impl Ledger {
    pub(crate) fn starting_from(now: Tally) -> Self {
        Self(Mutex::new(Books {
            now,
            peak: Tally::default(),
        }))
    }

    pub(crate) fn enter(
        self: &Arc<Self>,
        bytes: usize,
        usage: Usage,
        layer: Option<Arc<str>>,
    ) -> Entry {
        let entry = Entry {
            ledger: Arc::clone(self),
            bytes,
            usage,
            is_in_source: false,
            layer,
        };
        lock(&self.0).now.change(&entry, usize::saturating_add);
        entry
    }

    pub(crate) fn now(&self) -> Tally {
        lock(&self.0).now.clone()
    }

    pub(crate) fn peak(&self) -> Tally {
        let mut books = lock(&self.0);
        books.note_peak();
        books.peak.clone()
    }
}

impl Books {
    fn note_peak(&mut self) {
        if self.now.total() > self.peak.total() {
            self.peak.clone_from(&self.now);
        }
    }
}

impl Tally {
    pub(crate) fn of(&self, usage: Usage) -> usize {
        self.by_usage[usage as usize]
    }

    pub(crate) fn total(&self) -> usize {
        self.by_usage.into_iter().fold(0, usize::saturating_add)
    }

    fn change(&mut self, entry: &Entry, by: fn(usize, usize) -> usize) {
        let layer = entry
            .layer
            .as_ref()
            .filter(|_| entry.usage == Usage::Activations);
        let of_layer = layer.map(|layer| self.by_layer.entry(Arc::clone(layer)).or_default());
        for bytes in of_layer
            .into_iter()
            .chain([&mut self.by_usage[entry.usage as usize]])
            .chain(entry.is_in_source.then_some(&mut self.in_sources))
        {
            *bytes = by(*bytes, entry.bytes);
        }
    }
}

impl Entry {
    pub(crate) fn usage(&self) -> Usage {
        self.usage
    }

    pub(crate) fn book_in_source(&mut self) {
        self.is_in_source = true;
        let bytes = &mut lock(&self.ledger.0).now.in_sources;
        *bytes = bytes.saturating_add(self.bytes);
    }

    pub(crate) fn rebook(&mut self, usage: Usage) {
        let ledger = Arc::clone(&self.ledger);
        let now = &mut lock(&ledger.0).now;
        now.change(self, usize::saturating_sub);
        self.usage = usage;
        now.change(self, usize::saturating_add);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut books = lock(&self.ledger.0);
        books.note_peak();
        books.now.change(self, usize::saturating_sub);
    }
}
