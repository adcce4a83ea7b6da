//! The `offset-allocator` crate. It divides up one arena, here as large as the limit, of which
//! the part up to the highest address ever used counts as reserved.

use offset_allocator::{Allocation, Allocator};
use plimsoll_alloc::ALIGNMENT;

use crate::MIB;
use crate::contender::{Books, Contender};
use crate::trace::Trace;

const PAGE: usize = 2 * MIB;
/// With no limit, the arena holds this many times the live peak, or more.
const HEADROOM: usize = 8;
const MOST_UNITS: usize = 1 << 31;

pub struct Offset {
    arena: Allocator,
    /// The crate counts in 32 bits, so the largest traces need a unit above the alignment.
    unit: usize,
    books: Books,
}

impl Offset {
    pub fn new(limit: usize, trace: &Trace) -> Self {
        let least_unit = trace.peak_live_bytes().div_ceil(MOST_UNITS / HEADROOM);
        let unit = least_unit.next_power_of_two().max(ALIGNMENT);
        // Each block may have a hole beside it, and holes take nodes too.
        let nodes = 2 * trace.slots as u32 + 4;
        Self {
            arena: Allocator::with_max_allocs((limit / unit).min(MOST_UNITS) as u32, nodes),
            unit,
            books: Books::new(limit),
        }
    }
}

impl Contender for Offset {
    type Block = Allocation;

    fn allocate(&mut self, bytes: usize) -> Option<Allocation> {
        let units = bytes.div_ceil(self.unit);
        let block = self.arena.allocate(units as u32)?;
        let end = (block.offset as usize + units) * self.unit;
        let wanted = end.next_multiple_of(PAGE).min(self.books.limit);
        let growth = wanted.saturating_sub(self.books.reserved);
        (growth == 0 || self.books.reserve(growth)).then_some(block)
    }

    fn free(&mut self, block: Allocation) {
        self.arena.free(block);
    }

    fn books(&self) -> Books {
        self.books
    }

    fn address(&self, block: &Allocation) -> Option<usize> {
        Some(block.offset as usize * self.unit)
    }
}
