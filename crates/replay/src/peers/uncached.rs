//! No cache, over an ideal source: the least that can be reserved, for the most calls.

use plimsoll_alloc::ALIGNMENT;

use crate::contender::{Books, Contender};

pub struct Uncached(Books);

impl Uncached {
    pub fn new(limit: usize) -> Self {
        Self(Books::new(limit))
    }
}

impl Contender for Uncached {
    type Block = usize;

    fn allocate(&mut self, bytes: usize) -> Option<usize> {
        let size = bytes.next_multiple_of(ALIGNMENT);
        self.0.reserve(size).then_some(size)
    }

    fn free(&mut self, size: usize) {
        self.0.release(size);
    }

    fn books(&self) -> Books {
        self.0
    }
}
