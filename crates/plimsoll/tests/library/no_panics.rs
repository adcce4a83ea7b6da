//! No public call panics, hangs or wraps a size, whatever it is given.
//!
//! `PLIMSOLL_TEST_TRIALS` sets how often each call is tried, and `PLIMSOLL_TEST_CALL` keeps only the
//! calls whose text contains it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use plimsoll::nn::{Conv2d, Embedding, Linear, Sequential};
use plimsoll::{Layer, Module, Result, Tensor};

use crate::support::{device, message, tensor, without_offloading};
use wild::Wild;

/// Makes a table of calls, each with its own text for a name.
macro_rules! calls {
    (|$wild:ident| $($call:expr),* $(,)?) => {
        &[$((stringify!($call), |$wild| $call)),*]
    };
}

mod layers;
mod tensors;
mod wild;

type Call = (&'static str, fn(&Wild) -> Result<Tensor>);

const TRIALS: u64 = 60;
/// A call that has not succeeded after its trials gets more, since a refusal reaches no kernel.
const MOST_TRIALS: u64 = 20_000;
/// Calls take microseconds, and one that goes through a huge tensor would take hours.
const PATIENCE: Duration = Duration::from_secs(60);

/// Whether the call succeeded. If so, its result is read and differentiated.
fn attempt((_, call): &Call, wild: &Wild) -> bool {
    let Ok(result) = call(wild) else {
        return false;
    };
    let count = (result.shape().iter()).try_fold(1_usize, |count, &len| count.checked_mul(len));
    assert_eq!(count, Some(result.numel()));
    if result.numel() < 1 << 16 {
        let values = result.to_vec::<f32>();
        assert!(values.is_err() || values.is_ok_and(|values| values.len() == result.numel()));
    }
    let _ = result.sum().and_then(|loss| loss.backward());
    true
}

fn try_all(calls: &'static [Call]) {
    let only = std::env::var("PLIMSOLL_TEST_CALL").unwrap_or_default();
    let trials = std::env::var("PLIMSOLL_TEST_TRIALS").map_or(TRIALS, |text| text.parse().unwrap());
    let (progress, reports) = mpsc::channel();
    let worker = std::thread::spawn(move || {
        let (device, mut failures) = (without_offloading(4 << 20), Vec::new());
        for call in calls.iter().filter(|call| call.0.contains(&only)) {
            let (mut seed, mut has_worked) = (0, false);
            while seed < trials || (!has_worked && seed < MOST_TRIALS) {
                let wild = Wild::new(seed, call.0, &device);
                progress.send((call.0, seed, wild.given.clone())).unwrap();
                match catch_unwind(AssertUnwindSafe(|| attempt(call, &wild))) {
                    Ok(worked) => has_worked |= worked,
                    Err(_) => {
                        eprintln!("{} was given {:?}", call.0, wild.given);
                        failures.push(format!("{} panicked at seed {seed}", call.0));
                        break;
                    }
                }
                seed += 1;
            }
            if !has_worked {
                failures.push(format!("{} never succeeded", call.0));
            }
        }
        failures
    });
    let mut latest = None;
    loop {
        match reports.recv_timeout(PATIENCE) {
            Ok(report) => latest = Some(report),
            Err(RecvTimeoutError::Timeout) => {
                panic!("this call, seed and arguments hang: {latest:?}")
            }
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let failures = worker.join().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn tensors_take_any_arguments() {
    try_all(tensors::CALLS);
}

#[test]
fn layers_and_losses_take_any_arguments() {
    try_all(layers::CALLS);
}

#[test]
fn work_that_no_memory_bounds_is_refused() -> Result<()> {
    let long = tensor(1, &[1], &device()).broadcast_to(&[1 << 50])?;
    assert!(message(long.matmul(&long)).contains("repeats each element"));
    assert!(long.sum().unwrap_err().out_of_memory().is_some());
    assert!(long.to_vec::<f32>().unwrap_err().out_of_memory().is_some());
    Ok(())
}

#[test]
fn an_error_says_the_op_the_layer_s_path_and_the_shapes() -> Result<()> {
    #[derive(Module)]
    struct Model {
        tokens: Embedding,
        stem: Sequential,
        head: Linear,
    }

    let device = device();
    let model = Model {
        tokens: Embedding::new(5, 4, &device)?,
        stem: Sequential::new()
            .then(Conv2d::new(3, 4, 1, &device)?)
            .then(Conv2d::new(6, 2, 1, &device)?),
        head: Linear::new(4, 2, &device)?,
    };
    model.name_layers();
    let images = tensor(1, &[2, 3, 7, 5], &device);
    for (result, parts) in [
        (
            model.tokens.forward(&Tensor::arange(6, &device)?),
            ["layer tokens", "index_select of [5, 4]", "index 5"],
        ),
        (
            model.stem.forward(&images),
            ["layer stem.1 (Conv2d)", "[2, 4, 7, 5]", "6 input channels"],
        ),
        (
            model.head.forward(&images),
            ["layer head (Linear)", "[2, 3, 7, 5]", "last axis of 4"],
        ),
    ] {
        let error = message(result);
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
    Ok(())
}
