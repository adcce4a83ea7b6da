//! Heaps of so many blocks that freed ones are shelved and compactions resume.

use std::{mem, thread};

use fastrand::Rng;
use plimsoll_alloc::{ALIGNMENT, Allocator, Block, Usage};

use crate::support::*;

const CROWD: usize = 20_000;

fn aligned(block: &Block) -> usize {
    block.len().next_multiple_of(ALIGNMENT)
}

/// A crowd of blocks, and beyond them a hundred that have just been freed.
fn crowd_with_a_shelf(allocator: &Allocator) -> Vec<Block> {
    let crowd = take_many(allocator, CROWD, KIB);
    drop(take_many(allocator, 100, 4 * KIB));
    crowd
}

#[test]
fn random_replacement_at_the_limit_keeps_contents_alignment_and_books() {
    for seed in 0..2 {
        let (rng, limit) = (&mut Rng::with_seed(seed), 16 * MIB);
        let (allocator, mut blocks, mut live) = (host(limit), Vec::<Filled>::new(), 0);
        for tag in 0..60_000 {
            let most = if rng.u8(..) == 0 { 40 * KIB } else { KIB };
            let bytes = rng.usize(..most);
            while live + bytes > limit || (blocks.len() > CROWD && rng.bool()) {
                let freed = blocks.swap_remove(rng.usize(..blocks.len()));
                freed.check();
                live -= aligned(&freed.block);
            }
            let block = take(&allocator, bytes);
            live += aligned(&block);
            blocks.push(Filled::new(block, tag));
            assert_eq!(allocator.stats().live, live);
            if tag == 40_000 {
                assert!(blocks.len() >= CROWD);
                // From here on there is no room to spare.
                blocks.push(Filled::new(take(&allocator, limit - live), 1 << 20));
                live = limit;
            }
        }
        blocks.iter().for_each(Filled::check);
        let place = |filled: &Filled| (filled.block.pin().address(), filled.block.len());
        let mut places = Vec::from_iter(blocks.iter().map(place));
        places.sort_unstable();
        assert!(places.iter().all(|(start, _)| start % ALIGNMENT == 0));
        assert!(places.is_sorted_by(|(start, len), (next, _)| start + len <= *next));
        let stats = allocator.stats();
        assert!(stats.moved_bytes > 0 && stats.peak_reserved <= limit);
    }
}

#[test]
fn a_shelved_block_serves_the_next_request_of_its_size_under_a_new_usage() {
    let allocator = counting(usize::MAX);
    let mut blocks = take_many(&allocator, CROWD, KIB);
    let address = blocks[8].pin().address();
    // Merged, these two would be used from the front.
    drop(blocks.drain(7..=8));
    let block = allocator.allocate(KIB - 1, Usage::Weights).unwrap();
    assert_eq!(
        (block.pin().address(), block.usage()),
        (address, Usage::Weights)
    );
    assert_eq!(allocator.stats().live_by(Usage::Weights), KIB);
}

#[test]
fn shelved_blocks_are_free_to_everything_that_looks_for_room() {
    let (limit, live) = (CROWD * KIB + 480 * KIB, CROWD * KIB);
    let checks: [&dyn Fn(&Allocator); 6] = [
        &|allocator| drop(take(allocator, limit - live)),
        &|allocator| assert!(allocator.has_vacancy(limit - live)),
        &|allocator| {
            assert_eq!(
                allocator.cheapest_vacancy(limit - live, |_| None),
                Some(vec![])
            )
        },
        &|allocator| assert!(allocator.release_cache() >= 300 * KIB),
        &|allocator| allocator.set_limit(live + 64 * KIB).unwrap(),
        &|allocator| {
            let mut csv = Vec::new();
            allocator.start_trace();
            allocator.write_trace(&mut csv).unwrap();
            assert_eq!(String::from_utf8(csv).unwrap().lines().count(), 1 + CROWD);
        },
    ];
    for check in checks {
        let allocator = counting(limit);
        let _crowd = crowd_with_a_shelf(&allocator);
        check(&allocator);
    }
}

#[test]
fn a_forgotten_pin_ends_with_its_block() {
    for count in [2, CROWD] {
        let allocator = counting(usize::MAX);
        let mut blocks = take_many(&allocator, count, KIB);
        mem::forget(blocks[count - 1].pin());
        blocks.pop();
        blocks.push(take(&allocator, KIB));
        blocks.remove(0);
        assert_eq!(allocator.compact(), (count - 1) * KIB);
    }
}

#[test]
fn a_repeated_step_among_a_crowd_settles_and_calls_the_source_no_more() {
    let allocator = counting(usize::MAX);
    let _crowd = take_many(&allocator, CROWD, 16 * KIB);
    let step = |_| {
        let rng = &mut Rng::with_seed(1);
        let mut block = || take(&allocator, 256 << rng.u32(..14));
        drop(Vec::from_iter((0..2000).map(|_| (block(), block()).1)));
        allocator.stats().source_calls
    };
    let calls = Vec::from_iter((0..20).map(step));
    assert_eq!(calls[2], calls[19], "{calls:?}");
}

#[test]
fn threads_share_a_crowded_heap_at_its_limit() {
    let allocator = &host(13 * MIB);
    let work = |worker: u64| {
        let rng = &mut Rng::with_seed(worker);
        let mut held = Vec::from_iter((0..CROWD / 4).map(|_| None::<Filled>));
        for round in 0..30_000 {
            let place = &mut held[if round < CROWD / 4 {
                round
            } else {
                rng.usize(..CROWD / 4)
            }];
            place.take().inspect(Filled::check);
            let block = allocator.allocate(rng.usize(1..1100), Usage::Activations);
            *place = (block.ok()).map(|block| Filled::new(block, worker << 20 | round as u64));
        }
        held
    };
    let held = thread::scope(|scope| {
        let workers = [0, 1, 2, 3].map(|worker| scope.spawn(move || work(worker)));
        workers.map(|worker| worker.join().unwrap())
    });
    let held = Vec::from_iter(held.into_iter().flatten().flatten());
    held.iter().for_each(Filled::check);
    let live: usize = held.iter().map(|filled| aligned(&filled.block)).sum();
    assert!(held.len() > 17_000);
    assert_eq!(allocator.stats().live, live);
    drop(held);
    allocator.release_cache();
    assert_eq!(allocator.stats().reserved, 0);
}
