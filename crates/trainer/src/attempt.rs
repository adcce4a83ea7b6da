//! One attempt at a batch: the user's closure runs once for each micro-batch, and all that it does
//! gathers here. Dropping an attempt undoes it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use plimsoll_data::Batch;
use plimsoll_tensor::follow::{Follower, taking_piece};
use plimsoll_tensor::{
    Device, Gradients, MicroBatchScope, RawTensor, Result, Tensor, Transaction, accumulation,
    eval_mode, no_grad,
};

use crate::masked::Count;
use crate::ranks::Exchange;
use crate::split::{Portion, Split};
use crate::terms::read_terms;
use crate::{Optimizer, OptimizerId, Step};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    Training,
    Evaluation,
    Inference,
}

/// What is to be done with a batch, however it is split.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    /// What messages call it.
    pub(crate) name: &'a str,
    pub(crate) work: Work,
    pub(crate) device: &'a Device,
    pub(crate) portion: Portion,
    pub(crate) random_key: u64,
}

/// One way of splitting a batch.
pub(crate) struct Attempt<'a, P> {
    pub(crate) task: Task<'a>,
    pub(crate) batch: &'a dyn Batch<Piece = P>,
    pub(crate) split: Split,
    pub(crate) follower: Option<&'a Follower>,
    pub(crate) is_lockstep: bool,
    /// Where other ranks run the rest of the batch.
    pub(crate) exchange: Option<&'a Exchange>,
    /// Without them there is no backward pass.
    pub(crate) optimizers: Option<&'a BTreeMap<OptimizerId, Optimizer>>,
    pub(crate) loss_scale: f32,
}

/// What an attempt made, none of which has taken effect.
pub(crate) struct Staged<T> {
    pub(crate) outputs: Vec<T>,
    pub(crate) losses: Vec<(String, f64)>,
    pub(crate) non_finite: Option<NonFinite>,
    pub(crate) gradients: BTreeMap<OptimizerId, Gradients>,
    /// Each gradient's sum of squares, which spares clipping a pass over it.
    pub(crate) squares: BTreeMap<OptimizerId, Vec<f32>>,
    pub(crate) transaction: Transaction,
}

/// What is not finite, among the terms that were trained on and their gradients.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NonFinite {
    #[error("the loss {0} is {1}")]
    Loss(String, f64),
    #[error("the losses are finite but a gradient is not, or is too large to square")]
    Gradient,
}

#[derive(Default)]
pub(crate) struct Totals {
    /// Each term with its micro-batch's fraction of the batch. Reading waits for the device, so it comes last.
    pub(crate) terms: Vec<(String, Tensor, f64)>,
    pub(crate) minimized: HashSet<String>,
    pub(crate) gradients: BTreeMap<OptimizerId, Gradients>,
    /// Those of a followed closure's masks, in the order of its calls.
    pub(crate) counts: Vec<Count>,
}

impl Task<'_> {
    /// Whether the closure would see other samples than it does with no limit and one rank.
    pub(crate) fn is_split_by(&self, split: Split) -> bool {
        let together = match self.work {
            Work::Inference => self.portion.samples(),
            Work::Training | Work::Evaluation => self.portion.whole,
        };
        split.micro_batch < together && !self.portion.places().is_empty()
    }
}

impl<'a, P> Attempt<'a, P> {
    /// One that is not followed, involves no other rank and has no backward pass.
    pub(crate) fn new(task: Task<'a>, batch: &'a dyn Batch<Piece = P>, split: Split) -> Self {
        Self {
            task,
            batch,
            split,
            follower: None,
            is_lockstep: false,
            exchange: None,
            optimizers: None,
            loss_scale: 1.0,
        }
    }

    pub(crate) fn run<T>(&self, body: impl Fn(&Step<'_, P>, &P) -> Result<T>) -> Result<Staged<T>> {
        self.run_first(usize::MAX, body)
    }

    /// Runs only so many micro-batches.
    pub(crate) fn run_first<T>(
        &self,
        count: usize,
        body: impl Fn(&Step<'_, P>, &P) -> Result<T>,
    ) -> Result<Staged<T>> {
        let (totals, transaction) = (RefCell::default(), Transaction::default());
        let outputs = self
            .task
            .portion
            .pieces(self.split)
            .take(count)
            .map(|places| {
                let run = || self.run_piece(places.clone(), &totals, &transaction, &body);
                match self.follower {
                    Some(follower) => follower.run(places.clone(), run),
                    None => run(),
                }
            });
        let outputs = outputs.collect::<Result<_>>()?;
        self.conclude(totals.into_inner(), outputs, transaction)
    }

    /// Runs the closure once, for its calls alone.
    pub(crate) fn rehearse<T>(
        &self,
        places: Range<usize>,
        body: &impl Fn(&Step<'_, P>, &P) -> Result<T>,
    ) -> Result<()> {
        (self.run_piece(places, &RefCell::default(), &Transaction::default(), body)).map(drop)
    }

    fn run_piece<T>(
        &self,
        places: Range<usize>,
        totals: &RefCell<Totals>,
        transaction: &Transaction,
        body: &impl Fn(&Step<'_, P>, &P) -> Result<T>,
    ) -> Result<T> {
        let run = || {
            let step = Step::new(self, totals, places.clone());
            let piece = self.piece(places.clone())?;
            transaction.run(|| self.scope(places).run(|| body(&step, &piece)))
        };
        match self.task.work {
            Work::Training => run(),
            Work::Evaluation | Work::Inference => no_grad(|| eval_mode(run)),
        }
    }

    pub(crate) fn piece(&self, places: Range<usize>) -> Result<P> {
        taking_piece(|| self.batch.piece(places, self.task.device))
    }

    pub(crate) fn scope(&self, places: Range<usize>) -> MicroBatchScope {
        MicroBatchScope {
            key: self.task.random_key,
            samples: places,
        }
    }

    fn conclude<T>(
        &self,
        totals: Totals,
        outputs: Vec<T>,
        transaction: Transaction,
    ) -> Result<Staged<T>> {
        let Totals {
            terms,
            minimized,
            mut gradients,
            counts,
        } = totals;
        if let Some(follower) = self.follower {
            counts
                .into_iter()
                .try_for_each(|count| count.confirm(follower))?;
        }
        if self.loss_scale != 1.0 {
            gradients.values_mut().try_for_each(|gradients| {
                accumulation::scale(gradients, self.loss_scale.recip())
            })?;
        }

        let all = Vec::from_iter(gradients.values().flat_map(accumulation::iter));
        let (losses, mut sums) = read_terms(terms, &RawTensor::sums_of_squares(&all)?)?;
        let mut trained = losses.iter().filter(|(name, _)| minimized.contains(name));
        let non_finite = match trained.find(|(_, value)| !value.is_finite()) {
            Some((name, value)) => Some(NonFinite::Loss(name.clone(), *value)),
            // Adam keeps the square, so that must be finite too.
            None => (sums.iter().any(|sum| !sum.is_finite())).then_some(NonFinite::Gradient),
        };
        let squares = (gradients.iter())
            .map(|(&id, own)| (id, sums.drain(..accumulation::iter(own).count()).collect()))
            .collect();
        Ok(Staged {
            outputs,
            losses,
            non_finite,
            gradients,
            squares,
            transaction,
        })
    }
}
