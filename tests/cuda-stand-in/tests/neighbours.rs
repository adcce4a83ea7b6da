//! The limit follows what is free on the card.

use std::thread;
use std::time::Duration;

use plimsoll::{Device, Tensor};

use crate::control::{count, neighbour_leaves};
use crate::learner::{Learner, card, card_with, options};
use crate::machine::{MIB, Machine, both_kinds_of_memory, machine, on};

/// And lets the device's last look grow old.
fn leave(free: usize) {
    neighbour_leaves(0, free);
    thread::sleep(Duration::from_millis(60));
}

#[test]
fn a_run_gives_memory_back_to_a_neighbour_and_takes_it_again() {
    // With no cuDNN, the run has no scratch that it could do without.
    on(
        both_kinds_of_memory().map(Machine::with_own_kernels),
        || {
            let device = card_with(256 * MIB);
            let mut learner = Learner::new(&device);
            assert_eq!(learner.step(16).unwrap().micro_batch, 16);
            let held = count("bytes");

            leave(0);
            assert!(learner.step(16).unwrap().micro_batch < 16);
            assert!(count("bytes") <= held / 2, "{} of {held}", count("bytes"));

            leave(usize::MAX);
            assert_eq!(learner.step(16).unwrap().micro_batch, 16);
            assert_eq!(
                (device.allocator().limit(), count("refusals")),
                (256 * MIB, 0)
            );
            learner.assert_learned_as_the_cpu(&[16; 3]);
        },
    );
}

#[test]
fn a_driver_that_would_spill_is_not_asked_for_what_a_neighbour_has_just_taken() {
    on([machine().with("STAND_IN_SPILL", 1)], || {
        let device = card();
        neighbour_leaves(0, 64 * MIB);
        let full = |value| Tensor::full(f64::from(value), &[3 * MIB], &device).unwrap();
        for (value, tensor) in (0..8).zip(Vec::from_iter((0..8).map(full))) {
            assert_eq!(
                tensor.narrow(0, MIB, 1).unwrap().item().unwrap(),
                f64::from(value)
            );
        }
        assert!(count("spills") == 0 && count("peak bytes") <= 40 * MIB);
    });
}

#[test]
fn an_op_takes_the_margin_if_it_must_and_then_waits_for_the_neighbour() {
    on([machine()], || {
        // Tiles cannot cut it.
        let large = |device: &Device| Tensor::zeros(&[5 * MIB], device)?.cumsum(0).map(drop);
        let [patient, hasty] = [60, 0].map(|seconds| {
            Device::open(&options(0).patience(Duration::from_secs(seconds))).unwrap()
        });
        leave(48 * MIB);
        large(&patient).unwrap();
        patient.allocator().release_cache();

        leave(16 * MIB);
        assert!(large(&hasty).unwrap_err().out_of_memory().is_some());
        thread::scope(|scope| {
            let waiting = scope.spawn(|| large(&patient));
            thread::sleep(Duration::from_millis(300));
            assert!(!waiting.is_finished());
            leave(usize::MAX);
            waiting.join().unwrap().unwrap();
        });
    });
}
