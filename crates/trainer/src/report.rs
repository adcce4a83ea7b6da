use std::fmt;

use plimsoll_tensor::{Device, Evictions};

/// What one step or evaluation did. It holds plain numbers, so keeping it keeps no tensor alive.
///
/// It prints as its losses.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepReport {
    /// Each logged term over the whole batch, in the order first logged.
    pub losses: Vec<(String, f64)>,
    /// The samples in the batch.
    pub samples: usize,
    /// The most samples that ran together in the attempt that succeeded.
    pub micro_batch: usize,
    /// Attempts that ran out of memory before it.
    pub retries: u32,
    /// What was recomputed and offloaded, retries included.
    pub evictions: Evictions,
    /// How far the tensors kept between steps have grown, once the growth is steady; otherwise 0.
    pub leaked_bytes: usize,
    /// What the loss was multiplied by for the backward pass, which is 1 except in `f16`.
    pub loss_scale: f64,
    pub(crate) number: Option<u64>,
    pub(crate) memory: [usize; 4],
}

/// The trainer's count of steps after this one. `None` for an evaluation.
pub fn step_number(report: &StepReport) -> Option<u64> {
    report.number
}

/// The bytes reserved and live after the step, the most that were ever live, and the limit.
pub fn memory_after(report: &StepReport) -> [usize; 4] {
    report.memory
}

pub(crate) fn memory_of(device: &Device) -> [usize; 4] {
    let stats = device.allocator().stats();
    [stats.reserved, stats.live, stats.peak_live, stats.limit]
}

impl StepReport {
    /// The logged term of this name.
    pub fn loss(&self, name: &str) -> Option<f64> {
        self.losses
            .iter()
            .find(|(logged, _)| logged == name)
            .map(|&(_, value)| value)
    }
}

impl fmt::Display for StepReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<_> = self
            .losses
            .iter()
            .map(|(name, value)| format!("{name} {value:.3}"))
            .collect();
        out.write_str(&terms.join("  "))
    }
}
