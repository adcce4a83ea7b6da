//! Every kernel against a plain `f64` reference, on every instruction set and several thread counts.
//!
//! These are unit tests because only those can reach `Isa::Wide`.

mod conv;
mod conv_case;
mod elementwise;
mod fixed_point;
mod floats;
mod matmul;
mod norm;
mod random;
mod reduce;
mod resample;
mod start;
mod update;

use std::{fmt::Debug, sync::LazyLock};

use crate::{Cpu, Isa, random_bits};

/// For each instruction set, one thread and then more.
static CPUS: LazyLock<Vec<[Cpu; 3]>> = LazyLock::new(|| {
    let isas = Isa::available().into_iter().chain([Isa::Wide]);
    isas.map(|isa| [1, 2, 13].map(|threads| Cpu::with_isa(threads, isa).unwrap()))
        .collect()
});

/// Seeded choices.
struct Dice(u64);

impl Dice {
    fn roll(&mut self, choices: std::ops::RangeInclusive<usize>) -> usize {
        self.0 = random_bits(self.0, 0);
        choices.start() + self.0 as usize % (choices.end() - choices.start() + 1)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(0..=choices.len() - 1)]
    }

    /// Values between -1 and 1.
    fn values(&mut self, len: usize) -> Vec<f32> {
        (0..len)
            .map(|_| self.roll(0..=1 << 20) as f32 / (1 << 19) as f32 - 1.0)
            .collect()
    }
}

/// Lends `len` elements of garbage, and checks that nothing next to them is written.
fn with_garbage(len: usize, kernel: impl FnOnce(&mut [f32])) -> Vec<f32> {
    const FENCE: usize = 64;
    let mut buffer = vec![7.0; len + 2 * FENCE];
    let lent = FENCE..FENCE + len;
    buffer[lent.clone()].fill(f32::NAN);
    kernel(&mut buffer[lent.clone()]);
    let result = buffer.drain(lent).collect();
    assert_eq!(buffer, [7.0; 2 * FENCE], "a kernel wrote outside its slice");
    result
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn relative_error(found: &[f32], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let error: f64 = found
        .iter()
        .zip(expected)
        .map(|(&f, e)| (f64::from(f) - e).powi(2))
        .sum();
    let norm: f64 = expected.iter().map(|e| e * e).sum();
    (error / norm.max(1e-30)).sqrt()
}

/// Runs `kernel` with exactly the scratch that it asks for.
fn output(
    cpu: &Cpu,
    len: usize,
    scratch: impl Fn(&Cpu) -> usize,
    kernel: impl FnOnce(&Cpu, &mut [f32], &mut [f32]),
) -> Vec<f32> {
    with_garbage(len, |out| {
        with_garbage(scratch(cpu), |scratch| kernel(cpu, out, scratch));
    })
}

/// Checks that every instruction set is close to `expected`, with the same bits on any threads.
fn verify(
    case: impl Debug,
    expected: &[f64],
    scratch: impl Fn(&Cpu) -> usize,
    kernel: impl Fn(&Cpu, &mut [f32], &mut [f32]),
) {
    for cpus in CPUS.iter() {
        let isa = cpus[0].isa();
        let [alone, shared @ ..] = cpus
            .each_ref()
            .map(|cpu| output(cpu, expected.len(), &scratch, &kernel));
        let error = relative_error(&alone, expected);
        assert!(error < 2e-5, "{case:?} on {isa} is off by {error:e}");
        let same = shared.iter().all(|other| bits(other) == bits(&alone));
        assert!(same, "{case:?} on {isa} depends on the threads");
    }
}
