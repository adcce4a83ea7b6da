//! One allocator under many threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use plimsoll_alloc::Usage;

use crate::support::*;

#[test]
fn contents_survive_threads_that_allocate_pin_and_compact_at_once() {
    let allocator = host(MIB);
    let spacer = take(&allocator, 5000);
    let shared = Filled::new(take(&allocator, 20 * KIB), 0);
    drop(spacer);
    let work = |worker: usize| {
        let mut held: Vec<Filled> = Vec::new();
        for round in 1..3000 {
            let bytes = (round * 7919 + worker * 104_729) % (40 * KIB);
            let block = allocator.allocate(bytes, Usage::Activations);
            held.extend(block.map(|block| Filled::new(block, (worker * 3000 + round) as u64)));
            if held.len() > 6 {
                held.swap_remove(round % held.len()).check();
            }
            shared.check();
        }
    };
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                allocator.compact();
                allocator.release_cache();
                thread::yield_now();
            }
        });
        let workers: Vec<_> = (0..8).map(|n| scope.spawn(move || work(n))).collect();
        let outcomes: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    drop(shared);
    allocator.release_cache();
    let stats = allocator.stats();
    assert_eq!((stats.live, stats.reserved), (0, 0));
    assert_eq!(stats.allocations + stats.refusals, 2 + 8 * 2999);
    assert!(stats.moved_bytes > 0 && stats.peak_reserved <= MIB);
}
