//! Halving the micro-batch when memory runs out, and climbing back later.

use std::io;

use plimsoll_alloc::{Cause, OutOfMemory};
use plimsoll_tensor::follow::{Coupling, Follower};
use plimsoll_tensor::{Device, Error, Evictable, Memory, Rank, Result, Setting, Usage, notice};
use serde::{Deserialize, Serialize};

use crate::attempt::{Task, Work};
use crate::examine::Examiner;
use crate::policy::{Mode, Policy, Sizes};
use crate::split::{FEWEST_COUPLED, Split};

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
    #[serde(skip)]
    is_exact: Option<bool>,
    /// The couplings that the user has been told of.
    #[serde(skip)]
    told: Vec<Coupling>,
}

/// An attempt that succeeded.
pub(crate) struct Fitted<T> {
    pub(crate) outcome: T,
    pub(crate) micro_batch: usize,
    pub(crate) retries: u32,
}

impl Recovery {
    pub(crate) fn new(ceiling: Option<usize>, is_exact: Option<bool>) -> Self {
        Self {
            ceiling,
            halved_to: Vec::new(),
            calm_steps: 0,
            wait: FIRST_WAIT,
            climbed_from: None,
            is_exact,
            told: Vec::new(),
        }
    }

    /// Carries on from a saved state, if that was made under the same ceiling.
    pub(crate) fn resume(&mut self, saved: Self) {
        if saved.ceiling == self.ceiling && !saved.halved_to.contains(&0) {
            *self = Self {
                is_exact: self.is_exact,
                told: std::mem::take(&mut self.told),
                ..saved
            };
        }
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy {
            ceiling: self.ceiling,
            is_exact: self.is_exact,
        }
    }

    /// Calls `attempt` with ever smaller micro-batches until one fits, for as long as they are shown
    /// to add up to the batch. A failed attempt must have changed nothing.
    pub(crate) fn fit<T>(
        &mut self,
        examiner: &Examiner<'_>,
        mut mode: Mode,
        mut attempt: impl FnMut(&Mode, Split, Option<&Follower>) -> Result<T>,
    ) -> Result<Fitted<T>> {
        let (task, samples) = (examiner.task, examiner.task.portion.samples());
        let (mut has_repeated_floor, mut retries, mut first_failed) = (false, 0, None);
        let (was_climbing, mut last_failure) = (self.climbed_from.is_some(), None);
        loop {
            let sizes = self.policy().sizes(&mode, samples);
            let split = self.split(&mode, samples);
            let outcome = examiner.examine(&mode, split).and_then(|follower| {
                Memory(task.device).start_pass();
                let (evictable, activations) = evictable(task, split, sizes.floor);
                let run = || evictable.during(|| attempt(&mode, split, follower.as_ref()));
                let outcome = Memory(task.device).with_activations_up_to(activations, run);
                (follower.and_then(|follower| follower.take_coupling())).map_or(Ok(outcome), Err)
            });
            let error = match outcome {
                Err(coupling) => {
                    let next = self.policy().after(mode, coupling, task.portion, split);
                    mode = next.map_err(|error| error.context(task.name))?;
                    continue;
                }
                Ok(Ok(outcome)) => {
                    self.tell_of_coupling(task, &mode, split);
                    if let Some(from) = first_failed.filter(|_| !matches!(mode, Mode::Kept(..))) {
                        tell_of_recovery(task, from, split.micro_batch, was_climbing);
                    }
                    if sizes.smallest < sizes.largest {
                        self.note_success(task.name, split);
                    }
                    let micro_batch = split.micro_batch;
                    return Ok(Fitted {
                        outcome,
                        micro_batch,
                        retries,
                    });
                }
                Ok(Err(error)) => error,
            };
            let next = next_smaller(split, &sizes);
            // Smaller micro-batches offload less.
            let is_disk_full = matches!(error.root(), Error::Io(cause) if cause.kind() == io::ErrorKind::StorageFull);
            let cause = error.out_of_memory().map(OutOfMemory::cause);
            let Some(cause) =
                cause.or((is_disk_full && next < split.micro_batch).then_some(Cause::Limit))
            else {
                // Below the floor a piece may be too small for the step, as one value is for batch norm.
                let is_too_small =
                    split.micro_batch < sizes.floor && matches!(error.root(), Error::Shape(_));
                let Some((shortage, tried)) = last_failure.filter(|_| is_too_small) else {
                    return Err(error);
                };
                self.halved_to.pop();
                return Err(does_not_fit(shortage, task.name, &mode, tried));
            };
            task.device.allocator().release_cache();
            if next < split.micro_batch {
                self.note_halving(next);
            } else if cause != Cause::Limit && !has_repeated_floor && !mode.is_lockstep() {
                // Unlike our own limit, a neighbour's hold on memory may have ended.
                has_repeated_floor = true;
            } else {
                return Err(does_not_fit(error, task.name, &mode, split));
            }
            first_failed.get_or_insert(split.micro_batch);
            last_failure = Some((error, split));
            retries += 1;
        }
    }

    fn split(&self, mode: &Mode, samples: usize) -> Split {
        let Sizes {
            floor, smallest, ..
        } = self.policy().sizes(mode, samples);
        let size = match self.size() {
            // Eviction has failed at the floor.
            size if size < FEWEST_COUPLED => size.max(smallest),
            size => size.max(floor),
        };
        mode.split(samples, size)
    }

    fn tell_of_coupling(&mut self, task: Task<'_>, mode: &Mode, split: Split) {
        let Some(coupling) = mode
            .coupling()
            .filter(|coupling| !self.told.contains(coupling))
        else {
            return;
        };
        let (work, micro_batch, samples) = (task.name, split.micro_batch, task.portion.whole);
        match mode {
            Mode::Kept(..) => notice!(
                info,
                micro_batch = micro_batch,
                "{work}: {coupling}, so all {micro_batch} stay together, and what does not fit is recomputed or offloaded"
            ),
            _ if mode.is_inexact() && task.is_split_by(split) && Rank::current().is_first() => {
                notice!(
                    warn,
                    micro_batch = micro_batch,
                    "{work}: {coupling}, and now sees {micro_batch} at a time of the batch's {samples}, so the results \
                 differ from the whole batch's; --exact keeps the batch whole"
                )
            }
            _ => return,
        }
        self.told.push(coupling.clone());
    }

    fn size(&self) -> usize {
        self.halved_to
            .iter()
            .copied()
            .chain(self.ceiling)
            .min()
            .unwrap_or(usize::MAX)
    }

    fn note_halving(&mut self, size: usize) {
        if self.climbed_from.take().is_some() {
            self.wait = self.wait.saturating_mul(2).min(LONGEST_WAIT);
        }
        self.halved_to.push(size);
        self.calm_steps = 0;
    }

    fn note_success(&mut self, work: &str, split: Split) {
        let (size, samples) = (split.micro_batch, split.samples);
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

/// The size to try after this split has failed, which is its own if there is none.
fn next_smaller(split: Split, sizes: &Sizes) -> usize {
    match split.micro_batch.div_ceil(2) {
        half if split.micro_batch > sizes.floor => half.max(sizes.floor),
        half => half.min(FEWEST_COUPLED - 1).max(sizes.smallest),
    }
}

/// One line for all the sizes that failed.
fn tell_of_recovery(task: Task<'_>, from: usize, to: usize, was_climbing: bool) {
    let remedy = match to < from {
        true if was_climbing => {
            format!("a micro-batch of {from} still does not fit, so it is back to {to}")
        }
        true => format!(
            "halving the micro-batch from {from} to {to}; the batch stays {}",
            task.portion.whole
        ),
        false => "freed the cache and tried again".into(),
    };
    notice!(
        warn,
        from = from,
        to = to,
        "{}: out of memory; {remedy}",
        task.name
    );
}

fn does_not_fit(error: Error, work: &str, mode: &Mode, split: Split) -> Error {
    let Some(coupling) = mode.coupling().filter(|_| split.micro_batch > 1) else {
        return error.context(format_args!(
            "{work} does not fit, even one sample at a time"
        ));
    };
    let together = split.micro_batch;
    let [size, exact, inexact] = [Setting::MICRO_BATCH, Setting::EXACT, Setting::NO_EXACT];
    let choices = match mode.is_inexact() {
        true => format!("a smaller {size} splits the batch further, if the step can run on so few"),
        false => format!(
            "{inexact}, or {size} N without {exact}, splits the batch, which changes the result"
        ),
    };
    error
        .context(format_args!(
            "{work} does not fit, and {coupling}, so {together} stay together"
        ))
        .advise("choice", choices)
}

/// The bytes of the weights and their gradients, and of the rest of the model's state.
fn model_bytes(device: &Device, work: Work) -> [usize; 2] {
    let [weights, optimizer, state] = [Usage::Weights, Usage::Optimizer, Usage::State]
        .map(|usage| Memory(device).bytes_of(usage));
    // Frozen weights have neither gradients nor an optimizer's state.
    let gradients = match (work, optimizer) {
        (Work::Evaluation | Work::Inference, _) => 0,
        (_, 0) => weights,
        _ => weights.min(optimizer),
    };
    [
        weights.saturating_add(gradients),
        optimizer.saturating_add(state),
    ]
}

/// Where the weights and gradients do not fit, the most activations that are worth evicting. Each further
/// micro-batch moves those in and out once more, which is little beside activations that are larger still.
pub(crate) fn activations_worth_evicting(device: &Device, work: Work) -> Option<usize> {
    let [streamed, _] = model_bytes(device, work);
    (streamed > device.allocator().limit()).then(|| streamed.saturating_mul(2))
}

/// Halving goes first where it costs less than evicting. It does not shrink the model's own state.
fn evictable(
    Task { device, work, .. }: Task<'_>,
    split: Split,
    floor: usize,
) -> (Evictable, Option<usize>) {
    let [streamed, rest] = model_bytes(device, work);
    if split.micro_batch <= floor {
        (Evictable::Anything, None)
    } else if let Some(activations) = activations_worth_evicting(device, work) {
        (Evictable::Anything, Some(activations))
    } else if streamed.saturating_add(rest) > device.allocator().limit() {
        (Evictable::AllButActivations, None)
    } else {
        (Evictable::Nothing, None)
    }
}
