//! What a replay asks of an allocator.

use std::ops::Range;

/// An allocator that can be entered in a [`Comparison`](crate::Comparison).
pub trait Contender {
    /// Whatever it needs to free a block.
    type Block;

    /// A block of `bytes`, which is never zero, or `None` if the limit does not allow it.
    fn allocate(&mut self, bytes: usize) -> Option<Self::Block>;

    /// Takes back a block. Every block comes back before the allocator is dropped.
    fn free(&mut self, block: Self::Block);

    /// What it has taken from its source of memory.
    fn books(&self) -> Books;

    /// Where a block now lies. An allocator that says so gets a map on the HTML page.
    fn address(&self, _block: &Self::Block) -> Option<usize> {
        None
    }

    /// The addresses that it holds, live or cached, for that map. By default they are one range
    /// from zero.
    fn reserved_ranges(&self) -> Vec<Range<usize>> {
        std::iter::once(0..self.books().reserved).collect()
    }
}

/// An allocator's account with its source of memory, in bytes. It can stand in for the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Books {
    /// The most that may be reserved. `usize::MAX` means no limit.
    pub limit: usize,
    /// What is held now, live or cached.
    pub reserved: usize,
    /// The most that was ever held.
    pub peak_reserved: usize,
    /// What was moved to make room.
    pub moved_bytes: u64,
    /// How often the source was asked to give or take back memory.
    pub source_calls: u64,
}

impl Books {
    /// Empty books under a limit.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            reserved: 0,
            peak_reserved: 0,
            moved_bytes: 0,
            source_calls: 0,
        }
    }

    /// Asks the source for `bytes` more, and says whether the limit allowed it.
    #[must_use]
    pub fn reserve(&mut self, bytes: usize) -> bool {
        self.source_calls += 1;
        let fits = bytes <= self.limit.saturating_sub(self.reserved);
        if fits {
            self.reserved += bytes;
            self.peak_reserved = self.peak_reserved.max(self.reserved);
        }
        fits
    }

    /// Gives `bytes` back to the source.
    ///
    /// # Panics
    ///
    /// If that is more than is reserved.
    pub fn release(&mut self, bytes: usize) {
        assert!(bytes <= self.reserved, "released more than was reserved");
        self.source_calls += 1;
        self.reserved -= bytes;
    }
}
