//! The stand-in can fail: it passes each small program, and catches the bug planted in its twin.

use std::process::Command;

use crate::machine::{Ended, Machine, built, machine};

const WRONG: &str = "wrong result";

fn plain() -> Machine {
    machine().with("STAND_IN_KERNELS", "libplanted.so")
}

fn with_bug(machine: &Machine, program: &str) -> Ended {
    let run = |bug| machine.finish(Command::new(built("planted")).args([program, bug]));
    run("0").with_status(0);
    run("1")
}

fn assert_caught(machine: &Machine, bugs: &[(&str, &str)]) {
    for (program, complaint) in bugs {
        let ended = with_bug(machine, program).saying(complaint);
        assert_ne!(ended.status, Some(0), "{program}");
    }
}

#[test]
fn bugs_in_kernels_are_caught() {
    let bugs = [
        ("overrun", "status 700"),
        ("misaligned", "status 716"),
        ("unwritten_input", WRONG),
        ("divergent_barrier", "a barrier that some threads do not"),
        ("divergent_shuffle", "a shuffle that some of its lanes"),
    ];
    assert_caught(&plain(), &bugs);
}

#[test]
fn a_missing_barrier_is_caught_with_the_threads_reversed() {
    let reversed = plain().with("STAND_IN_REVERSE", 1);
    assert_caught(&reversed, &[("missing_barrier", WRONG)]);
}

#[test]
fn an_overrun_of_shared_memory_is_caught_by_the_sanitizers() {
    let sanitizing = machine().sanitizing("planted");
    assert_caught(&sanitizing, &[("shared_overrun", "out of bounds")]);
}

#[test]
fn missing_waits_are_caught() {
    let bugs = [
        ("reader_does_not_wait", WRONG),
        ("writer_does_not_wait", WRONG),
        ("pinned_reused_early", WRONG),
        ("unmap_under_work", "in cuMemUnmap: fill made an access"),
    ];
    assert_caught(&plain(), &bugs);
}

#[test]
fn misuse_of_the_driver_is_caught() {
    let bugs = [
        ("huge_block", "the block is too large"),
        ("no_access", "status 700"),
        ("partial_unmap", "not whole mappings"),
        ("no_context", "this thread has no context"),
    ];
    assert_caught(&plain(), &bugs);
}

#[test]
fn host_code_cannot_touch_device_memory_where_the_processor_has_protection_keys() {
    let ended = with_bug(&plain(), "host_touches_device");
    if !ended.text.contains("no protection keys") {
        assert_eq!(ended.saying("host code touched device memory").status, None);
    }
}
