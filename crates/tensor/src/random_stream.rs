//! The keys of random numbers.

use std::ops::Range;

use crate::context::{get, scoped, set};
use crate::{Draw, random_bits};

/// Each call for random numbers gets the next key of the stream.
#[derive(Clone, Copy)]
pub(crate) struct Stream {
    key: u64,
    calls: u64,
    /// The micro-batch's place in the whole batch, and its size.
    first_sample: usize,
    samples: usize,
}

impl Stream {
    pub(crate) const fn seeded(key: u64) -> Self {
        Self {
            key,
            calls: 0,
            first_sample: 0,
            samples: 1,
        }
    }

    fn next_call() -> (u64, Self) {
        let stream = get(|it| &it.stream);
        set(
            |it| &it.stream,
            Self {
                calls: stream.calls + 1,
                ..stream
            },
        );
        (random_bits(stream.key, stream.calls), stream)
    }
}

/// Restarts this thread's random numbers, such as those of new layers. Every thread starts with
/// seed 0. Inside a trainer's closure it lasts until the closure returns.
pub fn manual_seed(seed: u64) {
    set(
        |it| &it.stream,
        Stream {
            key: seed,
            calls: 0,
            ..get(|it| &it.stream)
        },
    );
}

/// The random context of one micro-batch: the same `key` draws the same numbers for a sample,
/// however the batch is split and however often it is tried.
#[derive(Debug)]
pub struct MicroBatchScope {
    /// Stands for the seed and the step.
    pub key: u64,
    /// The micro-batch's places in the whole batch.
    pub samples: Range<usize>,
}

impl MicroBatchScope {
    /// Runs `body` in this context.
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> T {
        let (first_sample, samples) = (self.samples.start, self.samples.len());
        scoped(
            |it| &it.stream,
            Stream {
                first_sample,
                samples,
                ..Stream::seeded(self.key)
            },
            body,
        )
    }
}

/// Runs `body` so that its random tensors are the same in every micro-batch, as dropout on a weight
/// should be. A trainer sees to that itself, unless it was told to split a step that it cannot follow.
pub fn shared_by_batch<T>(body: impl FnOnce() -> T) -> T {
    let outer = get(|it| &it.stream);
    set(
        |it| &it.stream,
        Stream {
            first_sample: 0,
            ..outer
        },
    );
    let result = body();
    set(
        |it| &it.stream,
        Stream {
            first_sample: outer.first_sample,
            ..get(|it| &it.stream)
        },
    );
    result
}

/// How often random numbers have been asked for in the current context.
pub fn random_calls() -> u64 {
    get(|it| &it.stream).calls
}

/// What decides the next random numbers.
pub(crate) fn next_key() -> [u64; 2] {
    [get(|it| &it.stream).key, get(|it| &it.stream).calls]
}

/// A fresh key for each sample of the current micro-batch.
pub fn sample_keys() -> impl Iterator<Item = u64> {
    let (key, stream) = Stream::next_call();
    (stream.first_sample..stream.first_sample + stream.samples)
        .map(move |place| random_bits(key, place as u64))
}

/// Fresh random numbers for a tensor. Until a follower [locates](crate::tensor::Call::locate) them,
/// its first axis is taken to run over the micro-batch's samples.
pub(crate) fn next_draw(shape: &[usize]) -> Draw {
    let (key, stream) = Stream::next_call();
    let (first_sample, samples) = (stream.first_sample, stream.samples);
    let offset = match shape {
        [rows, rest @ ..] if rows.is_multiple_of(samples) && samples > 0 => {
            let factors = rest.iter().copied().chain([rows / samples, first_sample]);
            factors.fold(1, |offset, factor| (factor as u64).wrapping_mul(offset))
        }
        _ => 0,
    };
    Draw::starting_at(key, offset)
}
