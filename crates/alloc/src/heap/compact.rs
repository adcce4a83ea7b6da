//! Moving unpinned blocks together.
//!
//! All of it runs under the allocator's lock, which a pin also takes, so a block that is found
//! unpinned stays so until it has moved.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Heap, Id};
use crate::error::Cause;

/// Each sweep moves stretches of blocks this many times longer than the sweep before.
const SWEEP_GROWTH: usize = 4;

/// From this many blocks on, walking past those that are already packed takes longer than the
/// moves, so a compaction first goes on from where the last one stopped.
const LONG_WALK: usize = 1 << 10;

/// Where a sweep stopped, and the longest stretch that it would move.
#[derive(Clone, Copy)]
pub(super) struct Bookmark {
    chunk: Id,
    longest: usize,
}

/// Something that a compaction is meant to make possible.
trait Goal<T>: FnMut(&mut Heap) -> Result<T, Cause> {}
impl<T, F: FnMut(&mut Heap) -> Result<T, Cause>> Goal<T> for F {}

impl Heap {
    /// Packs everything that can move, and returns how many bytes did.
    pub fn compact(&mut self) -> usize {
        self.settle();
        let moved_before = self.stats.moved_bytes;
        let mut never = |_: &mut Heap| Err::<(), _>(Cause::Immovable);
        self.source.fence();
        self.sweep(usize::MAX, &mut never);
        self.evacuate_segments(&mut never);
        (self.stats.moved_bytes - moved_before) as usize
    }

    /// Tries `goal`, and for as long as it fails, moves more blocks and tries again.
    ///
    /// Moving the stretch of blocks between two holes joins the holes, whatever its length, so
    /// the short stretches go first.
    pub(super) fn compact_until<T>(
        &mut self,
        mut goal: impl FnMut(&mut Heap) -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        self.settle();
        if let Ok(reached) = goal(self) {
            return Ok(reached);
        }
        self.source.fence();
        if let Some(reached) = self.resume_sweep(&mut goal) {
            return Ok(reached);
        }
        let mut longest = self.stats.page_size;
        loop {
            if let Some(reached) = self.sweep(longest, &mut goal) {
                return Ok(reached);
            }
            if longest >= self.stats.live {
                break;
            }
            longest = longest.saturating_mul(SWEEP_GROWTH);
        }
        let reached = self.evacuate_segments(&mut goal);
        reached.map_or_else(|| goal(self), Ok)
    }

    fn resume_sweep<T>(&mut self, goal: &mut impl Goal<T>) -> Option<T> {
        let Bookmark { chunk, longest } = self.bookmark.take()?;
        // Its id may have passed to another chunk by now, and any in the one region will do.
        if self.block_count < LONG_WALK || self.pages.is_none() || !self.layout.is_placed(chunk) {
            return None;
        }
        self.sweep_from([chunk], longest, goal)
    }

    fn sweep<T>(&mut self, longest: usize, goal: &mut impl Goal<T>) -> Option<T> {
        // Trying the goal can release empty segments, so those are not visited.
        self.sweep_from(self.occupied_regions(), longest, goal)
    }

    /// From each of `starts` to the end of its region, slides down each stretch of at most
    /// `longest` bytes that follows a hole, until `goal` holds.
    fn sweep_from<T>(
        &mut self,
        starts: impl IntoIterator<Item = Id>,
        longest: usize,
        goal: &mut impl Goal<T>,
    ) -> Option<T> {
        // Trying the goal takes a look at every hole, so it waits until a page's worth has moved.
        let mut tried_at = self.stats.moved_bytes;
        let mut stretch = Vec::new();
        for mut chunk in starts {
            while let Some(next) = { self.layout.following(chunk).next() } {
                self.find_movable_stretch(next, longest, &mut stretch);
                stretch.iter().for_each(|&block| self.slide(block));
                chunk = stretch.last().copied().unwrap_or(next);
                if self.stats.moved_bytes - tried_at >= self.stats.page_size as u64 {
                    tried_at = self.stats.moved_bytes;
                    if let Ok(reached) = goal(self) {
                        self.bookmark = Some(Bookmark { chunk, longest });
                        return Some(reached);
                    }
                }
            }
        }
        let untried = self.stats.moved_bytes > tried_at;
        untried.then(|| goal(self).ok()).flatten()
    }

    /// The unpinned blocks that directly follow `hole`, if it is one and they are few enough bytes.
    fn find_movable_stretch(&self, hole: Id, longest: usize, stretch: &mut Vec<Id>) {
        stretch.clear();
        let layout = &self.layout;
        if !layout[hole].is_hole() {
            return;
        }
        let movable = |&id: &Id| layout[id].is_block() && layout[id].pins == 0;
        for block in layout.following(hole).take_while(movable) {
            if layout[block].end() - layout[hole].end() > longest {
                return stretch.clear();
            }
            stretch.push(block);
        }
    }

    /// Moves an unpinned block as far into the hole before it as there can be memory.
    pub(super) fn slide(&mut self, block: Id) {
        let hole = self.layout[block].before;
        if !self.layout[hole].is_hole() {
            return;
        }
        let mut to = self.layout[hole].start;
        let destination = to..to + self.layout[block].size;
        if self.back(destination).is_err() && !self.close_gap(hole) {
            to = to.max(self.page_floor(self.layout[block].start));
        }
        let from = self.layout[block].range();
        if to < from.start {
            self.copy(from, to);
            self.reseat(block, to);
        }
    }

    /// With no page to spare, the blocks after `hole` take their own pages down with them, over
    /// its whole pages. Blocks that share pages go together, so one pin among them prevents it.
    fn close_gap(&mut self, hole: Id) -> bool {
        let gap = self.whole_pages_in(self.layout[hole].range());
        let mut pages = gap.end..gap.end;
        let mut cluster = Vec::new();
        for block in self.layout.blocks_following(hole) {
            let chunk = &self.layout[block];
            if !cluster.is_empty() && chunk.start >= pages.end {
                break;
            }
            if chunk.pins > 0 {
                return false;
            }
            pages.end = self.page_ceiling(chunk.end());
            cluster.push(block);
        }
        self.release_pages_in(gap.clone());
        self.source.fence();
        // SAFETY: every block in these pages is unpinned, the source sees out all work on
        // them, and the gap below them has just been emptied of memory.
        unsafe { self.source.move_pages(pages.clone(), gap.start) };
        self.stats.source_calls += 1;
        self.mark(pages.clone(), false);
        self.mark(gap.start..gap.start + pages.len(), true);
        for block in cluster {
            self.stats.moved_bytes += self.layout[block].size as u64;
            self.reseat(block, self.layout[block].start - gap.len());
        }
        true
    }

    /// Empties segments into other ones, the most wasteful first, until `goal` holds.
    fn evacuate_segments<T>(&mut self, goal: &mut impl Goal<T>) -> Option<T> {
        if self.pages.is_some() {
            return None;
        }
        let mut segments = self.occupied_regions();
        segments.sort_by_cached_key(|&segment| Reverse(self.waste(segment)));
        for segment in segments {
            if self.evacuate(segment)
                && let Ok(reached) = goal(self)
            {
                return Some(reached);
            }
        }
        None
    }

    /// Moves a segment's blocks to other segments in use, or to a new and smaller one. Returns
    /// whether it is now empty.
    fn evacuate(&mut self, segment: Id) -> bool {
        let range = self.layout[segment].range();
        let mut remaining = range.len() - self.waste(segment);
        let blocks: Vec<_> = self.layout.blocks_following(segment).collect();
        if remaining == range.len() || blocks.iter().any(|&block| self.layout[block].pins > 0) {
            return false;
        }
        for block in blocks {
            let from = self.layout[block].range();
            let is_elsewhere = |&hole: &Id| {
                let hole = &self.layout[hole];
                !hole.fills_region() && !range.contains(&hole.start)
            };
            let mut hole = self.layout.holes_of_at_least(from.len()).find(is_elsewhere);
            if hole.is_none() && self.page_ceiling(remaining) < range.len() {
                hole = self.add_segment(remaining).ok();
            }
            let Some(hole) = hole else {
                return false;
            };
            let to = self.layout[hole].start;
            remaining -= from.len();
            self.copy(from, to);
            self.layout.vacate(block);
            self.layout.occupy(block, hole, to);
        }
        true
    }

    fn waste(&self, region: Id) -> usize {
        let chunks = self.layout.following(region).map(|id| &self.layout[id]);
        let holes = chunks.filter(|chunk| chunk.is_hole());
        holes.map(|hole| hole.size).sum()
    }

    fn occupied_regions(&self) -> Vec<Id> {
        let occupied = |&region: &Id| self.layout.blocks_following(region).next().is_some();
        self.regions.iter().copied().filter(occupied).collect()
    }

    fn copy(&mut self, from: Range<usize>, to: usize) {
        self.stats.moved_bytes += from.len() as u64;
        // SAFETY: `from` is an unpinned block, and the destination is that block or a hole, with
        // memory behind it. The source sees out the work on both.
        unsafe { self.source.copy(from, to) };
    }

    /// Records that a block now starts at `to`, in the hole before it.
    fn reseat(&mut self, block: Id, to: usize) {
        let hole = self.layout.vacate(block);
        self.layout.occupy(block, hole, to);
    }
}
