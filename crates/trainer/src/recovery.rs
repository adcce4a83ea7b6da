//! Halving the micro-batch when memory runs out, and climbing back later.

use plimsoll_alloc::Cause;
use plimsoll_tensor::{Device, Evictable, Result, Usage, notice};
use serde::{Deserialize, Serialize};

/// Steps without trouble before the first climb. Each failed climb doubles the wait.
const FIRST_WAIT: u32 = 4;
const LONGEST_WAIT: u32 = 1024;

/// Chooses the micro-batch, and remembers what worked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Recovery {
    /// The size never to pass, if the user set one.
    ceiling: Option<usize>,
    /// The result of each halving that is still in force. The last is the present size.
    halved_to: Vec<usize>,
    calm_steps: u32,
    wait: u32,
    /// The size left by a climb that has not yet proved itself.
    climbed_from: Option<usize>,
}

/// An attempt that succeeded.
pub(crate) struct Fitted<T> {
    pub(crate) outcome: T,
    pub(crate) micro_batch: usize,
    pub(crate) retries: u32,
}

impl Recovery {
    pub(crate) fn new(ceiling: Option<usize>) -> Self {
        Self {
            ceiling,
            halved_to: Vec::new(),
            calm_steps: 0,
            wait: FIRST_WAIT,
            climbed_from: None,
        }
    }

    /// Carries on from a saved state, if that was made under the same ceiling.
    pub(crate) fn resume(&mut self, saved: Self) {
        if saved.ceiling == self.ceiling && !saved.halved_to.contains(&0) {
            *self = saved;
        }
    }

    /// Calls `attempt` with ever smaller micro-batches until one fits. A failed attempt must have
    /// changed nothing. `work` names it for the user.
    pub(crate) fn fit<T>(
        &mut self,
        device: &Device,
        work: &str,
        samples: usize,
        mut attempt: impl FnMut(usize) -> Result<T>,
    ) -> Result<Fitted<T>> {
        let mut has_repeated_floor = false;
        let mut retries = 0;
        loop {
            let micro_batch = self.size().min(samples);
            device.start_pass();
            let outcome = evictable(device, micro_batch).during(|| attempt(micro_batch));
            let error = match outcome {
                Ok(outcome) => {
                    self.note_success(work, samples);
                    return Ok(Fitted {
                        outcome,
                        micro_batch,
                        retries,
                    });
                }
                Err(error) => error,
            };
            let Some(shortage) = error.out_of_memory() else {
                return Err(error);
            };
            let released_bytes = device.allocator().release_cache();
            let next = micro_batch.div_ceil(2);
            let remedy = if next < micro_batch && self.climbed_from.is_some() {
                self.note_halving(next);
                format!(
                    "a micro-batch of {micro_batch} still does not fit, so it is back to {next}"
                )
            } else if next < micro_batch {
                self.note_halving(next);
                format!(
                    "halving the micro-batch from {micro_batch} to {next}; the batch stays {samples}"
                )
            } else if shortage.cause() != Cause::Limit && !has_repeated_floor {
                // Unlike our own limit, a neighbour's hold on memory may have ended.
                has_repeated_floor = true;
                "freed the cache and trying again".into()
            } else {
                return Err(error.context(format_args!(
                    "{work} does not fit, even one sample at a time"
                )));
            };
            notice!(
                warn,
                from = micro_batch,
                to = next,
                requested_bytes = shortage.requested,
                released_bytes = released_bytes,
                "{work}: out of memory; {remedy}"
            );
            retries += 1;
        }
    }

    /// The size for a batch of `samples` when memory is no object.
    pub(crate) fn largest(&self, samples: usize) -> usize {
        self.ceiling.unwrap_or(samples).min(samples)
    }

    fn size(&self) -> usize {
        self.halved_to
            .last()
            .copied()
            .or(self.ceiling)
            .unwrap_or(usize::MAX)
    }

    fn note_halving(&mut self, size: usize) {
        if self.climbed_from.take().is_some() {
            self.wait = self.wait.saturating_mul(2).min(LONGEST_WAIT);
        }
        self.halved_to.push(size);
        self.calm_steps = 0;
    }

    fn note_success(&mut self, work: &str, samples: usize) {
        let size = self.size().min(samples);
        // A short batch proves nothing about the larger size.
        if let Some(from) = self.climbed_from.take_if(|from| size > *from) {
            self.wait = FIRST_WAIT;
            notice!(
                info,
                from = from,
                to = size,
                "{work}: the micro-batch is back up from {from} to {size}"
            );
        }
        self.calm_steps = self.calm_steps.saturating_add(1);
        if size < samples && self.calm_steps >= self.wait {
            self.climbed_from = self.halved_to.pop();
            self.calm_steps = 0;
        }
    }
}

/// Halving costs less than evicting, so it goes first. But where the model's own state is what does
/// not fit, each further micro-batch would only move that state once more.
fn evictable(device: &Device, micro_batch: usize) -> Evictable {
    // Gradients take half of what their two moments do.
    let gradients = device.bytes_of(Usage::Optimizer) / 2;
    let state =
        [Usage::Weights, Usage::Optimizer, Usage::State].map(|usage| device.bytes_of(usage));
    match micro_batch {
        1 => Evictable::Anything,
        _ if state.iter().sum::<usize>() + gradients > device.allocator().limit() => {
            Evictable::AllButActivations
        }
        _ => Evictable::Nothing,
    }
}
