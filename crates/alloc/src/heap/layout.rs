//! Which addresses are blocks and which are holes. Nothing here knows what is behind them.

use std::iter::successors;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut, Range};

use super::Id;
use super::bins::{Bins, class_of, is_one_size};

/// How many holes of one class are compared in search of the best fit.
const CANDIDATES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Block,
    Hole,
    /// Stands for a whole region, and closes the ring of its chunks.
    Region,
}

/// A stretch of addresses. A region's chunks form a ring in address order, in which no two holes
/// are neighbours. The holes of a size class form a list.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub start: usize,
    pub size: usize,
    pub kind: Kind,
    pub pins: u32,
    pub before: Id,
    pub after: Id,
    class: u16,
    previous_in_class: Option<Id>,
    next_in_class: Option<Id>,
}

impl Chunk {
    fn alone(id: Id, kind: Kind, range: Range<usize>) -> Self {
        Self {
            start: range.start,
            size: range.len(),
            kind,
            pins: 0,
            before: id,
            after: id,
            class: 0,
            previous_in_class: None,
            next_in_class: None,
        }
    }

    pub fn end(&self) -> usize {
        self.start + self.size
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }

    pub fn is_hole(&self) -> bool {
        self.kind == Kind::Hole
    }

    /// Whether its only neighbour is its region.
    pub fn fills_region(&self) -> bool {
        self.before == self.after
    }

    pub fn is_block(&self) -> bool {
        self.kind == Kind::Block
    }
}

pub struct Layout {
    chunks: Vec<Chunk>,
    /// The discarded chunks form a list, as if they were a class.
    first_spare: Option<Id>,
    bins: Bins,
}

impl Layout {
    pub fn new() -> Self {
        Self {
            chunks: Vec::new(),
            first_spare: None,
            bins: Bins::new(),
        }
    }

    /// A chunk that is in no region yet.
    #[inline]
    pub fn create(&mut self, kind: Kind, range: Range<usize>) -> Id {
        let id = self.first_spare.unwrap_or_else(|| self.add_spare());
        self.first_spare = self[id].next_in_class;
        self[id] = Chunk::alone(id, kind, range);
        id
    }

    #[cold]
    fn add_spare(&mut self) -> Id {
        let count = u32::try_from(self.chunks.len() + 1).ok();
        let id = Id(count.and_then(NonZeroU32::new).expect("under 2^32 blocks"));
        self.chunks.push(Chunk::alone(id, Kind::Hole, 0..0));
        id
    }

    /// Forgets a chunk that is in no region any more.
    #[inline]
    pub fn discard(&mut self, id: Id) {
        self[id].size = 0;
        self[id].next_in_class = self.first_spare.replace(id);
    }

    /// Whether an id, which may have been discarded, names a chunk that is in a region.
    pub fn is_placed(&self, id: Id) -> bool {
        self[id].size > 0
    }

    /// Adds a region that is one hole.
    pub fn add_region(&mut self, range: Range<usize>) -> Id {
        let region = self.create(Kind::Region, range.clone());
        self.add_hole(range, region);
        region
    }

    /// Removes a region that is one hole.
    pub fn remove_region(&mut self, region: Id) {
        self.remove_hole(self[region].after);
        self.discard(region);
    }

    /// Puts a block that is in no region at `start`, which is inside `hole`.
    pub fn occupy(&mut self, block: Id, hole: Id, start: usize) {
        let space = self[hole].range();
        self[block].start = start;
        self.link(block, hole);
        if space.start < start {
            self.add_hole(space.start..start, block);
        }
        match self[block].end() {
            end if end < space.end => self.resize_hole(hole, end..space.end),
            _ => self.remove_hole(hole),
        }
    }

    /// Makes a block of the first `size` bytes of a hole.
    #[inline]
    pub fn take_front(&mut self, hole: Id, size: usize) -> Id {
        let space = self[hole].range();
        if space.len() == size {
            self.leave_class(hole);
            self[hole].kind = Kind::Block;
            return hole;
        }
        let block = self.create(Kind::Block, space.start..space.start + size);
        self.link(block, hole);
        self.resize_hole(hole, space.start + size..space.end);
        block
    }

    /// Takes a block out of its region, and returns the hole that now covers its place.
    pub fn vacate(&mut self, block: Id) -> Id {
        let stand_in = self.create(Kind::Block, self[block].range());
        self.link(stand_in, block);
        self.unlink(block);
        self.dissolve(stand_in)
    }

    /// Forgets an unpinned block, and returns the hole that now covers its place.
    #[inline]
    pub fn dissolve(&mut self, block: Id) -> Id {
        let (before, after) = (self[block].before, self[block].after);
        let (hole, space) = match (self[before].is_hole(), self[after].is_hole()) {
            (false, false) => {
                self[block].kind = Kind::Hole;
                self.enter_class(block, class_of(self[block].size));
                return block;
            }
            (true, false) => (before, self[before].start..self[block].end()),
            (false, true) => (after, self[block].start..self[after].end()),
            (true, true) => {
                let space = self[before].start..self[after].end();
                self.remove_hole(before);
                (after, space)
            }
        };
        self.unlink(block);
        self.discard(block);
        self.resize_hole(hole, space);
        hole
    }

    /// The smallest hole that holds `size`, among the first few of the nearest class. Looking at
    /// only a few keeps the time constant.
    #[inline]
    pub fn good_fit(&self, size: usize) -> Option<Id> {
        let mut class = class_of(size);
        loop {
            class = self.bins.occupied_from(class)?;
            if is_one_size(class) {
                return self.bins.first(class);
            }
            let (mut best, mut least_spare) = (None, usize::MAX);
            for hole in self.holes_in_class(class).take(CANDIDATES) {
                match self[hole].size.checked_sub(size) {
                    Some(0) => return Some(hole),
                    Some(spare) if spare < least_spare => (best, least_spare) = (Some(hole), spare),
                    _ => {}
                }
            }
            if best.is_some() {
                return best;
            }
            class += 1;
        }
    }

    /// Every hole that holds `size`, smaller classes first.
    pub fn holes_of_at_least(&self, size: usize) -> impl Iterator<Item = Id> {
        let lowest = self.bins.occupied_from(class_of(size));
        successors(lowest, |class| self.bins.occupied_from(class + 1))
            .flat_map(|class| self.holes_in_class(class))
            .filter(move |&hole| self[hole].size >= size)
    }

    /// The chunks that follow `id`, to the end of its region. For a region, that is all of them.
    pub fn following(&self, id: Id) -> impl Iterator<Item = Id> {
        successors(Some(self[id].after), |&id| Some(self[id].after))
            .take_while(|&id| self[id].kind != Kind::Region)
    }

    /// The blocks that follow `id`, to the end of its region.
    pub fn blocks_following(&self, id: Id) -> impl Iterator<Item = Id> {
        self.following(id).filter(|&id| self[id].is_block())
    }

    fn holes_in_class(&self, class: usize) -> impl Iterator<Item = Id> {
        successors(self.bins.first(class), |&hole| self[hole].next_in_class)
    }

    fn add_hole(&mut self, range: Range<usize>, after: Id) -> Id {
        let hole = self.create(Kind::Hole, range);
        self.link(hole, after);
        self.enter_class(hole, class_of(self[hole].size));
        hole
    }

    fn remove_hole(&mut self, hole: Id) {
        self.leave_class(hole);
        self.unlink(hole);
        self.discard(hole);
    }

    #[inline(always)]
    fn resize_hole(&mut self, hole: Id, range: Range<usize>) {
        (self[hole].start, self[hole].size) = (range.start, range.len());
        let class = class_of(range.len());
        if class != usize::from(self[hole].class) {
            self.leave_class(hole);
            self.enter_class(hole, class);
        }
    }

    /// Puts `id` into a ring, just ahead of `after`.
    fn link(&mut self, id: Id, after: Id) {
        let before = self[after].before;
        (self[id].before, self[id].after) = (before, after);
        self[before].after = id;
        self[after].before = id;
    }

    fn unlink(&mut self, id: Id) {
        let Chunk { before, after, .. } = self[id];
        self[before].after = after;
        self[after].before = before;
    }

    #[inline(always)]
    fn enter_class(&mut self, hole: Id, class: usize) {
        self[hole].class = class as u16;
        let next = self.bins.first(class);
        (self[hole].previous_in_class, self[hole].next_in_class) = (None, next);
        if let Some(next) = next {
            self[next].previous_in_class = Some(hole);
        }
        self.bins.set_first(class, Some(hole));
    }

    #[inline(always)]
    fn leave_class(&mut self, hole: Id) {
        let (previous, next) = (self[hole].previous_in_class, self[hole].next_in_class);
        if let Some(next) = next {
            self[next].previous_in_class = previous;
        }
        match previous {
            Some(previous) => self[previous].next_in_class = next,
            None => self.bins.set_first(self[hole].class.into(), next),
        }
    }
}

impl Index<Id> for Layout {
    type Output = Chunk;

    fn index(&self, id: Id) -> &Chunk {
        debug_assert!(id.index() < self.chunks.len());
        // SAFETY: an id is made only with its chunk, no chunk is ever removed, and a block goes
        // back only to the heap that it came from.
        unsafe { self.chunks.get_unchecked(id.index()) }
    }
}

impl IndexMut<Id> for Layout {
    fn index_mut(&mut self, id: Id) -> &mut Chunk {
        debug_assert!(id.index() < self.chunks.len());
        // SAFETY: as for `index`.
        unsafe { self.chunks.get_unchecked_mut(id.index()) }
    }
}
