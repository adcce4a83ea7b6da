//! What a closure can do in one micro-batch.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use plimsoll_data::Random;
use plimsoll_tensor::follow::{self, unfollowed};
use plimsoll_tensor::{Error, Gradients, Result, Tensor, accumulation, check_teaches, sample_keys};

use crate::OptimizerId;
use crate::attempt::{Attempt, Totals};

/// What the closure of a step or an evaluation works through, for one micro-batch of type `P`.
pub struct Step<'a, P> {
    pub(crate) attempt: &'a Attempt<'a, P>,
    pub(crate) totals: &'a RefCell<Totals>,
    places: Range<usize>,
    /// The masks that `masked_mean` has had so far.
    pub(crate) masks: RefCell<Vec<String>>,
}

impl<'a, P> Step<'a, P> {
    pub(crate) fn new(
        attempt: &'a Attempt<'a, P>,
        totals: &'a RefCell<Totals>,
        places: Range<usize>,
    ) -> Self {
        Self {
            attempt,
            totals,
            places,
            masks: RefCell::default(),
        }
    }

    /// Logs each term, and runs one backward pass on their sum, for the parameters of this
    /// optimizer only, or of several given as an array.
    ///
    /// Write each term as you would for the whole batch. The trainer weights the micro-batches so
    /// that they add up to it, and does not split the batch if they would not. In an evaluation
    /// this only logs.
    ///
    /// A term that reaches no parameter is an error, unless it is made of numbers alone.
    pub fn minimize<'n>(
        &self,
        optimizers: &(impl AsRef<[OptimizerId]> + ?Sized),
        terms: impl IntoIterator<Item = (&'n str, Tensor)>,
    ) -> Result<()> {
        let terms: Vec<_> = terms.into_iter().collect();
        self.log(terms.iter().cloned())?;
        for (_, term) in &terms {
            follow::term("minimize", &optimizers.as_ref(), term)?;
        }
        let Some(all) = self.attempt.optimizers else {
            return Ok(());
        };
        let chosen = optimizers
            .as_ref()
            .iter()
            .map(|id| all.get_key_value(id).ok_or_else(OptimizerId::foreign));
        let chosen: BTreeMap<_, _> = chosen.collect::<Result<_>>()?;
        // An optimizer that is all frozen has an error of its own.
        let mut parameters = chosen.values().flat_map(|optimizer| optimizer.parameters());
        if parameters.any(|parameter| !parameter.is_frozen()) {
            (terms.iter()).try_for_each(|(name, term)| check_teaches(term, name))?;
        }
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
        let loss = unfollowed(|| terms.try_fold(first, |sum, term| sum + term))?;

        let backward = |into: &mut Gradients| {
            let parameters = chosen.values().flat_map(|optimizer| optimizer.parameters());
            let weight = self.fraction() as f32 * self.attempt.loss_scale;
            accumulation::add_backward(into, &loss, weight, parameters)
        };
        if let [id] = optimizers.as_ref() {
            return backward(gradients.entry(*id).or_default());
        }
        let mut shared = Gradients::default();
        backward(&mut shared)?;
        chosen.iter().try_for_each(|(&&id, optimizer)| {
            accumulation::add_from(
                gradients.entry(id).or_default(),
                &shared,
                optimizer.parameters(),
            )
        })
    }

    /// Adds terms to the report without training on them. They are weighted as for
    /// [`minimize`](Self::minimize).
    pub fn log<'n>(&self, terms: impl IntoIterator<Item = (&'n str, Tensor)>) -> Result<()> {
        for (name, term) in terms {
            if term.shape().iter().any(|&len| len != 1) {
                return Err(Error::Shape(format!(
                    "the term {name} must be one number, not {:?}; take its mean",
                    term.shape()
                )));
            }
            let term = follow::term("log", &name, &term.detach())?;
            self.totals
                .borrow_mut()
                .terms
                .push((name.into(), term, self.fraction()));
        }
        Ok(())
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

    pub(crate) fn fraction(&self) -> f64 {
        self.places.len() as f64 / self.attempt.task.portion.whole as f64
    }
}
