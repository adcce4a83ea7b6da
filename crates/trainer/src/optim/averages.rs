//! Exponential moving averages of the weights.

use plimsoll_tensor::{Descent, Direction, Error, RawTensor, Result, Staging, Transaction};

use super::Optimizer;
use crate::Trainer;

/// Swaps back when it is dropped, and so on a panic too.
struct Swapped<'a, T>(&'a mut T, fn(&mut T));

impl<T> Drop for Swapped<'_, T> {
    fn drop(&mut self) {
        self.1(self.0);
    }
}

impl Trainer {
    /// Runs `body` with the [averages](crate::Adam::average) in the place of the weights, to
    /// evaluate or to save them. That copies nothing. Buffers, such as batch norm's statistics, stay
    /// as they are. Inside, a step or a checkpoint is an error.
    pub fn with_averages<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_whole()?;
        check_averaging(self.optimizers.values())?;
        self.optimizers
            .values_mut()
            .for_each(Optimizer::swap_averages);
        let swapped = Swapped(self, |trainer: &mut Self| {
            let all = trainer.optimizers.values_mut().rev();
            all.filter(|optimizer| optimizer.is_swapped)
                .for_each(Optimizer::swap_averages);
        });
        body(swapped.0)
    }
}

impl Optimizer {
    /// As [`Trainer::with_averages`].
    pub fn with_averages<T>(&mut self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        Transaction::forbid("put averages in the place of weights")?;
        check_averaging([&*self].into_iter())?;
        self.swap_averages();
        let _swapped = Swapped(self, Self::swap_averages);
        body()
    }

    pub(crate) fn check_unswapped(&self, action: &str) -> Result<()> {
        if self.is_swapped {
            return Err(Error::Input(format!(
                "cannot {action} while the averages stand in for the weights"
            )));
        }
        Ok(())
    }

    pub(super) fn move_averages(
        &mut self,
        has_moved: &[bool],
        staging: &mut Staging,
    ) -> Result<()> {
        let Some(decay) = self.settings.shared.average else {
            return Ok(());
        };
        for (slot, _) in self
            .slots
            .iter_mut()
            .zip(has_moved)
            .filter(|(_, has_moved)| **has_moved)
        {
            // As in PyTorch, the average starts from the weight after its first update.
            let fraction = if slot.updates == 1 { 1.0 } else { 1.0 - decay };
            // Descent on half the squared distance from the weight.
            let toward_weight = Descent {
                gradient_scale: -1.0,
                weight_decay: 1.0,
                ..Descent::new(Direction::Gradient, fraction as f32)
            };
            if let Some(average) = &mut slot.average {
                RawTensor::descend(
                    toward_weight,
                    &[&slot.parameter.cell().value()],
                    &mut [average],
                    staging,
                )?;
            }
        }
        Ok(())
    }

    fn swap_averages(&mut self) {
        for slot in self.slots.iter_mut().filter(|slot| slot.updates > 0) {
            if let Some(average) = &mut slot.average {
                std::mem::swap(average, &mut slot.parameter.cell().lock_value());
            }
        }
        self.is_swapped = !self.is_swapped;
    }
}

fn check_averaging<'a>(mut optimizers: impl Iterator<Item = &'a Optimizer> + Clone) -> Result<()> {
    (optimizers.clone()).try_for_each(|optimizer| optimizer.check_unswapped("swap them again"))?;
    if !optimizers.any(|optimizer| optimizer.settings.shared.average.is_some()) {
        return Err(Error::Input(
            "no optimizer keeps averages; give one average(decay)".into(),
        ));
    }
    Ok(())
}
