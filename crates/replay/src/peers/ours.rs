//! `plimsoll-alloc` itself, on a source that only counts.

use std::ops::Range;

use plimsoll_alloc::{Allocator, Block, Counting, Usage};

use crate::contender::{Books, Contender};

pub struct Ours {
    allocator: Allocator,
    may_move: bool,
}

impl Ours {
    pub fn new(limit: usize, may_move: bool) -> Self {
        Self {
            allocator: Allocator::new(Counting::new(), limit),
            may_move,
        }
    }
}

impl Contender for Ours {
    type Block = Block;

    fn allocate(&mut self, bytes: usize) -> Option<Block> {
        let block = self.allocator.allocate(bytes, Usage::Activations).ok()?;
        if !self.may_move {
            std::mem::forget(block.pin());
        }
        Some(block)
    }

    fn free(&mut self, block: Block) {
        drop(block);
    }

    fn books(&self) -> Books {
        let stats = self.allocator.stats();
        Books {
            limit: stats.limit,
            reserved: stats.reserved,
            peak_reserved: stats.peak_reserved,
            moved_bytes: stats.moved_bytes,
            source_calls: stats.source_calls,
        }
    }

    fn address(&self, block: &Block) -> Option<usize> {
        Some(block.pin().address())
    }

    fn reserved_ranges(&self) -> Vec<Range<usize>> {
        self.allocator.reserved_ranges()
    }
}
