//! The driver's own allocators, as peers in `plimsoll replay`.

use std::fs;

use serde_json::Value;

use crate::machine::{Ended, MIB, Machine, machine};

/// Blocks of 3, 5 and 3 MiB, of which the first has gone when the last comes.
fn replay(machine: Machine, flags: &str) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    let trace = "id,lower,upper,size\na,0,2,3145728\nb,1,4,5242880\nc,3,4,3145728\n";
    fs::write(folder.path().join("trace.csv"), trace).unwrap();
    let only_driver = machine.without(&["nvrtc12", "nvrtc13", "cublas", "cudnn"]);
    only_driver.run_in(folder.path(), &format!("plimsoll replay trace.csv {flags}"))
}

#[test]
fn the_drivers_allocators_join_in_and_give_everything_back() {
    let ended = replay(machine(), "--json").with_status(0);
    let outcomes: Vec<Value> = serde_json::from_str(&ended.text).unwrap();
    for (name, reserved) in [("cuMemAlloc", 10 * MIB), ("cuMemAllocAsync", 8 * MIB)] {
        let outcome = outcomes
            .iter()
            .find(|one| one["allocator"] == name)
            .unwrap();
        assert_eq!(outcome["peak_reserved_bytes"], reserved);
        assert_eq!(outcome["smallest_limit_bytes"], reserved);
    }
    assert!(ended.count("cuMemAlloc_v2") > 0 && ended.count("cuMemAllocAsync") > 0);
    assert_eq!(ended.count("bytes"), 0);
}

#[test]
fn a_limit_or_a_refusal_fails_the_drivers_allocators() {
    let limited = replay(machine(), "--allocator cuMemAlloc --memory-limit 9MiB");
    limited
        .with_status(3)
        .saying("fails at event 2")
        .saying("10.0 MiB");
    let full = machine().with("STAND_IN_FAIL", "cuMemAllocAsync 0 1000 2");
    let refused = replay(full, "--allocator cuMemAllocAsync");
    refused.with_status(3).saying("fails at event 1");
}

#[test]
fn the_card_is_left_alone_unless_it_is_wanted() {
    for flags in ["--device cpu", "--allocator plimsoll"] {
        assert_eq!(replay(machine(), flags).with_status(0).count("cuInit"), 0);
    }
}

#[test]
fn a_driver_without_pools_leaves_one_peer_out() {
    let ended = replay(machine().with("STAND_IN_POOLS", 0), "").with_status(0);
    assert!(
        ended
            .saying("cuMemAllocAsync is left out")
            .count("cuMemAlloc_v2")
            > 0
    );
}
