//! What ranks tell each other in the middle of an attempt, while others retry, have finished or
//! have failed: the counts that `masked_mean` needs, or in lockstep every sum over the samples.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytemuck::{cast_slice, pod_read_unaligned};
use plimsoll_tensor::{Error, Result, lock};

use super::rendezvous::rendezvous;

/// One step's exchanges. They outlast its attempts.
pub(crate) struct Exchange {
    topic: String,
    /// In lockstep, the ranks that have samples. Each gives a part of every sum.
    adding_ranks: Option<usize>,
    /// Whether ranks may go on with closures that make different calls.
    pub(crate) allows_inexact: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The counts. They are the same on every rank, since each hears every rendezvous.
    totals: HashMap<String, f64>,
    /// Whether a total has grown since a rank was given it, as when ranks ask in different orders.
    is_revised: bool,
    /// This rank's parts, each of which it gives once.
    given: HashMap<String, f64>,
    /// It is kept from the closure, lest it be swallowed or taken for this rank's own shortage.
    failure: Option<Error>,
}

/// A rank's part of a sum. One that has finished its attempt gives no name.
struct Part {
    name: String,
    numbers: Vec<f64>,
}

impl Exchange {
    pub(crate) fn new(topic: &str, adding_ranks: Option<usize>, allows_inexact: bool) -> Arc<Self> {
        Arc::new(Self {
            topic: topic.into(),
            adding_ranks,
            allows_inexact,
            state: Mutex::default(),
        })
    }

    /// Calls `fit` until every rank has succeeded with the final counts, or one has failed.
    pub(crate) fn settle<T>(&self, fit: &mut dyn FnMut() -> Result<T>) -> Result<T> {
        loop {
            let outcome = fit();
            if let Some(failure) = lock(&self.state).failure.take() {
                return Err(failure);
            }
            let outcome = outcome
                .map_err(|error| rendezvous(&self.topic, Err(error)).expect_err("it has failed"))?;
            self.finish(false)?;
            if !std::mem::take(&mut lock(&self.state).is_revised) {
                return Ok(outcome);
            }
        }
    }

    /// What the other ranks count under `name`. They are told that this one counts `own`.
    pub(crate) fn count_of_others(&self, name: String, own: f64) -> Result<f64> {
        if !lock(&self.state).given.contains_key(&name) {
            self.within_attempt(|| self.swap(&name, &[own]))?;
            lock(&self.state).given.insert(name.clone(), own);
        }
        let state = lock(&self.state);
        Ok(state.totals[&name] - state.given[&name])
    }

    /// In lockstep, replaces an op's numbers with their sums. Every rank gets the same bits.
    pub(crate) fn all_reduce(&self, op: &str, numbers: &mut [f64]) -> Result<()> {
        let parts = self.within_attempt(|| self.swap(op, numbers))?;
        numbers.fill(0.0);
        for part in parts.iter().filter(|part| !part.name.is_empty()) {
            (numbers.iter_mut().zip(&part.numbers)).for_each(|(sum, number)| *sum += number);
        }
        Ok(())
    }

    /// In lockstep, ends an attempt, and says whether any rank has to repeat it.
    pub(crate) fn must_repeat(&self, own: bool) -> Result<bool> {
        self.within_attempt(|| self.finish(own))
    }

    fn within_attempt<T>(&self, exchange: impl FnOnce() -> Result<T>) -> Result<T> {
        let told = |failure: &Error| Error::Device(failure.to_string());
        if let Some(failure) = &lock(&self.state).failure {
            return Err(told(failure));
        }
        exchange().map_err(|failure| told(lock(&self.state).failure.insert(failure)))
    }

    /// Attends the other ranks' sums until they have all finished, and says whether any raised its flag.
    fn finish(&self, flag: bool) -> Result<bool> {
        loop {
            let parts = self.swap("", &[f64::from(flag)])?;
            if parts.iter().all(|part| part.name.is_empty()) {
                return Ok(parts.iter().any(|part| part.numbers != [0.0]));
            }
        }
    }

    /// Gives this rank's part, and hears every rank's.
    fn swap(&self, name: &str, numbers: &[f64]) -> Result<Vec<Part>> {
        let word = [name.as_bytes(), &[0], cast_slice(numbers)].concat();
        let parts = Vec::from_iter(
            rendezvous(&self.topic, Ok(word))?
                .iter()
                .map(|word| Part::read(word)),
        );
        let given = Vec::from_iter(parts.iter().filter(|part| !part.name.is_empty()));
        match (self.adding_ranks, given.first()) {
            (Some(ranks), Some(first)) => {
                let is_alike = |part: &&Part| {
                    part.name == first.name && part.numbers.len() == first.numbers.len()
                };
                if given.len() != ranks || !given.iter().all(is_alike) {
                    return Err(Error::Input(format!(
                        "{}: the ranks must run the same ops, but only some are summing for {}",
                        self.topic, first.name
                    )));
                }
            }
            _ => lock(&self.state).add_counts(&given),
        }
        Ok(parts)
    }
}

impl State {
    fn add_counts(&mut self, parts: &[&Part]) {
        let is_late = |part: &&Part| self.totals.contains_key(&part.name) && part.numbers != [0.0];
        self.is_revised |= parts.iter().any(is_late);
        for part in parts {
            *self.totals.entry(part.name.clone()).or_default() += part.numbers.iter().sum::<f64>();
        }
    }
}

impl Part {
    fn read(word: &[u8]) -> Self {
        let mut halves = word.splitn(2, |&byte| byte == 0);
        let [name, numbers] = [(); 2].map(|()| halves.next().unwrap_or_default());
        Self {
            name: String::from_utf8_lossy(name).into(),
            numbers: numbers
                .chunks_exact(size_of::<f64>())
                .map(pod_read_unaligned)
                .collect(),
        }
    }
}
