//! An allocation and its free on real memory, beside the system's allocator and mimalloc. The
//! peers take up to 5 GiB.
//!
//! `cargo bench -p plimsoll-benches --bench allocators --features mimalloc [-- NAME]`

// The peers have no safe interface.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ptr::with_exposed_provenance_mut;
use std::time::{Duration, Instant};

use fastrand::Rng;
use plimsoll_alloc::{ALIGNMENT, Allocator, Block, HostPages, Usage};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const ROUNDS: usize = 7;

trait Heap {
    type Block;

    fn allocate(&self, bytes: usize) -> Self::Block;
    fn free(&self, block: Self::Block);
    fn with_start(block: &Self::Block, visit: impl FnOnce(*mut u8));
}

impl Heap for Allocator {
    type Block = Block;

    fn allocate(&self, bytes: usize) -> Block {
        self.allocate(bytes, Usage::Activations).expect("room")
    }

    fn free(&self, block: Block) {
        drop(block);
    }

    fn with_start(block: &Block, visit: impl FnOnce(*mut u8)) {
        let pinned = block.pin();
        visit(with_exposed_provenance_mut(pinned.address()));
    }
}

/// A general allocator, asked for the alignment that ours gives.
struct Global<A>(A);

impl<A: GlobalAlloc> Heap for Global<A> {
    type Block = (*mut u8, Layout);

    fn allocate(&self, bytes: usize) -> Self::Block {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).expect("a sane size");
        // SAFETY: the size is not zero.
        let start = unsafe { self.0.alloc(layout) };
        assert!(!start.is_null());
        (start, layout)
    }

    fn free(&self, (start, layout): Self::Block) {
        // SAFETY: `time` frees each block once, on the heap that gave it.
        unsafe { self.0.dealloc(start, layout) }
    }

    fn with_start(block: &Self::Block, visit: impl FnOnce(*mut u8)) {
        visit(block.0);
    }
}

/// Of the `live` blocks, a random one among the first `changing` is replaced again and again.
struct Case {
    name: &'static str,
    live: usize,
    changing: usize,
    size: fn(&mut Rng) -> usize,
    /// Whether each page of a new block is written, which shows what a cache is for.
    writes: bool,
}

const fn case(
    name: &'static str,
    [changing, live]: [usize; 2],
    size: fn(&mut Rng) -> usize,
) -> Case {
    Case {
        name,
        live,
        changing,
        size,
        writes: false,
    }
}

const CASES: [Case; 9] = [
    case("1 of 1, 64 KiB", [1, 1], |_| 64 * KIB),
    case("1 of 100,000, to 64 KiB", [1, 100_000], up_to_64_kib),
    case("1,000 of 1,000, to 16 MiB", [1000, 1000], |rng| {
        spread(rng, 16 * MIB)
    }),
    case("1,000 of 100,000, to 64 KiB", [1000, 100_000], up_to_64_kib),
    case("all of 100,000, 8 sizes", [100_000; 2], |rng| {
        512 << rng.usize(..8)
    }),
    case("all of 100,000, to 64 KiB", [100_000; 2], up_to_64_kib),
    case("all of 100,000, to 256 KiB", [100_000; 2], |rng| {
        spread(rng, 256 * KIB)
    }),
    Case {
        writes: true,
        ..case("written, 16 of 16, to 4 MiB", [16, 16], |rng| {
            rng.usize(MIB..4 * MIB)
        })
    },
    Case {
        writes: true,
        ..case("written, 4 of 4, to 64 MiB", [4, 4], |rng| {
            rng.usize(32 * MIB..64 * MIB)
        })
    },
];

fn up_to_64_kib(rng: &mut Rng) -> usize {
    rng.usize(1..=64 * KIB)
}

/// As many sizes in each doubling, from 256 bytes to `most`.
fn spread(rng: &mut Rng, most: usize) -> usize {
    (256.0 * (most as f64 / 256.0).powf(rng.f64())) as usize
}

/// The median nanoseconds for a free and an allocation, after one round to warm up.
fn time<H: Heap>(heap: H, case: &Case) -> f64 {
    let rng = &mut Rng::with_seed(1876);
    let mut blocks = Vec::from_iter((0..case.live).map(|_| Some(heap.allocate((case.size)(rng)))));
    let pairs = if case.writes { 40 } else { 150_000 };
    let mut round = |_| {
        let plan = (0..pairs).map(|_| (rng.usize(..case.changing), (case.size)(rng)));
        let (plan, started) = (Vec::from_iter(plan), Instant::now());
        for &(place, bytes) in &plan {
            heap.free(blocks[place].take().expect("every place is filled"));
            let block = black_box(heap.allocate(bytes));
            if case.writes {
                H::with_start(&block, |start| {
                    for offset in (0..bytes).step_by(4 * KIB) {
                        // SAFETY: the byte is in a block that nothing else has.
                        unsafe { start.add(offset).write_volatile(1) }
                    }
                });
            }
            blocks[place] = Some(block);
        }
        started.elapsed()
    };
    let mut times: Vec<Duration> = (0..=ROUNDS).map(&mut round).collect();
    (blocks.into_iter().flatten()).for_each(|block| heap.free(block));
    times[1..].sort();
    times[1 + ROUNDS / 2].as_secs_f64() * 1e9 / f64::from(pairs)
}

fn ours() -> Allocator {
    Allocator::new(HostPages::new(usize::MAX).expect("addresses"), usize::MAX)
}

type Timer = fn(&Case) -> f64;

const HEAPS: &[(&str, Timer)] = &[
    ("system", |case| time(Global(System), case)),
    #[cfg(feature = "mimalloc")]
    ("mimalloc", |case| time(Global(mimalloc::MiMalloc), case)),
    // Last, since `HostPages` changes a setting of the system's allocator.
    ("plimsoll", |case| time(ours(), case)),
];

fn main() {
    let only = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    for (name, timer) in HEAPS {
        if only.as_ref().is_none_or(|only| only == name) {
            println!("{name}: ns for a free and an allocation");
            for case in &CASES {
                println!("  {:30} {:10.0}", case.name, timer(case));
            }
        }
    }
}
