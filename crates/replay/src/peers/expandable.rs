//! A model of PyTorch's caching allocator with `expandable_segments:True`: each pool is one range
//! of addresses, in which pages are mapped as they are needed.

use std::ops::Range;

use super::pool::{Id, Pool, State};
use super::pytorch::Class;
use crate::contender::{Books, Contender};

const CLASSES: [Class; 2] = [Class::Small, Class::Large];
/// The addresses of each pool, in whole pages of either size.
const SPAN: usize = 5 << (usize::BITS - 4);

pub struct Expandable {
    pools: [Pool; 2],
    books: Books,
}

impl Expandable {
    pub fn new(limit: usize) -> Self {
        let pools = [0, SPAN].map(|start| {
            let mut pool = Pool::default();
            pool.add_segment(start..start + SPAN, State::Unmapped);
            pool
        });
        let books = Books::new(limit);
        Self { pools, books }
    }

    /// Maps pages at the lowest address where free and unmapped chunks together hold `size`, and
    /// returns the free chunk that they make.
    fn expand(&mut self, class: Class, size: usize) -> Option<Id> {
        let pool = &mut self.pools[class as usize];
        let (first, end) = pool.unmapped().find_map(|gap| {
            let first = pool[gap].before.filter(|&id| pool[id].state == State::Free);
            let first = first.unwrap_or(gap);
            let end = pool[first].start + size;
            let mut room = pool
                .onwards(first)
                .take_while(|&id| pool[id].state != State::Used);
            room.any(|id| pool[id].range().end >= end)
                .then_some((first, end))
        })?;
        let end_of_page = end.next_multiple_of(class.unit());
        let gaps: Vec<_> = (pool.onwards(first))
            .take_while(|&id| pool[id].start < end)
            .filter(|&id| pool[id].state == State::Unmapped)
            .map(|id| (id, pool[id].start..pool[id].range().end.min(end_of_page)))
            .collect();
        let missing = gaps.iter().map(|(_, pages)| pages.len()).sum();
        self.books.reserve(missing).then_some(())?;
        (gaps.into_iter()).fold(None, |_, (gap, pages)| {
            Some(pool.change(gap, pages, State::Free))
        })
    }

    fn unmap_empty_pages(&mut self) {
        for (pool, page) in self.pools.iter_mut().zip(CLASSES.map(Class::unit)) {
            for chunk in Vec::from_iter(pool.free_from(page)) {
                let Range { start, end } = pool[chunk].range();
                let pages = start.next_multiple_of(page)..end - end % page;
                if !pages.is_empty() {
                    self.books.release(pages.len());
                    pool.change(chunk, pages, State::Unmapped);
                }
            }
        }
    }
}

impl Contender for Expandable {
    type Block = (Class, Id);

    fn allocate(&mut self, bytes: usize) -> Option<Self::Block> {
        let (class, size) = Class::of(bytes);
        let best_fit = self.pools[class as usize].best_fit(size);
        let chunk = best_fit.or_else(|| self.expand(class, size)).or_else(|| {
            self.unmap_empty_pages();
            self.expand(class, size)
        })?;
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
