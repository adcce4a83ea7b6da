//! What a trainer does for its optimizers, for one that works alone.

use std::path::Path;

use plimsoll_nn::Module;
use plimsoll_tensor::{Error, Gradients, Result, Tensor, accumulation};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Optimizer, OptimizerId};
use crate::loss_scale::LossScale;
use crate::{Trainer, TrainerOptions};

impl Optimizer {
    /// Takes the gradients of `loss`, and a [`step`](Self::step). Returns whether the weights moved.
    ///
    /// In `f16` the loss is scaled, as by PyTorch's `GradScaler`: where a gradient overflows, the step is
    /// skipped and the scale halves. In any other precision it moves them or fails.
    pub fn minimize(&mut self, loss: &Tensor) -> Result<bool> {
        let mut gradients = Gradients::default();
        let factor = self.loss_scale.map_or(1.0, |scale| scale.factor);
        accumulation::add_backward(&mut gradients, loss, factor, self.parameters())?;
        if factor != 1.0 {
            accumulation::scale(&mut gradients, factor.recip())?;
        }
        match (
            self.step(&gradients),
            self.loss_scale.and_then(LossScale::after_overflow),
        ) {
            (Err(Error::NonFinite(_)), lower @ Some(_)) if loss.item()?.is_finite() => {
                self.loss_scale = lower;
                Ok(false)
            }
            (outcome, _) => {
                outcome?;
                self.loss_scale = self.loss_scale.map(LossScale::after_step);
                Ok(true)
            }
        }
    }

    /// The number of steps taken, including those before a checkpoint.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Writes a checkpoint of the model and this optimizer, as [`Trainer::save`] does. The thread's
    /// random numbers are not in it: to draw the same ones after resuming, seed each step with
    /// `manual_seed(optimizer.steps())`.
    pub fn save(
        &self,
        path: impl AsRef<Path>,
        model: &impl Module,
        extra: &impl Serialize,
    ) -> Result<()> {
        self.clone_in_trainer().0.save(path, model, extra)
    }

    /// Restores what [`save`](Self::save) wrote, as [`Trainer::resume`] does, and returns its `extra`.
    pub fn resume<T: DeserializeOwned>(
        &mut self,
        path: impl AsRef<Path>,
        model: &impl Module,
    ) -> Result<T> {
        let (mut trainer, id) = self.clone_in_trainer();
        // So that each old tensor is freed as it is replaced.
        self.slots.clear();
        let extra = trainer.resume(path, model);
        *self = trainer.optimizers.remove(&id).expect("it was put there");
        self.loss_scale = trainer.loss_scale;
        extra
    }

    fn clone_in_trainer(&self) -> (Trainer, OptimizerId) {
        let (mut trainer, id) = (
            Trainer::alone(&self.device(), &TrainerOptions::default()),
            OptimizerId::new(),
        );
        (trainer.steps, trainer.loss_scale) = (self.steps, self.loss_scale);
        let twin = Self {
            settings: self.settings.clone(),
            slots: self.slots.clone(),
            reach: self.reach.clone(),
            ..*self
        };
        trainer.optimizers.insert(id, twin);
        (trainer, id)
    }
}
