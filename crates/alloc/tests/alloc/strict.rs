//! A source that panics wherever the allocator breaks the contract that a GPU needs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use plimsoll_alloc::{HostPages, Refused, Source};

use crate::support::MIB;

/// A multiple of every system's own page.
pub const PAGE: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// Paged, with this many pages of addresses.
    Pages(usize),
    Segments,
}

#[derive(Default)]
pub struct Ledger {
    /// The start and end of each mapped page, or of each segment.
    pieces: BTreeMap<usize, usize>,
    /// Set by a test when it has used a block, and cleared by a fence.
    pub work_queued: bool,
    pub limit: usize,
}

impl Ledger {
    pub fn held(&self) -> usize {
        self.pieces.iter().map(|(start, end)| end - start).sum()
    }

    fn is_vacant(&self, range: &Range<usize>) -> bool {
        let last_below = self.pieces.range(..range.end).next_back();
        last_below.is_none_or(|(_, &end)| end <= range.start)
    }

    /// Whether one segment holds all of `range`.
    pub fn has_in_one_piece(&self, range: Range<usize>) -> bool {
        let piece = self.pieces.range(..=range.start).next_back();
        piece.is_some_and(|(_, &end)| range.end <= end)
    }
}

#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<Ledger>>);

impl Watch {
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(|poison| poison.into_inner())
    }
}

/// Real host memory in either shape, of which it gives no more than `capacity`.
pub struct Strict {
    host: HostPages,
    range: Range<usize>,
    shape: Shape,
    capacity: usize,
    watch: Watch,
}

impl Strict {
    pub fn new(shape: Shape, capacity: usize, watch: &Watch) -> Self {
        let host = HostPages::new(64 * MIB).unwrap();
        let start = host.address_range().unwrap().start;
        let len = match shape {
            Shape::Pages(count) => count * PAGE,
            Shape::Segments => 64 * MIB,
        };
        Self {
            host,
            range: start..start + len,
            shape,
            capacity,
            watch: watch.clone(),
        }
    }

    fn pieces_of(&self, range: Range<usize>) -> Vec<(usize, usize)> {
        assert!(range.start.is_multiple_of(PAGE) && range.end.is_multiple_of(PAGE));
        assert!(self.range.start <= range.start && range.end <= self.range.end);
        match self.shape {
            Shape::Pages(_) => range.step_by(PAGE).map(|at| (at, at + PAGE)).collect(),
            Shape::Segments => vec![(range.start, range.end)],
        }
    }

    fn add(&self, range: Range<usize>) {
        let mut ledger = self.watch.ledger();
        assert!(ledger.is_vacant(&range), "mapped twice");
        ledger.pieces.extend(self.pieces_of(range));
        assert!(ledger.held() <= ledger.limit, "passed the limit");
    }

    fn remove(&self, range: Range<usize>) {
        let mut ledger = self.watch.ledger();
        assert!(!ledger.work_queued, "unmapped without a fence");
        for (start, end) in self.pieces_of(range) {
            assert_eq!(ledger.pieces.remove(&start), Some(end), "not a whole piece");
        }
    }
}

impl Source for Strict {
    fn page_size(&self, _limit: usize) -> usize {
        PAGE
    }

    fn address_range(&self) -> Option<Range<usize>> {
        matches!(self.shape, Shape::Pages(_)).then(|| self.range.clone())
    }

    unsafe fn acquire(&mut self, at: Option<usize>, bytes: usize) -> Result<usize, Refused> {
        if self.watch.ledger().held() + bytes > self.capacity {
            return Err(Refused);
        }
        // Segments touch, so that a block which straddled two would show only in the ledger.
        let is_vacant = |&at: &usize| self.watch.ledger().is_vacant(&(at..at + bytes));
        let start = at.or_else(|| self.range.clone().step_by(PAGE).find(is_vacant));
        let start = start.unwrap();
        self.add(start..start + bytes);
        // SAFETY: `add` has checked that the pages are in the range and unmapped.
        unsafe { self.host.acquire(Some(start), bytes) }
    }

    unsafe fn release(&mut self, range: Range<usize>) {
        self.remove(range.clone());
        // SAFETY: the caller's promise.
        unsafe { self.host.release(range) }
    }

    unsafe fn move_pages(&mut self, from: Range<usize>, to: usize) {
        assert!(matches!(self.shape, Shape::Pages(_)) && to < from.start);
        assert!(self.watch.ledger().is_vacant(&(to..from.start)));
        self.remove(from.clone());
        self.add(to..to + from.len());
        // SAFETY: the caller's promise.
        unsafe { self.host.move_pages(from, to) }
    }

    unsafe fn copy(&mut self, from: Range<usize>, to: usize) {
        assert!(!self.watch.ledger().work_queued, "copied without a fence");
        assert!(to < from.start || from.end <= to, "overlaps upwards");
        // SAFETY: the caller's promise. A page with no memory behind it ends the test.
        unsafe { self.host.copy(from, to) }
    }

    fn fence(&mut self) {
        self.watch.ledger().work_queued = false;
    }
}
