//! Random sequences of calls on real memory, checked after each against a list of blocks.

use plimsoll_alloc::{ALIGNMENT, Allocator, Block, Cause, Pinned, Usage};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::strict::{PAGE, Shape, Strict, Watch};
use crate::support::{Filled, counting, host};

const LIMIT: usize = 24 * PAGE + 1000;

#[derive(Clone, Debug)]
enum Call {
    Allocate(usize, Usage),
    /// Asks for all the room that is left, but for this many bytes, and frees it.
    AllocateTheRest(usize),
    Free(Index),
    SetUsage(Index, Usage),
    SetLimit(usize),
    ReleaseCache,
    Compact,
}

/// Calls, each with a bit mask of the blocks that are pinned during it.
fn calls(pins: impl Strategy<Value = u64>) -> impl Strategy<Value = Vec<(Call, u64)>> {
    let usage = || prop::sample::select(Usage::ALL);
    let size = prop_oneof![0..600_usize, 0..PAGE, 0..2 * PAGE, 0..6 * PAGE];
    let call = prop_oneof![
        20 => (size, usage()).prop_map(|(bytes, usage)| Call::Allocate(bytes, usage)),
        2 => prop_oneof![Just(0), 0..3 * PAGE].prop_map(Call::AllocateTheRest),
        14 => any::<Index>().prop_map(Call::Free),
        1 => (any::<Index>(), usage()).prop_map(|(at, usage)| Call::SetUsage(at, usage)),
        1 => (0..2 * LIMIT).prop_map(Call::SetLimit),
        2 => Just(Call::ReleaseCache),
        1 => Just(Call::Compact),
    ];
    prop::collection::vec((call, pins), 0..150)
}

fn some_pins() -> impl Strategy<Value = u64> {
    any::<[u64; 2]>().prop_map(|[a, b]| a & b)
}

/// Addresses to spare, exactly as many as the limit needs, and too few.
fn paged() -> impl Strategy<Value = Shape> {
    prop::sample::select(&[1000, 24, 16][..]).prop_map(Shape::Pages)
}

fn capacities() -> impl Strategy<Value = usize> {
    prop::sample::select(&[1000 * PAGE, 13 * PAGE][..])
}

fn aligned(block: &Block) -> usize {
    block.len().next_multiple_of(ALIGNMENT)
}

struct Model {
    allocator: Allocator,
    watch: Watch,
    shape: Shape,
    /// What the source can give, by its memory and its addresses.
    capacity: usize,
    blocks: Vec<(Filled, Usage)>,
}

impl Model {
    fn run(shape: Shape, capacity: usize, calls: Vec<(Call, u64)>) {
        let watch = Watch::default();
        watch.ledger().limit = LIMIT;
        let mut model = Self {
            allocator: Allocator::new(Strict::new(shape, capacity, &watch), LIMIT),
            watch: watch.clone(),
            shape,
            capacity: match shape {
                Shape::Pages(count) => capacity.min(count * PAGE),
                Shape::Segments => capacity,
            },
            blocks: Vec::new(),
        };
        for (tag, (call, pins)) in (0..).zip(calls) {
            let moved = model.allocator.stats().moved_bytes;
            model.watch.ledger().work_queued = true;
            model.apply(call, pins, tag);
            model.check_books();
            model.check_addresses();
            if model.allocator.stats().moved_bytes > moved {
                model.check_contents();
            }
        }
        model.check_contents();
        drop(model);
        assert_eq!(watch.ledger().held(), 0);
    }

    fn apply(&mut self, call: Call, pins: u64, tag: u64) {
        let room = self.room(self.allocator.limit());
        match call {
            Call::Allocate(bytes, usage) => {
                let block = self.allocate(bytes, usage, pins);
                self.blocks
                    .extend(block.map(|block| (Filled::new(block, tag), usage)));
            }
            Call::AllocateTheRest(spare) => {
                let bytes = room.unwrap().saturating_sub(spare);
                let block = self.allocate(bytes, Usage::Scratch, pins);
                block.map(|block| Filled::new(block, tag));
            }
            Call::Free(_) | Call::SetUsage(..) if self.blocks.is_empty() => {}
            Call::Free(at) => self.blocks.remove(at.index(self.blocks.len())).0.check(),
            Call::SetUsage(at, usage) => {
                let (filled, booked) = at.get_mut(&mut self.blocks);
                filled.block.set_usage(usage);
                *booked = usage;
            }
            Call::SetLimit(limit) => self.set_limit(limit, pins),
            Call::ReleaseCache => {
                let reserved = self.allocator.stats().reserved;
                let released = self.allocator.release_cache();
                assert_eq!(self.allocator.stats().reserved, reserved - released);
                assert_eq!(self.allocator.release_cache(), 0);
            }
            Call::Compact => self.compact(pins),
        }
    }

    fn allocate(&self, bytes: usize, usage: Usage, pins: u64) -> Option<Block> {
        let limit = self.allocator.limit();
        let fits = bytes <= self.room(limit).unwrap();
        match self.with_pins(pins, || self.allocator.allocate(bytes, usage)) {
            Ok(block) => {
                assert!(fits);
                assert_eq!(block.len(), bytes);
                Some(block)
            }
            Err(error) => {
                assert!(!(fits && self.can_pack(pins)), "{error}");
                let over_limit = self.live() + bytes > limit - limit % PAGE;
                assert_eq!(error.cause() == Cause::Limit, over_limit);
                assert_eq!((error.requested, error.live), (bytes, self.live()));
                None
            }
        }
    }

    fn set_limit(&self, limit: usize, pins: u64) {
        let old = self.allocator.limit();
        let fits = self.room(limit).is_some();
        let outcome = self.with_pins(pins, || self.allocator.set_limit(limit));
        assert!(outcome.is_ok() == fits || (fits && !self.can_pack(pins)));
        assert_eq!(self.allocator.limit(), outcome.map_or(old, |()| limit));
        self.watch.ledger().limit = self.allocator.limit();
    }

    fn compact(&self, pins: u64) {
        let before = self.allocator.stats().moved_bytes;
        let moved = self.with_pins(pins, || self.allocator.compact());
        assert_eq!(self.allocator.stats().moved_bytes, before + moved as u64);
        if self.can_pack(pins) {
            assert_eq!(self.allocator.compact(), 0);
        }
    }

    fn with_pins<T>(&self, pins: u64, action: impl FnOnce() -> T) -> T {
        let chosen = (0..64)
            .zip(&self.blocks)
            .filter(|(n, _)| pins >> n & 1 == 1);
        let blocks: Vec<&Block> = chosen.map(|(_, (filled, _))| &filled.block).collect();
        let guards: Vec<Pinned> = blocks.iter().map(|block| block.pin()).collect();
        let result = action();
        for (block, guard) in blocks.iter().zip(guards) {
            assert_eq!(block.pin().address(), guard.address(), "moved when pinned");
        }
        result
    }

    fn can_pack(&self, pins: u64) -> bool {
        pins == 0 && matches!(self.shape, Shape::Pages(_))
    }

    fn live(&self) -> usize {
        self.blocks.iter().map(|(f, _)| aligned(&f.block)).sum()
    }

    fn room(&self, limit: usize) -> Option<usize> {
        let usable = self.capacity.min(limit - limit % PAGE);
        usable.checked_sub(self.live())
    }

    fn check_books(&self) {
        let stats = self.allocator.stats();
        assert_eq!(stats.live, self.live());
        assert_eq!(stats.reserved, self.watch.ledger().held());
        let ranges = self.allocator.reserved_ranges();
        assert_eq!(
            ranges.iter().map(|r| r.len()).sum::<usize>(),
            stats.reserved
        );
        assert!(stats.live <= stats.reserved && stats.reserved <= stats.limit);
        for usage in Usage::ALL.iter().copied() {
            let blocks = self.blocks.iter().filter(|(_, booked)| *booked == usage);
            let bytes: usize = blocks.map(|(filled, _)| aligned(&filled.block)).sum();
            assert_eq!(stats.live_by(usage), bytes);
        }
        let at_peak = Vec::from_iter(Usage::ALL.iter().map(|&usage| stats.at_peak_by(usage)));
        assert_eq!(at_peak.iter().sum::<usize>(), stats.peak_live);
    }

    fn check_addresses(&self) {
        let mut ranges = Vec::new();
        for (Filled { block, .. }, _) in &self.blocks {
            let start = block.pin().address();
            assert!(start != 0 && start.is_multiple_of(ALIGNMENT));
            ranges.extend((!block.is_empty()).then(|| start..start + block.len()));
        }
        ranges.sort_by_key(|range| range.start);
        assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
        if matches!(self.shape, Shape::Segments) {
            let ledger = self.watch.ledger();
            assert!(ranges.into_iter().all(|r| ledger.has_in_one_piece(r)));
        }
    }

    fn check_contents(&self) {
        self.blocks.iter().for_each(|(filled, _)| filled.check());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1876),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_fits_is_granted_when_nothing_is_pinned(
        shape in paged(), capacity in capacities(), calls in calls(Just(0))
    ) {
        Model::run(shape, capacity, calls);
    }

    #[test]
    fn compaction_works_round_pinned_blocks(
        shape in paged(), capacity in capacities(), calls in calls(prop_oneof![Just(0), some_pins()])
    ) {
        Model::run(shape, capacity, calls);
    }

    #[test]
    fn blocks_never_straddle_segments(
        capacity in capacities(), calls in calls(prop_oneof![Just(0), some_pins()])
    ) {
        Model::run(Shape::Segments, capacity, calls);
    }

    #[test]
    fn counting_keeps_the_same_books_as_host_pages(calls in calls(Just(0))) {
        let [real, counted] = [host(LIMIT), counting(LIMIT)].map(|allocator| {
            let mut blocks = Vec::new();
            let books_after = |(call, _): &(Call, u64)| {
                match *call {
                    Call::Allocate(bytes, usage) => blocks.extend(allocator.allocate(bytes, usage)),
                    Call::Free(at) if !blocks.is_empty() => drop(blocks.remove(at.index(blocks.len()))),
                    Call::SetLimit(limit) => drop(allocator.set_limit(limit)),
                    Call::ReleaseCache => _ = allocator.release_cache(),
                    _ => {}
                }
                allocator.stats()
            };
            calls.iter().map(books_after).collect::<Vec<_>>()
        });
        prop_assert_eq!(real, counted);
    }
}
