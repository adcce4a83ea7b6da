use std::ptr::with_exposed_provenance_mut;

use plimsoll_alloc::{Allocator, Block, Counting, HostPages, Usage};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

pub fn host(limit: usize) -> Allocator {
    Allocator::new(HostPages::new(limit).unwrap(), limit)
}

pub fn counting(limit: usize) -> Allocator {
    Allocator::new(Counting::new(), limit)
}

pub fn take(allocator: &Allocator, bytes: usize) -> Block {
    allocator.allocate(bytes, Usage::Activations).unwrap()
}

pub fn take_many(allocator: &Allocator, count: usize, bytes: usize) -> Vec<Block> {
    (0..count).map(|_| take(allocator, bytes)).collect()
}

/// Frees the first block, the third and so on.
pub fn every_other<T>(blocks: Vec<T>) -> Vec<T> {
    blocks.into_iter().skip(1).step_by(2).collect()
}

/// A block of real memory, filled with words that depend on a tag and on their place.
pub struct Filled {
    pub block: Block,
    tag: u64,
}

impl Filled {
    pub fn new(block: Block, tag: u64) -> Self {
        let filled = Self { block, tag };
        filled.visit(|word, pattern| {
            // SAFETY: `visit` gives an aligned word of a pinned block that only this thread has.
            unsafe { word.write(pattern) }
        });
        filled
    }

    pub fn check(&self) {
        self.visit(|word, pattern| {
            // SAFETY: `visit` gives an aligned word of a pinned block that nothing writes.
            assert_eq!(unsafe { word.read_volatile() }, pattern)
        });
    }

    fn visit(&self, each: impl Fn(*mut u64, u64)) {
        let pin = self.block.pin();
        for offset in (0..self.block.len()).step_by(8) {
            let word = with_exposed_provenance_mut(pin.address() + offset);
            each(word, self.tag << 32 | offset as u64);
        }
    }
}
