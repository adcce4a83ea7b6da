//! A step in several parts, each of which sees the weights that the last one left.

use plimsoll_data::Batch;
use plimsoll_tensor::{Error, Result};

use crate::{OptimizerId, Step, StepReport, Trainer};

impl Trainer {
    /// Adds a part to the last [`step`](Self::step), for an optimizer that must see another's
    /// update, as a generator may need its discriminator's. It does not add to
    /// [`steps`](Self::steps), and `body` draws the random numbers that the step drew, so the same
    /// calls in the same order drop out the same values.
    ///
    /// It is a transaction of its own: on an error the earlier parts stay applied. That state can be
    /// saved, and after resuming [`optimizer_steps`](Self::optimizer_steps) shows which part is owed.
    pub fn extend_step<B: Batch>(
        &mut self,
        batch: &B,
        body: impl Fn(&Step<'_, B::Piece>, &B::Piece) -> Result<()>,
    ) -> Result<StepReport> {
        let steps = self.steps;
        self.steps = (steps.checked_sub(1))
            .ok_or_else(|| Error::Input("there is no step to extend yet".into()))?;
        let report = self.step(batch, body);
        self.steps = steps;
        report
    }

    /// How often an optimizer has moved, including before a checkpoint. This is its schedule's time.
    pub fn optimizer_steps(&self, optimizer: &OptimizerId) -> Result<u64> {
        let optimizer = self.optimizers.get(optimizer);
        optimizer
            .map(|optimizer| optimizer.steps)
            .ok_or_else(OptimizerId::foreign)
    }
}
