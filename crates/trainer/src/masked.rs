//! Means over some items of a batch, which need the whole batch's count before it has all run.

use std::ops::Range;
use std::panic::Location;

use plimsoll_tensor::follow::{self, Follower, Trace, is_following, unfollowed};
use plimsoll_tensor::{Error, Result, Tensor, is_rehearsing, no_grad, random_calls};

use crate::Step;
use crate::terms::read_terms;

const NAME: &str = "masked_mean";

/// What one call of a followed closure counts. Each micro-batch makes the same calls, so it is found once.
pub(crate) struct Count {
    whole: f64,
    /// This rank's part, as the first micro-batch's mask found it.
    own: f64,
    /// The same, as each micro-batch's mask finds it for its own samples.
    terms: Vec<(String, Tensor, f64)>,
}

impl Count {
    /// The two differ if the mask has captured something of its micro-batch.
    pub(crate) fn confirm(self, follower: &Follower) -> Result<()> {
        let found: f64 = read_terms(self.terms, &[])?
            .0
            .iter()
            .map(|(_, count)| count)
            .sum();
        match is_rehearsing() || (found - self.own).abs() <= 2e-6 * self.own.abs() {
            true => Ok(()),
            false => Err(follower.reject(NAME)),
        }
    }
}

impl<P> Step<'_, P> {
    /// A term that is a mean over some items of the batch, such as tokens or visible joints. Unlike
    /// `values.sum() / mask.sum()`, it lets the batch be split.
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
        let call = self.masks.borrow().len();
        let name = self.name_mask(Location::caller(), &mask)?;
        let over = |count: f64| if count == 0.0 { 0.0 } else { count.recip() };

        // Nothing shows that this is the mask that another micro-batch had here, so it is counted afresh.
        if !is_following() {
            return values.sum()? * over(self.count_batch(name, &mask)?.0 * self.fraction());
        }
        let found = self.count(self.places(), &mask)?;
        if self.attempt.is_lockstep {
            return values.sum()? * found.eq(0)?.if_else(0.0, found.recip()?)?;
        }
        if self.totals.borrow().counts.len() <= call {
            let (whole, own) = unfollowed(|| self.count_batch(name, &mask))?;
            let terms = Vec::new();
            self.totals
                .borrow_mut()
                .counts
                .push(Count { whole, own, terms });
        }
        let found = follow::term(NAME, &(), &found)?;
        let whole = {
            let count = &mut self.totals.borrow_mut().counts[call];
            count.terms.push((NAME.into(), found, self.fraction()));
            count.whole
        };
        follow::scaled(NAME, values.sum()?, over(whole))
    }

    /// What ranks match their counts by. Where their closures may differ, one call may be for other
    /// masks on each, as in a loop over the tasks that are present, so the mask's ops count too.
    fn name_mask(
        &self,
        caller: &Location<'_>,
        mask: &dyn Fn(&P) -> Result<Tensor>,
    ) -> Result<String> {
        let mut name = caller.to_string();
        if self
            .attempt
            .exchange
            .is_some_and(|exchange| exchange.allows_inexact)
        {
            let piece = unfollowed(|| self.attempt.piece(self.places()))?;
            let record = || {
                Trace::record(self.attempt.task.device, 1, true, &|| {
                    mask(&piece).map(drop)
                })
            };
            let trace = self.attempt.scope(self.places()).run(record);
            name += &format!(" {}", trace.map_or(0, |trace| trace.program()));
        }
        let masks = &mut *self.masks.borrow_mut();
        let repeat = masks.iter().filter(|&earlier| *earlier == name).count();
        masks.push(name.clone());
        Ok(format!("{name} {repeat}"))
    }

    /// The count in the whole batch, and in this rank's portion.
    fn count_batch(&self, name: String, mask: &dyn Fn(&P) -> Result<Tensor>) -> Result<(f64, f64)> {
        let (attempt, size) = (self.attempt, self.attempt.split.micro_batch);
        let count_over = |Range { start, end }: Range<usize>| -> Result<f64> {
            let pieces = (start..end)
                .step_by(size)
                .map(|start| start..end.min(start + size));
            pieces.map(|places| self.count(places, mask)?.item()).sum()
        };
        if is_rehearsing() {
            return self.count(self.places(), mask).map(|_| (0.0, 0.0));
        }
        let (places, whole) = (attempt.task.portion.places(), attempt.task.portion.whole);
        let own = count_over(places.clone())?;
        let told = attempt
            .exchange
            .map(|exchange| exchange.count_of_others(name, own));
        let others = match told.transpose()? {
            // Another rank's micro-batches may have called for other masks first, or for none.
            Some(_) if attempt.follower.is_none() && attempt.batch.held_places()? == (0..whole) => {
                count_over(0..places.start)? + count_over(places.end..whole)?
            }
            told => told.unwrap_or(0.0),
        };
        Ok((own + others, own))
    }

    fn count(&self, places: Range<usize>, mask: &dyn Fn(&P) -> Result<Tensor>) -> Result<Tensor> {
        self.attempt.scope(places.clone()).run(|| {
            let count = no_grad(|| mask(&self.attempt.piece(places)?)?.sum())?;
            match random_calls() {
                0 => Ok(count),
                _ => Err(Error::Input(
                    "masked_mean cannot count a random mask; draw it in the data set, as part of the batch".into(),
                )),
            }
        })
    }
}
