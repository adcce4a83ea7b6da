//! Placing blocks under a limit.
//!
//! Blocks and holes tile *regions*: the one address range of a paged source, or each segment of a
//! segmented one. A request takes the hole that fits best. Only if that lacks memory does it go on
//! to `supply`, which gets some from the source, and then to `compact`, which moves blocks.

mod bins;
mod compact;
mod layout;
mod page_map;
mod supply;
mod vacancy;

pub(crate) use layout::Id;
use layout::{Kind, Layout};
use page_map::PageMap;

use crate::ALIGNMENT;
use crate::error::Cause;
use crate::source::Source;
use crate::stats::Stats;
use crate::usage::Usage;

pub(crate) struct Heap {
    pub stats: Stats,
    source: Box<dyn Source>,
    layout: Layout,
    regions: Vec<Id>,
    /// `None` for a segmented source, whose regions have memory throughout.
    pages: Option<PageMap>,
    /// The most that the regions could ever hold.
    capacity: usize,
}

impl Heap {
    pub fn new(source: Box<dyn Source>, limit: usize) -> Self {
        let page_size = source.page_size(limit);
        assert!(
            page_size.is_power_of_two() && page_size >= ALIGNMENT,
            "a source's page size must be a power of two, at least {ALIGNMENT}"
        );
        let mut heap = Self {
            stats: Stats {
                limit,
                page_size,
                ..Stats::default()
            },
            source,
            layout: Layout::new(),
            regions: Vec::new(),
            pages: None,
            capacity: isize::MAX as usize,
        };
        if let Some(range) = heap.source.address_range() {
            let range = heap.whole_pages_in(range);
            heap.pages = Some(PageMap::new(range.start, page_size));
            heap.capacity = range.len();
            if !range.is_empty() {
                heap.regions.push(heap.layout.add_region(range));
            }
        }
        heap
    }

    pub fn allocate(&mut self, bytes: usize, usage: Usage) -> Result<Id, Cause> {
        if bytes == 0 {
            return Ok(self.layout.create(Kind::Block(usage), ALIGNMENT..ALIGNMENT));
        }
        let size = self.admit(bytes)?;
        let hole = match self.layout.good_fit(size) {
            Some(hole) if self.is_backed(self.front_of(hole, size)) => hole,
            _ => self.make_room(size)?,
        };
        let block = self.layout.create(Kind::Block(usage), 0..size);
        self.layout.occupy(block, hole, self.layout[hole].start);
        self.stats.add_live(size, usage);
        Ok(block)
    }

    /// The aligned size of a request, unless no amount of releasing and moving could meet it.
    fn admit(&self, bytes: usize) -> Result<usize, Cause> {
        let fits_in = |room: usize| bytes <= room - self.stats.live;
        if !fits_in(self.stats.usable()) {
            Err(Cause::Limit)
        } else if !fits_in(self.capacity) {
            Err(Cause::SourceRefused)
        } else {
            Ok(bytes.next_multiple_of(ALIGNMENT))
        }
    }

    /// A hole with memory behind its first `size` bytes, by the cheapest means that works.
    #[cold]
    fn make_room(&mut self, size: usize) -> Result<Id, Cause> {
        self.compact_until(|heap| heap.supply(size))
    }

    pub fn free(&mut self, block: Id) {
        let size = self.layout[block].size;
        self.stats.remove_live(size, self.usage(block));
        if size > 0 {
            self.layout.vacate(block);
        }
        self.layout.discard(block);
    }

    pub fn set_limit(&mut self, limit: usize) -> Result<(), Cause> {
        let page_size = self.source.page_size(limit).min(self.stats.page_size);
        if self.stats.live > limit - limit % page_size {
            return Err(Cause::Limit);
        }
        if page_size < self.stats.page_size {
            self.pages = self.pages.as_ref().map(|map| map.subdivided(page_size));
            self.stats.page_size = page_size;
        }
        self.compact_until(|heap| {
            heap.release_at_least(heap.stats.reserved.saturating_sub(limit), 0..0)
        })?;
        self.stats.limit = limit;
        Ok(())
    }

    pub fn usage(&self, block: Id) -> Usage {
        match self.layout[block].kind {
            Kind::Block(usage) => usage,
            _ => unreachable!("only the ids of blocks leave the heap"),
        }
    }

    pub fn set_usage(&mut self, block: Id, usage: Usage) {
        let size = self.layout[block].size;
        self.stats.remove_live(size, self.usage(block));
        self.stats.add_live(size, usage);
        self.layout[block].kind = Kind::Block(usage);
    }

    /// Adds a pin, and returns the block's address.
    pub fn pin(&mut self, block: Id) -> usize {
        let chunk = &mut self.layout[block];
        chunk.pins = chunk.pins.checked_add(1).expect("under 2^32 pins");
        chunk.start
    }

    pub fn unpin(&mut self, block: Id) {
        self.layout[block].pins -= 1;
    }

    /// Every block that is not empty, with its size.
    pub fn blocks(&self) -> impl Iterator<Item = (Id, usize)> {
        let regions = self.regions.iter();
        regions
            .flat_map(|&region| self.layout.blocks_following(region))
            .map(|block| (block, self.layout[block].size))
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // Blocks keep the heap alive, so by now everything is cache.
        self.release_cache();
    }
}
