//! One attempt at a batch: the user's closure runs once for each micro-batch, and all that it does
//! gathers here. Dropping an attempt undoes it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::panic::Location;

use plimsoll_autograd::{
    Gradients, MicroBatchScope, Tensor, Transaction, eval_mode, graph_time, no_grad, random_calls,
    sample_keys,
};
use plimsoll_data::{Batch, Random};
use plimsoll_tensor::{Device, Error, RawTensor, Result};

use crate::ranks::Counts;
use crate::split::{Portion, Split};
use crate::{Optimizer, OptimizerId};

/// A name that no term has.
const ALL_GRADIENTS: &str = "\0";

/// One way of splitting a batch.
pub(crate) struct Attempt<'a, P> {
    pub(crate) batch: &'a dyn Batch<Piece = P>,
    pub(crate) device: &'a Device,
    pub(crate) portion: Portion,
    pub(crate) split: Split,
    /// Where other ranks run the rest of the batch.
    pub(crate) counts: Option<&'a Counts<'a>>,
    pub(crate) random_key: u64,
    /// `None` in evaluation.
    pub(crate) optimizers: Option<&'a BTreeMap<OptimizerId, Optimizer>>,
    pub(crate) loss_scale: f32,
}

/// What an attempt made, none of which has taken effect.
pub(crate) struct Staged<T> {
    pub(crate) outputs: Vec<T>,
    pub(crate) losses: Vec<(String, f64)>,
    pub(crate) non_finite: Option<NonFinite>,
    pub(crate) gradients: BTreeMap<OptimizerId, Gradients>,
    pub(crate) transaction: Transaction,
}

/// What is not finite, among the terms that were trained on and their gradients.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NonFinite {
    #[error("the loss {0} is {1}")]
    Loss(String, f64),
    #[error("the losses are finite but a gradient is not")]
    Gradient,
}

#[derive(Default)]
struct Totals {
    /// Each term with its micro-batch's share. Reading waits for the device, so it comes last.
    terms: Vec<(String, Tensor, f64)>,
    minimized: HashSet<String>,
    gradients: BTreeMap<OptimizerId, Gradients>,
    /// Counts over the whole batch, by the call that asked and its repeat within a micro-batch.
    counts: HashMap<(&'static Location<'static>, usize), f64>,
}

/// What the closure of a step or an evaluation works through, for one micro-batch of type `P`.
pub struct Step<'a, P> {
    attempt: &'a Attempt<'a, P>,
    totals: &'a RefCell<Totals>,
    places: Range<usize>,
    started: u64,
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
        let (totals, transaction) = (RefCell::default(), Transaction::default());
        let outputs = self.pieces().take(count).map(|places| {
            let (scope, started) = (self.scope(places.clone()), graph_time());
            let piece = self.batch.piece(places.clone(), self.device)?;
            let step = Step {
                attempt: self,
                totals: &totals,
                places,
                started,
                count_calls: RefCell::default(),
            };
            transaction.run(|| scope.run(|| body(&step, &piece)))
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let Totals {
            mut terms,
            minimized,
            mut gradients,
            ..
        } = totals.into_inner();
        if self.loss_scale != 1.0 {
            gradients
                .values_mut()
                .try_for_each(|gradients| gradients.scale(self.loss_scale.recip()))?;
        }

        // It is read in the same wait as the terms.
        let sum = self.sum_of(&gradients)?;
        let has_sum = sum.is_some();
        terms.extend(sum.map(|sum| (ALL_GRADIENTS.into(), sum, 1.0)));
        let mut losses = read_terms(terms)?;
        let sum = losses.pop_if(|_| has_sum);
        let trained = losses.iter().filter(|(name, _)| minimized.contains(name));
        let non_finite = trained
            .chain(&sum)
            .find(|(_, value)| !value.is_finite())
            .map(|(name, value)| match name.as_str() {
                ALL_GRADIENTS => NonFinite::Gradient,
                _ => NonFinite::Loss(name.clone(), *value),
            });
        Ok(Staged {
            outputs,
            losses,
            non_finite,
            gradients,
            transaction,
        })
    }

    /// One number that is finite only if every gradient is.
    fn sum_of(&self, gradients: &BTreeMap<OptimizerId, Gradients>) -> Result<Option<Tensor>> {
        let sum = |gradient: &RawTensor| {
            Tensor::from_raw(gradient.clone())
                .sum()?
                .to_device(self.device)
        };
        let mut sums = gradients.values().flat_map(Gradients::iter).map(sum);
        sums.next()
            .map(|first| sums.try_fold(first?, |total, next| total + next))
            .transpose()
    }

    fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        self.portion.pieces(self.split)
    }

    fn scope(&self, places: Range<usize>) -> MicroBatchScope {
        MicroBatchScope {
            key: self.random_key,
            is_split: self.split.micro_batch < self.portion.whole,
            samples: places,
        }
    }
}

fn read_terms(terms: Vec<(String, Tensor, f64)>) -> Result<Vec<(String, f64)>> {
    let tensors: Vec<_> = terms.iter().map(|(_, term, _)| term.raw()).collect();
    let values = RawTensor::to_vecs::<f32>(&tensors)?;
    let terms = terms.into_iter().zip(values);
    Ok(add_up(terms.map(|((name, _, share), value)| {
        (name, f64::from(value[0]) * share)
    })))
}

/// One total for each name, in the order first seen.
pub(crate) fn add_up(terms: impl Iterator<Item = (String, f64)>) -> Vec<(String, f64)> {
    let mut losses: Vec<(String, f64)> = Vec::new();
    for (name, value) in terms {
        match losses.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += value,
            None => losses.push((name, value)),
        }
    }
    losses
}

impl<P> Step<'_, P> {
    /// Logs each term, and runs one backward pass on their sum, for the parameters of this
    /// optimizer only, or of several given as an array.
    ///
    /// Each term must be a mean over the micro-batch's samples, or a
    /// [`masked_mean`](Self::masked_mean). It is weighted by the micro-batch's share of the batch.
    /// In an evaluation this only logs.
    pub fn minimize<'n>(
        &self,
        optimizers: &(impl AsRef<[OptimizerId]> + ?Sized),
        terms: impl IntoIterator<Item = (&'n str, Tensor)>,
    ) -> Result<()> {
        let terms: Vec<_> = terms.into_iter().collect();
        self.log(terms.iter().cloned())?;
        let Some(all) = self.attempt.optimizers else {
            return Ok(());
        };
        let chosen = optimizers
            .as_ref()
            .iter()
            .map(|id| all.get_key_value(id).ok_or_else(OptimizerId::foreign));
        let chosen: BTreeMap<_, _> = chosen.collect::<Result<_>>()?;
        let Totals {
            minimized,
            gradients,
            ..
        } = &mut *self.totals.borrow_mut();
        minimized.extend(terms.iter().map(|&(name, _)| name.into()));
        let mut terms = terms.into_iter().map(|(_, term)| term);
        let Some(first) = terms.next() else {
            return Ok(());
        };
        let loss = terms.try_fold(first, |sum, term| sum + term)?;

        let backward = |into: &mut Gradients| {
            let parameters = chosen.values().flat_map(|optimizer| optimizer.parameters());
            let weight = self.share() as f32 * self.attempt.loss_scale;
            into.add_backward(&loss, weight, self.started, parameters)
        };
        if let [id] = optimizers.as_ref() {
            return backward(gradients.entry(*id).or_default());
        }
        let mut shared = Gradients::default();
        backward(&mut shared)?;
        chosen.iter().try_for_each(|(&&id, optimizer)| {
            gradients
                .entry(id)
                .or_default()
                .add_from(&shared, optimizer.parameters())
        })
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
        let count = match (known, self.attempt.counts) {
            (Some(count), _) => count,
            (None, None) => self.count_over_portion(mask)?,
            (None, Some(counts)) => counts.total(format!("{caller} {repeat}"), || {
                self.count_over_portion(mask)
            })?,
        };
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
        self.places.len() as f64 / self.attempt.portion.whole as f64
    }

    fn count_over_portion(&self, mask: impl Fn(&P) -> Result<Tensor>) -> Result<f64> {
        let Attempt { batch, device, .. } = *self.attempt;
        let count = |places| {
            let count = no_grad(|| mask(&batch.piece(places, device)?)?.sum()?.item())?;
            match random_calls() {
                0 => Ok(count),
                _ => Err(Error::Input("masked_mean cannot count a random mask; draw it in the data set, as part of the batch".into())),
            }
        };
        self.attempt
            .pieces()
            .map(|places| self.attempt.scope(places.clone()).run(|| count(places)))
            .sum()
    }
}
