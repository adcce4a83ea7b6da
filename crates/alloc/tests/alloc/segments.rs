//! Sources whose memory comes as separate segments.

use plimsoll_alloc::{Allocator, Cause, Counting, Usage};

use crate::support::*;

fn segmented(limit: usize) -> Allocator {
    Allocator::new(Counting::new().segmented(), limit)
}

#[test]
fn a_segment_is_shared_by_blocks_and_released_only_whole() {
    let allocator = segmented(GIB);
    drop(take(&allocator, 100 * MIB));
    let mut blocks = take_many(&allocator, 10, 10 * MIB);
    assert_eq!(allocator.stats().source_calls, 1);
    blocks.truncate(1);
    assert_eq!(allocator.release_cache(), 0);
    blocks.clear();
    assert_eq!(allocator.release_cache(), 100 * MIB);
}

#[test]
fn empty_segments_make_way_for_a_larger_one() {
    let allocator = segmented(GIB);
    drop(take_many(&allocator, 8, GIB / 8));
    let _all = take(&allocator, GIB);
    assert_eq!(allocator.stats().peak_reserved, GIB);
}

#[test]
fn small_survivors_leave_a_large_segment_that_is_needed() {
    let allocator = segmented(GIB);
    drop(take(&allocator, 900 * MIB));
    let small = take_many(&allocator, 900, MIB);
    let survivors: Vec<_> = small.into_iter().step_by(30).collect();

    let pin = survivors[15].pin();
    let refusal = allocator.allocate(900 * MIB, Usage::Scratch).unwrap_err();
    assert_eq!(refusal.cause(), Cause::Immovable);
    drop(pin);
    let _large = take(&allocator, 900 * MIB);
    assert_eq!(allocator.stats().reserved, 930 * MIB);
}

#[test]
fn half_empty_segments_are_merged() {
    let allocator = segmented(GIB);
    let _kept = every_other(take_many(&allocator, 1024, MIB));
    let _large = take(&allocator, GIB / 2);
    assert_eq!(allocator.stats().peak_reserved, GIB);
}
