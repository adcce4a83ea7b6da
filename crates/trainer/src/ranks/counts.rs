//! The counts over the whole batch that `masked_mean` needs in the middle of an attempt, while other
//! ranks retry, have finished or have failed. Each rank gives its part of a count once in a step.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use plimsoll_tensor::{Error, Result};

use super::meeting::compare;

/// One step's counts. They outlast its attempts.
pub(crate) struct Counts<'a> {
    topic: &'a str,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The same on every rank, since each hears every meeting.
    totals: HashMap<String, f64>,
    /// Whether a total has grown since a rank was given it, as when ranks ask in different orders.
    is_revised: bool,
    given: HashSet<String>,
    /// It is kept from the closure, lest it be swallowed or taken for this rank's own shortage.
    failure: Option<Error>,
}

impl<'a> Counts<'a> {
    /// Calls `fit` until every rank has succeeded with the final counts, or one has failed. Without
    /// a topic, the work is this process's alone.
    pub(crate) fn settle<T>(
        topic: Option<&'a str>,
        fit: &mut dyn FnMut(Option<&Counts<'_>>) -> Result<T>,
    ) -> Result<T> {
        let Some(topic) = topic else {
            return fit(None);
        };
        let counts = Self {
            topic,
            state: RefCell::default(),
        };
        loop {
            let outcome = fit(Some(&counts));
            if let Some(failure) = counts.state.borrow_mut().failure.take() {
                return Err(failure);
            }
            let outcome = match outcome {
                Ok(outcome) => outcome,
                Err(error) => return Err(counts.meet(Err(error)).expect_err("it has failed")),
            };
            while counts.meet(Ok(None))? {}
            if !std::mem::take(&mut counts.state.borrow_mut().is_revised) {
                return Ok(outcome);
            }
        }
    }

    /// The total under `name`, of which `own` counts this rank's part.
    pub(crate) fn total(&self, name: String, own: impl FnOnce() -> Result<f64>) -> Result<f64> {
        let state = || self.state.borrow_mut();
        let is_given = state().given.contains(&name);
        if !is_given && state().failure.is_none() {
            let part = (name.clone(), own()?.to_bits());
            state().given.insert(name.clone());
            let failure = self.meet(Ok(Some(part))).err();
            state().failure = failure;
        }
        match &*state() {
            State {
                failure: Some(failure),
                ..
            } => Err(Error::Device(failure.to_string())),
            State { totals, .. } => Ok(totals[&name]),
        }
    }

    /// Says whether any rank is still in an attempt.
    fn meet(&self, part: Result<Option<(String, u64)>>) -> Result<bool> {
        let parts: Vec<_> = compare(self.topic, part)?.into_iter().flatten().collect();
        let state = &mut *self.state.borrow_mut();
        let is_late = |(name, part): &(String, u64)| {
            state.totals.contains_key(name) && f64::from_bits(*part) != 0.0
        };
        state.is_revised |= parts.iter().any(is_late);
        for (name, part) in &parts {
            *state.totals.entry(name.clone()).or_default() += f64::from_bits(*part);
        }
        Ok(!parts.is_empty())
    }
}
