//! The random numbers that shuffle and augment samples.

use plimsoll_cpu::random_bits;

/// A stream of random numbers that depends only on its key, on every platform and in every version.
#[derive(Clone, Debug)]
pub struct Random {
    key: u64,
    drawn: u64,
}

impl Random {
    /// The start of the stream for `key`.
    pub fn new(key: u64) -> Self {
        Self { key, drawn: 0 }
    }

    /// A number in `0..n`, or 0 if `n` is 0.
    pub fn below(&mut self, n: usize) -> usize {
        ((u128::from(self.bits()) * n as u128) >> 64) as usize
    }

    /// A number in `[0, 1)`.
    pub fn uniform(&mut self) -> f32 {
        const STEPS: usize = 1 << f32::MANTISSA_DIGITS;
        self.below(STEPS) as f32 / STEPS as f32
    }

    /// A number spread evenly from `low` to `high`.
    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.uniform()
    }

    /// True with probability `p`.
    pub fn chance(&mut self, p: f32) -> bool {
        self.uniform() < p
    }

    /// An independent stream for each `label`.
    pub(crate) fn branch(&self, label: u64) -> Self {
        Self::new(random_bits(self.key, label))
    }

    pub(crate) fn bits(&mut self) -> u64 {
        self.drawn += 1;
        random_bits(self.key, self.drawn - 1)
    }
}
