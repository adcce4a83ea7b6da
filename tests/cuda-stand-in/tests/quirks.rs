//! Ways in which real drivers and libraries depart from the plain case.

use plimsoll::{ConvOptions, Error, Tensor};
use plimsoll_cuda::Compiler;

use crate::control::{count, counts_during, fail};
use crate::learner::{Learner, card};
use crate::machine::{machine, on};

const ALWAYS: usize = 1 << 30;

#[test]
fn an_algorithm_that_cudnn_cannot_run_gives_way_to_the_next_and_is_not_tried_again() {
    on([machine()], || {
        // Bad parameter, not supported, internal error, failed compilation and failed execution.
        for status in [2000, 3000, 4000, 4001, 5000] {
            let mut learner = Learner::new(&card());
            fail("forward in cuDNN", 0, 1, status);
            let mut step = || assert_eq!(learner.step(4).unwrap().retries, 0);
            assert_eq!(counts_during(["kernel conv_forward"], &mut step), [0]);
            fail("forward in cuDNN", 0, ALWAYS, status);
            step();
            assert_eq!(counts_during(["forward in cuDNN"], step), [0]);
            learner.assert_learned_as_the_cpu(&[4, 4, 4]);
            fail("forward in cuDNN", 0, 0, 0);
        }
    });
}

#[test]
fn a_vague_status_on_a_crowded_card_is_a_shortage() {
    on([machine().with("STAND_IN_MEMORY_MIB", 256)], || {
        let x = Tensor::ones(&[1, 1, 1, 1], &card()).unwrap();
        fail("forward in cuDNN", 0, ALWAYS, 5000);
        let error = x.conv2d(&x, None, &ConvOptions::default()).unwrap_err();
        assert!(error.out_of_memory().is_some(), "{error}");
    });
}

#[test]
fn cudnn_is_left_alone_without_the_cublas_that_it_would_abort_for() {
    let ended = machine().without(&["cublas"]).run("plimsoll doctor");
    assert_eq!(ended.count("cudnnCreate"), 0);
    ended.with_status(0).saying("it needs cuBLAS 12");
}

#[test]
fn a_refusal_that_comes_as_not_ready_or_unknown_is_recovered_from() {
    on([machine()], || {
        for call in ["cuMemCreate", "cuMemSetAccess", "cuLaunchKernel"] {
            for status in [600, 999] {
                let mut learner = Learner::new(&card());
                fail(call, 0, 1, status);
                let step = || drop(learner.step(4).unwrap());
                assert_eq!(counts_during(["arranged failures"], step), [1]);
                learner.assert_learned_as_the_cpu(&[4]);
            }
        }
    });
}

#[test]
fn a_wait_that_fails_is_a_fault_whatever_its_status() {
    on([machine()], || {
        for status in [2, 220] {
            let x = Tensor::ones(&[1], &card()).unwrap();
            fail("cuEventSynchronize", 0, 1, status);
            for error in [x.to_vec::<f32>().unwrap_err(), x.abs().unwrap_err()] {
                assert!(matches!(error.root(), Error::Fault(_)), "{error}");
            }
        }
    });
}

#[test]
fn virtual_memory_that_is_offered_but_does_not_work_gives_way_to_segments() {
    on([machine()], || {
        fail("cuMemCreate", 0, ALWAYS, 801);
        let mut learner = Learner::new(&card());
        learner.step(4).unwrap();
        learner.assert_learned_as_the_cpu(&[4]);
        assert_eq!(count("cuMemCreate"), 1);
    });
}

#[test]
fn under_a_watchdog_a_narrow_convolution_is_cut_by_the_work_of_its_whole_tiles() {
    let watched = machine().with_own_kernels().with("STAND_IN_WATCHDOG", 1);
    on([watched], || {
        let device = card();
        let [images, weight] =
            [[3, 64, 256, 256], [3, 64, 7, 7]].map(|shape| Tensor::zeros(&shape, &device).unwrap());
        device.synchronize().unwrap();
        // The host would take minutes over this work, so the card fails before it starts.
        fail("work", 0, 1, 700);
        let convolve = || drop(images.conv2d(&weight, None, &ConvOptions::default()));
        assert_eq!(counts_during(["cuLaunchKernel"], convolve), [3]);
    });
}

#[test]
fn under_a_watchdog_a_product_is_cut_at_whole_tiles_of_rows() {
    on([machine().with("STAND_IN_WATCHDOG", 1)], || {
        let device = card();
        // A launch may take 1,023 of these rows.
        let [a, b] =
            [[2046, 4097], [4097, 4095]].map(|shape| Tensor::zeros(&shape, &device).unwrap());
        device.synchronize().unwrap();
        fail("work", 0, 1, 700);
        let names = ["cublasSgemm_v2", "misaligned products"];
        assert_eq!(counts_during(names, || drop(a.matmul(&b))), [3, 0]);
    });
}

#[test]
fn nvrtc_keeps_packs_whole_and_off_the_stack() {
    on([machine().without(&["driver"])], || {
        // For a card that it does not know, NVRTC makes the PTX of the one before, here sm_90.
        let image = Compiler::find(91).unwrap().compile().unwrap();
        let text = String::from_utf8(image).unwrap();
        // CUDA's own sine and cosine keep seven words there, for very large angles.
        let stacks = Vec::from_iter(
            text.lines()
                .filter(|line| line.trim().starts_with(".local")),
        );
        assert!(
            matches!(stacks[..], [only] if only.ends_with("[28];")),
            "{stacks:?}"
        );
        let takes_packs =
            |kernel: &&str| kernel.starts_with("norm_") || kernel.starts_with("update");
        let kernels: Vec<_> = text.split(".entry ").filter(takes_packs).collect();
        assert_eq!(kernels.len(), 7);
        for kernel in kernels {
            assert!(
                kernel.contains("st.global.v4"),
                "{:?}",
                kernel.lines().next()
            );
        }
    });
}
