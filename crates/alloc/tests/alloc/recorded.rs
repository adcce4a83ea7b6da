//! Traces of real training runs, replayed on a counting source.

use std::collections::HashMap;
use std::path::PathBuf;
use std::{env, fs};

use plimsoll_alloc::{Stats, Usage};

use crate::support::{MIB, counting};

const TRACES: [&str; 6] = [
    "examples/cyclegan-256-b1",
    "examples/cyclegan-mixed-sizes",
    "examples/hourglass2-256-b4",
    "examples/hourglass8-256-b16",
    "idealloc/G_1",
    "idealloc/resnet50",
];

/// The time, the size if it is an allocation, and the block. Frees sort first within a time.
type Event = (usize, Option<usize>, usize);

fn read(name: &str) -> Vec<Event> {
    let data = PathBuf::from(env::var_os("PLIMSOLL_TEST_DATA").expect("PLIMSOLL_TEST_DATA"));
    let csv = fs::read_to_string(data.join(format!("alloc-traces/{name}.csv"))).unwrap();
    let mut events = Vec::new();
    for (block, row) in csv.lines().skip(1).enumerate() {
        let fields = row.split(',').skip(1).map(|field| field.parse().unwrap());
        let [lower, upper, size] = fields.collect::<Vec<usize>>().try_into().unwrap();
        events.push((lower, Some(size), block));
        events.push((upper.max(lower + 1), None, block));
    }
    events.sort_by_key(|&(time, size, block)| (time, size.is_some(), block));
    events
}

fn replay(events: &[Event], limit: usize) -> Stats {
    let allocator = counting(limit);
    let mut live = HashMap::new();
    for &(_, size, block) in events {
        match size {
            Some(size) => live.insert(block, allocator.allocate(size, Usage::State).unwrap()),
            None => live.remove(&block),
        };
    }
    allocator.stats()
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn real_traces_fit_close_to_their_live_peak_and_move_little() {
    let mut product_of_ratios = 1.0;
    for name in TRACES {
        let events = read(name);
        let allocated: usize = events.iter().filter_map(|event| event.1).sum();
        let unlimited = replay(&events, usize::MAX);
        let peak = unlimited.peak_live;
        let ratio = unlimited.peak_reserved as f64 / peak as f64;
        let [roomy, tight] = [peak + peak / 10, peak + 2 * MIB]
            .map(|limit| replay(&events, limit).moved_bytes as f64 / allocated as f64);
        println!(
            "{name}: live peak {} MiB, reserved {ratio:.3}x; moved {:.2}% at 1.1x, {:.2}% at +2 MiB",
            peak / MIB,
            roomy * 100.0,
            tight * 100.0
        );
        assert_eq!(unlimited.moved_bytes, 0);
        assert!(roomy < 0.05);
        product_of_ratios *= ratio;
    }
    assert!(product_of_ratios.powf(1.0 / TRACES.len() as f64) < 1.03);
}
