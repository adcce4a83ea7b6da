//! A model of PyTorch's caching allocator, with its default settings and one stream.

use std::ops::Range;

use super::pool::{Id, Pool, State};
use crate::MIB;
use crate::contender::{Books, Contender};

const ROUNDING: usize = 512;

/// Which of the two pools a request belongs to.
#[derive(Clone, Copy)]
pub enum Class {
    Small,
    Large,
}

impl Class {
    /// The class of a request, and its rounded size.
    pub fn of(bytes: usize) -> (Self, usize) {
        let size = bytes.next_multiple_of(ROUNDING);
        (
            if size <= MIB {
                Self::Small
            } else {
                Self::Large
            },
            size,
        )
    }

    /// The usual size of a segment, and the size of an expandable one's pages.
    pub fn unit(self) -> usize {
        match self {
            Self::Small => 2 * MIB,
            Self::Large => 20 * MIB,
        }
    }

    /// Uses a free chunk for `size`, and splits off what remains if that is worth keeping.
    pub fn take(self, pool: &mut Pool, chunk: Id, size: usize) -> (Self, Id) {
        let remainder = pool[chunk].size - size;
        let splits = match self {
            Self::Small => remainder >= ROUNDING,
            Self::Large => remainder > MIB,
        };
        (self, pool.take(chunk, size, splits))
    }
}

pub struct Caching {
    pools: [Pool; 2],
    next_address: usize,
    books: Books,
}

impl Caching {
    pub fn new(limit: usize) -> Self {
        Self {
            pools: Default::default(),
            next_address: 0,
            books: Books::new(limit),
        }
    }

    fn add_segment(&mut self, class: Class, size: usize) -> Option<Id> {
        let bytes = match size < 10 * MIB {
            true => class.unit(),
            false => size.next_multiple_of(2 * MIB),
        };
        if !self.books.reserve(bytes) {
            let freed = self
                .pools
                .iter_mut()
                .flat_map(|pool| pool.remove_free_segments(Class::Small.unit()));
            freed.for_each(|bytes| self.books.release(bytes));
            self.books.reserve(bytes).then_some(())?;
        }
        let start = self.next_address;
        self.next_address = start.checked_add(bytes)?;
        Some(self.pools[class as usize].add_segment(start..start + bytes, State::Free))
    }
}

impl Contender for Caching {
    type Block = (Class, Id);

    fn allocate(&mut self, bytes: usize) -> Option<Self::Block> {
        let (class, size) = Class::of(bytes);
        let best_fit = self.pools[class as usize].best_fit(size);
        let chunk = best_fit.or_else(|| self.add_segment(class, size))?;
        Some(class.take(&mut self.pools[class as usize], chunk, size))
    }

    fn free(&mut self, (class, chunk): Self::Block) {
        self.pools[class as usize].give_back(chunk);
    }

    fn books(&self) -> Books {
        self.books
    }

    fn address(&self, &(class, chunk): &Self::Block) -> Option<usize> {
        Some(self.pools[class as usize][chunk].start)
    }

    fn reserved_ranges(&self) -> Vec<Range<usize>> {
        self.pools.iter().flat_map(Pool::reserved_ranges).collect()
    }
}
