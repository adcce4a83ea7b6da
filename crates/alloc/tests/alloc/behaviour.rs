//! What a user of the allocator can count on, one case at a time.

use plimsoll_alloc::{Allocator, Cause, Counting, HostPages, OutOfMemory, Usage, host_memory};

use crate::strict::{PAGE, Shape, Strict, Watch};
use crate::support::*;

fn cause_of_refusing(allocator: &Allocator, bytes: usize) -> Cause {
    let refusal = allocator.allocate(bytes, Usage::Scratch).unwrap_err();
    refusal.cause()
}

fn fill_with(allocator: &Allocator, count: usize, bytes: usize) -> Vec<Filled> {
    let blocks = take_many(allocator, count, bytes).into_iter();
    (0..).zip(blocks).map(|(n, b)| Filled::new(b, n)).collect()
}

#[test]
fn small_survivors_do_not_block_a_large_request() {
    let allocator = host(16 * MIB);
    drop(take(&allocator, 15 * MIB));
    // One survivor is left in every page, so releasing the cache gains nothing.
    let small = fill_with(&allocator, 15 * KIB, KIB);
    let survivors: Vec<_> = small.into_iter().step_by(32).collect();
    assert_eq!(allocator.release_cache(), 0);

    Filled::new(take(&allocator, 15 * MIB), 1 << 20).check();
    survivors.iter().for_each(Filled::check);
    assert!(allocator.stats().peak_reserved <= 16 * MIB);
}

#[test]
fn blocks_pack_even_with_no_page_to_spare() {
    let watch = Watch::default();
    watch.ledger().limit = 16 * PAGE;
    let source = Strict::new(Shape::Pages(100), usize::MAX, &watch);
    let allocator = Allocator::new(source, 16 * PAGE);
    let block_after_a_gap = |tag| {
        let gap = take(&allocator, PAGE + if tag == 0 { 0 } else { PAGE / 4 });
        (gap, Filled::new(take(&allocator, PAGE * 3 / 4), tag))
    };
    let (gaps, blocks): (Vec<_>, Vec<_>) = (0..8).map(block_after_a_gap).unzip();
    drop(gaps);
    // Each block now starts a page of its own, and no two fit in one.
    allocator.set_limit(8 * PAGE).unwrap();
    watch.ledger().limit = 8 * PAGE;
    assert_eq!(allocator.stats().moved_bytes, 0);

    Filled::new(take(&allocator, 2 * PAGE), 8).check();
    blocks.iter().for_each(Filled::check);
}

#[test]
fn releasing_pages_is_preferred_to_moving_blocks() {
    let allocator = counting(16 * MIB);
    let _kept = every_other(take_many(&allocator, 16, MIB));
    let _large = take(&allocator, 8 * MIB);
    assert_eq!(allocator.stats().moved_bytes, 0);
}

#[test]
fn compaction_moves_short_stretches_and_stops_when_the_request_fits() {
    let allocator = counting(16 * MIB);
    let first_hole = take(&allocator, KIB);
    let _large = take(&allocator, 8 * MIB - KIB);
    let _small = every_other(take_many(&allocator, 8 * KIB, KIB));
    drop(first_hole);

    let _request = take(&allocator, 128 * KIB);
    let moved = allocator.stats().moved_bytes as usize;
    assert!((127 * KIB..=256 * KIB).contains(&moved), "{moved}");
}

#[test]
fn pins_that_split_the_free_space_are_named_as_the_cause() {
    let allocator = counting(16 * MIB);
    let blocks = every_other(take_many(&allocator, 16 * KIB, KIB));
    let pins: Vec<_> = blocks.iter().map(|block| block.pin()).collect();
    assert_eq!(cause_of_refusing(&allocator, MIB), Cause::Immovable);
    let refusal = allocator.set_limit(9 * MIB).unwrap_err();
    assert_eq!(refusal.cause(), Cause::Immovable);
    assert_eq!(allocator.limit(), 16 * MIB);

    drop(pins);
    assert!(allocator.allocate(8 * MIB, Usage::Scratch).is_ok());
}

#[test]
fn memory_grows_on_demand_and_two_allocators_share_a_machine() {
    let limit = host_memory().total;
    let both = [host(limit), host(limit)];
    assert!(both.iter().all(|each| each.stats().reserved == 0));
    let blocks = [0, 1].map(|n| Filled::new(take(&both[n], 3 * MIB), n as u64));
    blocks.iter().for_each(Filled::check);
    assert!(both.iter().all(|each| each.stats().reserved == 4 * MIB));
}

#[test]
fn a_repeated_step_makes_no_call_to_the_source() {
    let allocator = counting(usize::MAX);
    let step = || {
        let sizes = (1..200).map(|n| n * n * 7919 % (9 * MIB));
        let saved = sizes.map(|bytes| (take(&allocator, bytes / 3), take(&allocator, bytes)).1);
        drop(saved.collect::<Vec<_>>());
        allocator.stats().source_calls
    };
    let calls = step();
    assert!(calls > 0);
    assert_eq!([step(), step()], [calls; 2]);
}

#[test]
fn the_limit_holds_over_a_source_that_never_refuses() {
    let allocator = counting(GIB);
    let _all = take(&allocator, GIB);
    assert_eq!(cause_of_refusing(&allocator, 1), Cause::Limit);
    assert_eq!(allocator.stats().peak_reserved, GIB);
}

#[test]
fn a_refusal_by_the_source_is_handled_like_the_limit() {
    let allocator = Allocator::new(Counting::with_capacity(16 * MIB), usize::MAX);
    let _kept = every_other(take_many(&allocator, 64, 256 * KIB));
    let _rest = take(&allocator, 8 * MIB);
    assert_eq!(cause_of_refusing(&allocator, 1), Cause::SourceRefused);
}

#[test]
fn empty_blocks_need_no_memory() {
    let allocator = host(0);
    let block = take(&allocator, 0);
    assert_eq!((block.len(), block.pin().address()), (0, 256));
    assert_eq!(allocator.stats().reserved, 0);
    assert_eq!(cause_of_refusing(&allocator, 1), Cause::Limit);
}

#[test]
fn absurd_sizes_are_refused() {
    let segmented = Allocator::new(Counting::new().segmented(), usize::MAX);
    for allocator in [host(usize::MAX), counting(usize::MAX), segmented] {
        let _block = take(&allocator, 1);
        for bytes in [usize::MAX, usize::MAX - 255, usize::MAX / 2, usize::MAX / 4] {
            assert!(allocator.allocate(bytes, Usage::Scratch).is_err());
        }
        assert_eq!(allocator.stats().peak_reserved, 2 * MIB);
    }
}

#[test]
fn pages_scale_with_the_limit() {
    let page_under = |limit| counting(limit).stats().page_size;
    assert!(page_under(300 * KIB) <= 64 * KIB);
    assert_eq!(page_under(100 * MIB), 256 * KIB);
    assert_eq!(page_under(100 * GIB), 2 * MIB);
}

#[test]
fn a_limit_can_fall_below_one_of_the_old_pages_and_rise_past_the_first() {
    let allocator = host(GIB);
    let block = Filled::new(take(&allocator, 100 * KIB), 7);
    allocator.set_limit(256 * KIB).unwrap();
    assert!(allocator.stats().reserved <= 256 * KIB);
    let _rest = take(&allocator, 156 * KIB);
    block.check();

    let allocator = host(256 * KIB);
    allocator.set_limit(8 * MIB).unwrap();
    Filled::new(take(&allocator, 8 * MIB), 8).check();
}

#[test]
fn host_pages_have_room_for_the_limit() {
    let memory = host_memory();
    assert!(0 < memory.available && memory.available <= memory.total);
    assert!(HostPages::new(memory.total).unwrap().capacity() >= memory.total);
}

#[test]
fn peaks_remember_their_split_until_reset() {
    let allocator = counting(GIB);
    let weights = allocator.allocate(MIB, Usage::Weights).unwrap();
    drop(take(&allocator, 5 * MIB));
    weights.set_usage(Usage::State);
    allocator.release_cache();
    let stats = allocator.stats();
    assert_eq!((stats.peak_live, stats.peak_reserved), (6 * MIB, 6 * MIB));
    assert_eq!(stats.at_peak_by(Usage::Weights), MIB);
    assert_eq!(stats.at_peak_by(Usage::Activations), 5 * MIB);

    allocator.reset_peaks();
    let stats = allocator.stats();
    assert_eq!((stats.peak_live, stats.peak_reserved), (MIB, 2 * MIB));
    assert_eq!(stats.at_peak_by(weights.usage()), MIB);
}

#[test]
fn an_injected_shortage_lasts_until_the_cache_is_released() {
    let allocator = counting(MIB);
    allocator.refuse_from(Some(2));
    let _first = take(&allocator, 1);
    allocator.release_cache();
    let _second = take(&allocator, 1);
    assert_eq!(cause_of_refusing(&allocator, 1), Cause::Injected);
    allocator.compact();
    allocator.set_limit(MIB / 2).unwrap();
    assert_eq!(cause_of_refusing(&allocator, 0), Cause::Injected);

    allocator.release_cache();
    let _third = take(&allocator, 1);
    allocator.refuse_from(Some(0));
    allocator.refuse_from(None);
    let _fourth = take(&allocator, 1);
    let stats = allocator.stats();
    assert_eq!((stats.allocations, stats.refusals), (4, 2));
}

#[test]
fn an_attempt_refused_at_any_allocation_leaves_live_bytes_as_they_were() {
    let allocator = counting(MIB);
    let _weights = take(&allocator, 4 * KIB);
    for nth in 0..10 {
        allocator.refuse_from(Some(nth));
        let attempt = (1..=10).map(|n| allocator.allocate(n * KIB, Usage::Activations));
        let refusal = attempt.collect::<Result<Vec<_>, _>>().unwrap_err();
        assert_eq!(refusal.requested, (nth as usize + 1) * KIB);
        assert_eq!(allocator.stats().live, 4 * KIB);
    }
}

#[test]
fn errors_are_small_and_say_where_the_memory_went() {
    let allocator = counting(4 * MIB);
    let _weights = allocator.allocate(MIB, Usage::Weights).unwrap();
    let _activations = take(&allocator, 2 * MIB);
    let in_use = "3.0 MiB in use (weights 1.0 MiB, activations 2.0 MiB)";
    let refusal = allocator.allocate(2 * MIB, Usage::Scratch).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        format!("out of memory: asked for 2.0 MiB with {in_use} under a limit of 4.0 MiB")
    );
    assert_eq!(
        allocator.set_limit(MIB).unwrap_err().to_string(),
        format!("out of memory: {in_use} under a limit of 1.0 MiB")
    );
    assert_eq!(
        OutOfMemory::system("the system refused to start threads").to_string(),
        "out of memory: the system refused to start threads"
    );
    assert!(size_of::<Result<(), OutOfMemory>>() <= 32);
}

fn trace_of(allocator: &Allocator) -> String {
    let mut csv = Vec::new();
    allocator.write_trace(&mut csv).unwrap();
    String::from_utf8(csv).unwrap()
}

#[test]
fn a_trace_lists_lifetimes_from_its_start() {
    let allocator = counting(MIB);
    drop(take(&allocator, 9));
    let _weights = take(&allocator, 512);
    allocator.start_trace();
    let first = take(&allocator, 100);
    drop(take(&allocator, 0));
    let _second = take(&allocator, 200);
    drop(first);
    drop(take(&allocator, 300));
    assert_eq!(
        trace_of(&allocator),
        "id,lower,upper,size\n0,0,6,512\n1,1,3,100\n2,2,6,200\n3,4,5,300\n"
    );
}

#[test]
fn a_trace_stops_growing_at_its_cap() {
    let allocator = counting(MIB);
    allocator.start_trace();
    (0..plimsoll_alloc::MAX_TRACED_BLOCKS + 5).for_each(|_| drop(take(&allocator, 1)));
    let rows = trace_of(&allocator).lines().count() - 1;
    assert_eq!(rows, plimsoll_alloc::MAX_TRACED_BLOCKS);
}

#[test]
fn freeing_the_cheapest_vacancy_meets_a_request_without_the_source() {
    let allocator = host(8 * MIB);
    let mut blocks = take_many(&allocator, 8, MIB);
    let addresses: Vec<_> = blocks.iter().map(|block| block.pin().address()).collect();
    // The two cheapest are not neighbours, and the cheapest neighbours lie round one that must stay.
    let prices = [
        Some(0.1),
        Some(9.0),
        Some(0.2),
        None,
        Some(0.3),
        Some(5.0),
        Some(2.0),
        Some(2.5),
    ];
    let price = |address| {
        prices[addresses
            .iter()
            .position(|&known| known == address)
            .unwrap()]
    };
    assert!(!allocator.has_vacancy(2 * MIB));
    assert_eq!(allocator.cheapest_vacancy(5 * MIB, price), None);
    assert_eq!(
        allocator.cheapest_vacancy(2 * MIB, price).unwrap(),
        addresses[6..]
    );

    blocks.truncate(6);
    let before = allocator.stats();
    assert!(allocator.has_vacancy(2 * MIB));
    take(&allocator, 2 * MIB);
    assert_eq!(
        (
            allocator.stats().source_calls,
            allocator.stats().moved_bytes
        ),
        (before.source_calls, 0)
    );
}
