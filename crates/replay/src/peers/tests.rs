//! Random requests, checked after each against a list of the blocks.

use fastrand::Rng;

use super::{Caching, Expandable, Segments, bfc::Bfc, offset::Offset, ours::Ours};
use crate::{Contender, MIB, Trace};

const LIMIT: usize = 300 * MIB;
const MOST_BLOCKS: usize = 60;

fn check<C: Contender>(make: impl Fn() -> C) {
    for seed in 0..10 {
        let (rng, mut allocator) = (&mut Rng::with_seed(seed), make());
        let (mut blocks, mut refusals) = (Vec::new(), 0);
        for _ in 0..1000 {
            let most = 1024 << rng.u32(..18);
            let bytes = rng.usize(1..most);
            let block = allocator.allocate(bytes);
            if block.is_none() || blocks.len() + 1 == MOST_BLOCKS {
                refusals += usize::from(block.is_none());
                for _ in 0..blocks.len() / 3 {
                    let (freed, _) = blocks.swap_remove(rng.usize(..blocks.len()));
                    allocator.free(freed);
                }
            }
            blocks.extend(block.map(|block| (block, bytes)));

            let place = |(block, bytes): &(_, usize)| (allocator.address(block).unwrap(), *bytes);
            let mut places = Vec::from_iter(blocks.iter().map(place));
            places.sort_unstable();
            assert!(places.is_sorted_by(|(start, len), (next, _)| start + len <= *next));
            let (ranges, books) = (allocator.reserved_ranges(), allocator.books());
            for (start, len) in places {
                let is_reserved = |at| ranges.iter().any(|range| range.contains(&at));
                assert!(start % 256 == 0 && is_reserved(start) && is_reserved(start + len - 1));
            }
            assert_eq!(
                books.reserved,
                ranges.iter().map(|range| range.len()).sum::<usize>()
            );
            assert!(books.peak_reserved <= LIMIT);
        }
        assert!(refusals > 0);
    }
}

#[test]
fn blocks_never_overlap_and_lie_in_what_is_booked() {
    let trace = Trace::from_lifetimes("", vec![(0..1, MIB); MOST_BLOCKS]).unwrap();
    check(|| Ours::new(LIMIT, true));
    check(|| Ours::new(LIMIT, false));
    check(|| Offset::new(LIMIT, &trace));
    check(|| Caching::<Segments>::new(LIMIT));
    check(|| Caching::<Expandable>::new(LIMIT));
    check(|| Bfc::new(LIMIT));
}
