//! Taking memory from the source, and giving it back.

use std::ops::Range;

use super::{Heap, Id};
use crate::error::Cause;

impl Heap {
    /// Finds or makes a hole with memory behind its first `size` bytes, and moves no block.
    pub(super) fn supply(&mut self, size: usize) -> Result<Id, Cause> {
        let missing = |hole| self.missing_bytes(self.front_of(hole, size));
        let best_fit = self.layout.good_fit(size);
        let most_backed = || {
            let holes = self.layout.holes_of_at_least(size);
            holes.min_by_key(|&hole| missing(hole))
        };
        let choice = best_fit
            .filter(|&hole| missing(hole) <= self.unreserved())
            .or_else(most_backed);
        match choice {
            Some(hole) => self.back(self.front_of(hole, size)).map(|()| hole),
            None if self.pages.is_none() => self.add_segment(size),
            None => Err(Cause::Immovable),
        }
    }

    /// Maps the pages that `range` lacks. It begins where a hole does.
    pub(super) fn back(&mut self, range: Range<usize>) -> Result<(), Cause> {
        let Some(pages) = self.pages.as_ref().filter(|map| !map.covers(range.clone())) else {
            return Ok(());
        };
        let runs: Vec<_> = pages.missing(range.clone()).collect();
        self.afford(runs.iter().map(Range::len).sum(), range.clone())?;
        for run in runs {
            self.acquire(Some(run.start), run.len(), range.clone())?;
            let extent = run.end - self.layout[self.regions[0]].start;
            self.thrift.extent = self.thrift.extent.max(extent);
        }
        Ok(())
    }

    /// Adds a segment that holds `size`, and returns its one hole.
    pub(super) fn add_segment(&mut self, size: usize) -> Result<Id, Cause> {
        let bytes = self.page_ceiling(size);
        self.afford(bytes, 0..0)?;
        let start = self.acquire(None, bytes, 0..0)?;
        let region = self.layout.add_region(start..start + bytes);
        self.regions.push(region);
        Ok(self.layout[region].after)
    }

    /// Releases enough cache outside `keep` that `bytes` more stay under the limit.
    fn afford(&mut self, bytes: usize, keep: Range<usize>) -> Result<(), Cause> {
        self.release_at_least(bytes.saturating_sub(self.unreserved()), keep)
    }

    /// Asks the source, and if it refuses, once more after releasing all cache outside `keep`.
    fn acquire(
        &mut self,
        at: Option<usize>,
        bytes: usize,
        keep: Range<usize>,
    ) -> Result<usize, Cause> {
        loop {
            self.stats.source_calls += 1;
            // SAFETY: `back` names only pages of the region that the page map has as unmapped.
            if let Ok(start) = unsafe { self.source.acquire(at, bytes) } {
                self.mark(start..start + bytes, true);
                self.stats.reserved += bytes;
                self.stats.peak_reserved = self.stats.peak_reserved.max(self.stats.reserved);
                return Ok(start);
            }
            if self.release(self.cached(keep.clone())) == 0 {
                return Err(Cause::SourceRefused);
            }
        }
    }

    pub fn reserved_ranges(&self) -> Vec<Range<usize>> {
        let regions = self.regions.iter().map(|&id| self.layout[id].range());
        match &self.pages {
            Some(pages) => regions.flat_map(|region| pages.mapped(region)).collect(),
            None => regions.collect(),
        }
    }

    pub fn release_cache(&mut self) -> usize {
        self.settle();
        self.release(self.cached(0..0))
    }

    /// Releases whatever is mapped of some whole pages in a hole.
    pub(super) fn release_pages_in(&mut self, range: Range<usize>) {
        if let Some(pages) = &self.pages {
            self.release(pages.mapped(range).collect());
        }
    }

    /// Releases `bytes` of the cache outside `keep`, or nothing if there is not that much.
    pub(super) fn release_at_least(
        &mut self,
        bytes: usize,
        keep: Range<usize>,
    ) -> Result<(), Cause> {
        if bytes == 0 {
            return Ok(());
        }
        let mut cached = self.cached(keep);
        let mut chosen = Vec::new();
        let mut wanted = self.page_ceiling(bytes);
        while wanted > 0 {
            // Best fit comes last to the far ends of the largest holes, so those go first.
            let mut run = cached.pop().ok_or(Cause::Immovable)?;
            if self.pages.is_some() {
                run.start = run.end - run.len().min(wanted);
            }
            wanted = wanted.saturating_sub(run.len());
            chosen.push(run);
        }
        self.release(chosen);
        Ok(())
    }

    /// The segments, or runs of mapped pages, that hold no block, those of smaller holes first.
    /// `keep` begins where a hole does, and the pages that it touches are left out.
    fn cached(&self, keep: Range<usize>) -> Vec<Range<usize>> {
        let mut cached = Vec::new();
        for hole in self.layout.holes_of_at_least(self.stats.page_size) {
            let hole = &self.layout[hole];
            let mut range = hole.range();
            if range.start == keep.start {
                range.start = keep.end;
            }
            match &self.pages {
                Some(pages) => cached.extend(pages.mapped(self.whole_pages_in(range))),
                None if hole.fills_region() => cached.push(range),
                None => {}
            }
        }
        cached
    }

    /// Gives back pages or segments that hold no block, and returns how much it was.
    fn release(&mut self, mut ranges: Vec<Range<usize>>) -> usize {
        if ranges.is_empty() {
            return 0;
        }
        self.source.fence();
        for range in &ranges {
            // SAFETY: the range is whole pages or a whole segment, no block lies in it, and the
            // source sees out all work on the blocks that once did.
            unsafe { self.source.release(range.clone()) };
            self.mark(range.clone(), false);
        }
        if self.pages.is_none() {
            ranges.sort_unstable_by_key(|range| range.start);
            let layout = &mut self.layout;
            self.regions.retain(|&region| {
                let found = ranges.binary_search_by_key(&layout[region].start, |range| range.start);
                found.inspect(|_| layout.remove_region(region)).is_err()
            });
        }
        let bytes = ranges.iter().map(Range::len).sum();
        self.stats.source_calls += ranges.len() as u64;
        self.stats.reserved -= bytes;
        self.thrift.extent = self.thrift.extent.min(self.stats.reserved);
        bytes
    }

    pub(super) fn mark(&mut self, range: Range<usize>, mapped: bool) {
        if let Some(pages) = &mut self.pages {
            pages.set(range, mapped);
        }
    }

    #[inline]
    pub(super) fn is_backed(&self, range: Range<usize>) -> bool {
        self.pages.as_ref().is_none_or(|pages| pages.covers(range))
    }

    pub(super) fn missing_bytes(&self, range: Range<usize>) -> usize {
        let sum = |pages: &super::PageMap| pages.missing(range).map(|run| run.len()).sum();
        self.pages.as_ref().map_or(0, sum)
    }

    pub(super) fn unreserved(&self) -> usize {
        self.stats.usable() - self.stats.reserved
    }

    #[inline]
    pub(super) fn front_of(&self, hole: Id, size: usize) -> Range<usize> {
        let start = self.layout[hole].start;
        start..start + size
    }

    pub(super) fn whole_pages_in(&self, range: Range<usize>) -> Range<usize> {
        self.page_ceiling(range.start)..self.page_floor(range.end)
    }

    pub(super) fn page_floor(&self, address: usize) -> usize {
        address & !(self.stats.page_size - 1)
    }

    pub(super) fn page_ceiling(&self, address: usize) -> usize {
        address.next_multiple_of(self.stats.page_size)
    }
}
