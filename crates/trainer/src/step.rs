//! One attempt at a batch: the user's closure runs once for each micro-batch, and all that it does
//! gathers here. Dropping an attempt undoes it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::panic::Location;

use plimsoll_autograd::{
    Gradients, MicroBatchScope, Tensor, Transaction, eval_mode, no_grad, sample_keys,
};
use plimsoll_data::{Batch, Random};
use plimsoll_tensor::{Device, Error, RawTensor, Result};

use crate::{Optimizer, OptimizerId};

/// One way of splitting a batch.
pub(crate) struct Attempt<'a, P> {
    pub(crate) batch: &'a dyn Batch<Piece = P>,
    pub(crate) device: &'a Device,
    pub(crate) samples: usize,
    pub(crate) micro_batch: usize,
    pub(crate) random_key: u64,
    /// `None` in evaluation.
    pub(crate) optimizers: Option<&'a BTreeMap<OptimizerId, Optimizer>>,
}

/// What an attempt made, none of which has taken effect.
pub(crate) struct Staged<T> {
    pub(crate) outputs: Vec<T>,
    pub(crate) losses: Vec<(String, f64)>,
    pub(crate) gradients: BTreeMap<OptimizerId, Gradients>,
    pub(crate) stashes: Transaction,
}

#[derive(Default)]
struct Totals {
    /// Each term with its micro-batch's share. Reading waits for the device, so it comes last.
    terms: Vec<(String, Tensor, f64)>,
    gradients: BTreeMap<OptimizerId, Gradients>,
    /// Counts over the whole batch, by the call that asked and its repeat within a micro-batch.
    counts: HashMap<(&'static Location<'static>, usize), f64>,
}

/// What the closure of a step or an evaluation works through, for one micro-batch of type `P`.
pub struct Step<'a, P> {
    attempt: &'a Attempt<'a, P>,
    totals: &'a RefCell<Totals>,
    places: Range<usize>,
    count_calls: RefCell<HashMap<&'static Location<'static>, usize>>,
}

impl<P> Attempt<'_, P> {
    pub(crate) fn run<T>(&self, body: impl Fn(&Step<'_, P>, &P) -> Result<T>) -> Result<Staged<T>> {
        self.run_first(usize::MAX, body)
    }

    /// Runs only so many micro-batches.
    pub(crate) fn run_first<T>(
        &self,
        count: usize,
        body: impl Fn(&Step<'_, P>, &P) -> Result<T>,
    ) -> Result<Staged<T>> {
        match self.optimizers {
            Some(_) => self.gather(count, body),
            None => no_grad(|| eval_mode(|| self.gather(count, body))),
        }
    }

    fn gather<T>(
        &self,
        count: usize,
        body: impl Fn(&Step<'_, P>, &P) -> Result<T>,
    ) -> Result<Staged<T>> {
        let (totals, stashes) = (RefCell::default(), Transaction::default());
        let outputs = self.micro_batches().take(count).map(|places| {
            let scope = MicroBatchScope {
                key: self.random_key,
                samples: places.clone(),
            };
            let piece = self.batch.piece(places.clone(), self.device)?;
            let step = Step {
                attempt: self,
                totals: &totals,
                places,
                count_calls: RefCell::default(),
            };
            stashes.run(|| scope.run(|| body(&step, &piece)))
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let Totals {
            terms, gradients, ..
        } = totals.into_inner();
        Ok(Staged {
            outputs,
            losses: read_terms(terms)?,
            gradients,
            stashes,
        })
    }

    fn micro_batches(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = (0..self.samples).step_by(self.micro_batch);
        starts.map(|start| start..self.samples.min(start + self.micro_batch))
    }
}

fn read_terms(terms: Vec<(String, Tensor, f64)>) -> Result<Vec<(String, f64)>> {
    let mut losses: Vec<(String, f64)> = Vec::new();
    let tensors: Vec<_> = terms.iter().map(|(_, term, _)| term.raw()).collect();
    let values = RawTensor::to_vecs::<f32>(&tensors)?;
    for ((name, _, share), value) in terms.into_iter().zip(values) {
        let value = f64::from(value[0]) * share;
        match losses.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += value,
            None => losses.push((name, value)),
        }
    }
    Ok(losses)
}

impl<P> Step<'_, P> {
    /// Logs each term, and runs one backward pass on their sum, for this optimizer's parameters only.
    ///
    /// Each term must be a mean over the micro-batch's samples, or a
    /// [`masked_mean`](Self::masked_mean). It is weighted by the micro-batch's share of the batch.
    /// In an evaluation this only logs.
    pub fn minimize<'n>(
        &self,
        optimizer: &OptimizerId,
        terms: impl IntoIterator<Item = (&'n str, Tensor)>,
    ) -> Result<()> {
        let terms: Vec<_> = terms.into_iter().collect();
        self.log(terms.iter().cloned())?;
        let Some(optimizers) = self.attempt.optimizers else {
            return Ok(());
        };
        let parameters = optimizers
            .get(optimizer)
            .ok_or_else(OptimizerId::foreign)?
            .parameters();
        let mut terms = terms.into_iter().map(|(_, term)| term);
        let Some(first) = terms.next() else {
            return Ok(());
        };
        let loss = terms.try_fold(first, |sum, term| sum + term)?;
        let mut totals = self.totals.borrow_mut();
        totals
            .gradients
            .entry(*optimizer)
            .or_default()
            .add_backward(&loss, self.share() as f32, parameters)
    }

    /// Adds terms to the report without training on them. Each is a mean, as for
    /// [`minimize`](Self::minimize).
    pub fn log<'n>(&self, terms: impl IntoIterator<Item = (&'n str, Tensor)>) -> Result<()> {
        for (name, term) in terms {
            if term.shape().iter().any(|&len| len != 1) {
                return Err(Error::Shape(format!(
                    "the term {name} must be one number, not {:?}; take its mean",
                    term.shape()
                )));
            }
            self.totals
                .borrow_mut()
                .terms
                .push((name.into(), term.detach(), self.share()));
        }
        Ok(())
    }

    /// A term that is a mean over some items of the batch, such as tokens or visible joints.
    ///
    /// `values` holds this micro-batch's losses, with zeros for the items that do not count. `mask`
    /// takes any micro-batch and gives 1 for each item that counts; it is summed over the whole
    /// batch. A batch in which nothing counts gives 0.
    #[track_caller]
    pub fn masked_mean(
        &self,
        values: &Tensor,
        mask: impl Fn(&P) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let caller = Location::caller();
        let repeat = *self
            .count_calls
            .borrow_mut()
            .entry(caller)
            .and_modify(|calls| *calls += 1)
            .or_default();
        let known = self.totals.borrow().counts.get(&(caller, repeat)).copied();
        let count = known.map_or_else(|| self.count_over_batch(mask), Ok)?;
        self.totals
            .borrow_mut()
            .counts
            .insert((caller, repeat), count);
        // Logging weights the term by the share, which a part of a whole-batch sum must not get.
        values.sum()?
            * if count == 0.0 {
                0.0
            } else {
                (count * self.share()).recip()
            }
    }

    /// Fresh random numbers on the host for each sample of this micro-batch. A sample gets the same
    /// ones however the batch is split.
    pub fn random(&self) -> Vec<Random> {
        sample_keys().map(Random::new).collect()
    }

    /// This micro-batch's places in the whole batch.
    pub fn places(&self) -> Range<usize> {
        self.places.clone()
    }

    fn share(&self) -> f64 {
        self.places.len() as f64 / self.attempt.samples as f64
    }

    fn count_over_batch(&self, mask: impl Fn(&P) -> Result<Tensor>) -> Result<f64> {
        let Attempt {
            batch,
            device,
            random_key,
            ..
        } = *self.attempt;
        let counts = self.attempt.micro_batches().map(|places| {
            // A scope of its own, or the count would use up keys in the first micro-batch only.
            let scope = MicroBatchScope {
                key: !random_key,
                samples: places.clone(),
            };
            scope.run(|| no_grad(|| mask(&batch.piece(places, device)?)?.sum()?.item()))
        });
        counts.sum()
    }
}
