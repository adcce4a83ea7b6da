//! Halving the micro-batch when memory runs out, and climbing back later.

use plimsoll_alloc::Cause;
use plimsoll_autograd::find_coupling;
use plimsoll_tensor::{Device, Error, Evictable, Rank, Result, Usage, notice};
use serde::{Deserialize, Serialize};

use crate::split::{FEWEST_COUPLED, Portion, Split};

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
    /// Whether any attempt so far has coupled its samples.
    #[serde(default)]
    is_coupled: bool,
    #[serde(skip)]
    is_exact: bool,
    #[serde(skip)]
    has_warned_of_split: bool,
}

/// The micro-batches that are open to one batch.
pub(crate) struct Sizes {
    /// When memory is no object.
    pub(crate) largest: usize,
    /// Where halving gives way to eviction.
    pub(crate) floor: usize,
    /// The last resort.
    pub(crate) smallest: usize,
}

/// An attempt that succeeded.
pub(crate) struct Fitted<T> {
    pub(crate) outcome: T,
    pub(crate) micro_batch: usize,
    pub(crate) retries: u32,
}

impl Recovery {
    pub(crate) fn new(ceiling: Option<usize>, is_exact: bool) -> Self {
        Self {
            ceiling,
            halved_to: Vec::new(),
            calm_steps: 0,
            wait: FIRST_WAIT,
            climbed_from: None,
            is_coupled: false,
            is_exact,
            has_warned_of_split: false,
        }
    }

    /// Carries on from a saved state, if that was made under the same ceiling.
    pub(crate) fn resume(&mut self, saved: Self) {
        if saved.ceiling == self.ceiling && !saved.halved_to.contains(&0) {
            *self = Self {
                is_exact: self.is_exact,
                has_warned_of_split: self.has_warned_of_split,
                ..saved
            };
        }
    }

    /// Calls `attempt` with ever smaller micro-batches until one fits. A failed attempt must have
    /// changed nothing. `work` names it for the user.
    pub(crate) fn fit<T>(
        &mut self,
        device: &Device,
        work: &str,
        portion: Portion,
        mut attempt: impl FnMut(Split) -> Result<T>,
    ) -> Result<Fitted<T>> {
        let samples = portion.samples();
        let mut has_repeated_floor = false;
        let mut retries = 0;
        loop {
            let (split, floor) = (self.split(samples), self.floor(samples));
            let (micro_batch, evictable) = (split.micro_batch, evictable(device, split, floor));
            device.start_pass();
            let (outcome, coupling) = find_coupling(|| evictable.during(|| attempt(split)));
            if let Some(cause) = coupling.filter(|_| self.is_exact && portion.is_partial()) {
                return Err(Error::Input(format!(
                    "{work}: {cause} couples the samples, which exact mode keeps together, but {} ranks share \
                     them; run one rank, or drop --exact",
                    Rank::current().count
                )));
            }
            // The mark may come late in a step, after halving has gone further than it allows.
            if let Some(cause) = coupling.filter(|_| !self.is_coupled) {
                self.note_coupling(work, cause, samples);
                let shortage = outcome.as_ref().err().and_then(Error::out_of_memory);
                let may_now_evict =
                    evictable != Evictable::Anything && micro_batch <= self.floor(samples);
                if !split.pieces().eq(self.split(samples).pieces())
                    || (shortage.is_some() && may_now_evict)
                {
                    retries += u32::from(shortage.is_some());
                    continue;
                }
            }
            let error = match outcome {
                Ok(outcome) => {
                    coupling.inspect(|cause| self.warn_if_split(work, cause, portion, split));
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
            let next = self.next_smaller(split);
            let remedy = if next < micro_batch && self.climbed_from.is_some() {
                self.note_halving(next);
                format!(
                    "a micro-batch of {micro_batch} still does not fit, so it is back to {next}"
                )
            } else if next < micro_batch {
                self.note_halving(next);
                format!(
                    "halving the micro-batch from {micro_batch} to {next}; the batch stays {}",
                    portion.whole
                )
            } else if shortage.cause() != Cause::Limit && !has_repeated_floor {
                // Unlike our own limit, a neighbour's hold on memory may have ended.
                has_repeated_floor = true;
                "freed the cache and trying again".into()
            } else {
                return Err(error.context(match micro_batch {
                    1 => format!("{work} does not fit, even one sample at a time"),
                    _ => format!(
                        "{work} does not fit, and exact mode keeps its {samples} samples together"
                    ),
                }));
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

    /// The sizes that recovery may choose for a batch of `samples`.
    pub(crate) fn sizes(&self, samples: usize, is_coupled: bool) -> Sizes {
        let largest = self.ceiling.unwrap_or(samples).min(samples);
        let [largest, floor, smallest] = match is_coupled {
            false => [largest, 1, 1],
            true if self.is_exact => [samples; 3],
            true => [largest, Split::coupled_floor(samples).min(largest), 1],
        };
        Sizes {
            largest,
            floor,
            smallest,
        }
    }

    fn floor(&self, samples: usize) -> usize {
        self.sizes(samples, self.is_coupled).floor
    }

    fn split(&self, samples: usize) -> Split {
        let Sizes {
            floor, smallest, ..
        } = self.sizes(samples, self.is_coupled);
        let size = match self.size() {
            // Eviction has failed at the floor.
            size if size < FEWEST_COUPLED => size.max(smallest),
            size => size.max(floor),
        };
        Split::new(samples, size, self.is_coupled)
    }

    /// The size to try after this split has failed, which is its own if there is none.
    fn next_smaller(&self, split: Split) -> usize {
        let Sizes {
            floor, smallest, ..
        } = self.sizes(split.samples, self.is_coupled);
        match split.micro_batch.div_ceil(2) {
            half if split.micro_batch > floor => half.max(floor),
            half => half.min(FEWEST_COUPLED - 1).max(smallest),
        }
    }

    /// Undoes the halvings that went below the floor of a coupled step.
    fn note_coupling(&mut self, work: &str, cause: &str, samples: usize) {
        self.is_coupled = true;
        let floor = self.floor(samples);
        if self.halved_to.last().is_some_and(|&size| size < floor) {
            self.halved_to.retain(|&size| size > floor);
            self.halved_to.push(floor.max(FEWEST_COUPLED));
            self.climbed_from = None;
            notice!(
                info,
                "{work}: {cause} works across samples, so the micro-batch goes back up to {floor}"
            );
        }
    }

    fn warn_if_split(&mut self, work: &str, cause: &str, portion: Portion, split: Split) {
        let (micro_batch, samples) = (split.micro_batch, portion.whole);
        let is_news = micro_batch < samples && Rank::current().is_first();
        if is_news && !std::mem::replace(&mut self.has_warned_of_split, true) {
            let remedy = match portion.is_partial() {
                true => "each rank sees only its own share",
                false => "--exact keeps the batch whole",
            };
            notice!(
                warn,
                micro_batch = micro_batch,
                "{work}: {cause} couples the samples, and now sees {micro_batch} at a time of the batch's {samples}, \
                 so the results differ from the whole batch's; {remedy}"
            );
        }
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

    fn note_success(&mut self, work: &str, samples: usize) {
        let size = self.split(samples).micro_batch;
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
fn evictable(device: &Device, split: Split, floor: usize) -> Evictable {
    // Frozen weights have neither gradients nor an optimizer's state.
    let gradients = match [Usage::Weights, Usage::Optimizer].map(|usage| device.bytes_of(usage)) {
        [weights, 0] => weights,
        [weights, kept] => weights.min(kept),
    };
    let state =
        [Usage::Weights, Usage::Optimizer, Usage::State].map(|usage| device.bytes_of(usage));
    if split.micro_batch <= floor {
        Evictable::Anything
    } else if state.iter().sum::<usize>() + gradients > device.allocator().limit() {
        Evictable::AllButActivations
    } else {
        Evictable::Nothing
    }
}
