//! Drawing classes by their weights.

use crate::follow::{as_for_whole_batch, unfollowed};
use crate::{DType, Error, Result, Tensor};

#[crate::locate_errors]
impl Tensor {
    /// Draws `count` places along the last axis, each as likely as its weight, and keyed as for
    /// [`normal`](Self::normal). Weights need not add up to 1. Checking them waits for a GPU.
    pub fn multinomial(&self, count: usize, with_replacement: bool) -> Result<Self> {
        self.doing("multinomial", || {
            let weights = self.detach().to_dtype(DType::F32)?;
            let Some((&classes, rows)) = self
                .shape()
                .split_last()
                .filter(|(classes, _)| **classes > 0)
            else {
                return Err(Error::Shape("there is nothing to draw".into()));
            };
            unfollowed(|| weights.check_weights(if with_replacement { 1 } else { count }))?;
            if as_for_whole_batch(with_replacement && count > 1) {
                return weights.drawn_freely(&[rows, &[count]].concat(), classes);
            }
            // Each class waits an exponential time, at its weight's rate, and the first to arrive are drawn.
            let waits = Self::uniform(0.0, 1.0, self.shape(), self.device())?
                .maximum(1e-30)?
                .log()?;
            Ok((weights.log()? - (-waits)?.log())?.topk(count, -1)?.1)
        })
    }

    fn check_weights(&self, fewest: usize) -> Result<()> {
        let are_sound = self.ge(0.0)?.logical_and(self.is_finite()?)?.all()?;
        let are_enough = self.gt(0.0)?.sum_over(&[-1])?.ge(fewest as f64)?.all()?;
        let verdict = are_sound.logical_and(are_enough)?;
        match self.device().computes() && verdict.raw().to_vec::<i64>()? == [0] {
            true => Err(Error::Input(format!(
                "weights must be finite and not negative, with at least {fewest} above zero in each row"
            ))),
            false => Ok(()),
        }
    }

    /// Searches the running totals by halves, for the first that reaches a random share of the whole.
    fn drawn_freely(&self, shape: &[usize], classes: usize) -> Result<Self> {
        let totals = (self / self.max_over(&[-1]))?.cumsum(-1)?;
        let shares = (1.0 - Self::uniform(0.0, 1.0, shape, self.device())?)?;
        let goals = (shares * totals.narrow(-1, classes - 1, 1))?;
        let mut passed = goals.lt(0.0)?.to_dtype(DType::I64)?;
        for step in (0..=classes.ilog2()).rev().map(|power| 1_i64 << power) {
            let probe = (&passed + (step - 1))?.minimum(classes as i64 - 1)?;
            passed = (totals.gather(-1, &probe)?.lt(&goals)? * step + passed)?;
        }
        Ok(passed)
    }
}
