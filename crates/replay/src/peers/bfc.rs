//! A model of TensorFlow's best fit with coalescing, as it runs with memory growth allowed.

use super::pool::{Id, Pool, State};
use crate::MIB;
use crate::contender::{Books, Contender};

const ROUNDING: usize = 256;
const MOST_WASTE: usize = 128 * MIB;

pub struct Bfc {
    pool: Pool,
    next_region: usize,
    books: Books,
}

impl Bfc {
    pub fn new(limit: usize) -> Self {
        Self {
            pool: Pool::default(),
            next_region: 2 * MIB,
            books: Books::new(limit),
        }
    }

    /// Regions are never given back, so each lies just after the last.
    fn add_region(&mut self, size: usize) -> Option<Id> {
        let mut bytes = self.next_region.max(size.next_power_of_two());
        // A region that had to grow to hold its request has had its doubling.
        self.next_region = match bytes > self.next_region {
            true => bytes,
            false => bytes.checked_mul(2).unwrap_or(bytes),
        };
        let start = self.books.reserved;
        while !self.books.reserve(bytes) {
            bytes = (bytes - bytes / 10) / ROUNDING * ROUNDING;
            if bytes < size {
                return None;
            }
        }
        Some(self.pool.add_segment(start..start + bytes, State::Free))
    }
}

impl Contender for Bfc {
    type Block = Id;

    fn allocate(&mut self, bytes: usize) -> Option<Id> {
        let size = bytes.next_multiple_of(ROUNDING);
        let best_fit = self.pool.best_fit(size);
        let chunk = best_fit.or_else(|| self.add_region(size))?;
        let remainder = self.pool[chunk].size - size;
        Some(
            self.pool
                .take(chunk, size, remainder >= size.min(MOST_WASTE)),
        )
    }

    fn free(&mut self, chunk: Id) {
        self.pool.give_back(chunk);
    }

    fn books(&self) -> Books {
        self.books
    }

    fn address(&self, &chunk: &Id) -> Option<usize> {
        Some(self.pool[chunk].start)
    }
}
