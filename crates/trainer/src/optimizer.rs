use plimsoll_autograd::{Gradients, Parameter};
use plimsoll_nn::Module;
use plimsoll_tensor::{Error, RawTensor, Result, Usage};

use crate::Adam;
use crate::reach::Reach;

/// Updates parameters from gradients, in a loop of your own. A [`Trainer`](crate::Trainer) owns
/// its optimizers instead, and can also split a batch that does not fit.
#[derive(Debug)]
pub struct Optimizer {
    pub(crate) adam: Adam,
    pub(crate) slots: Vec<Slot>,
    pub(crate) steps: u64,
    pub(crate) reach: Reach,
}

/// A parameter and what Adam keeps for it.
#[derive(Debug)]
pub(crate) struct Slot {
    pub(crate) parameter: Parameter,
    pub(crate) moments: [RawTensor; 2],
    pub(crate) updates: u64,
}

/// One gradient or none for each slot, ready to be applied without further memory.
pub(crate) struct Prepared(Vec<Option<RawTensor>>);

impl Optimizer {
    /// An optimizer for the parameters of a module, or of a tuple of modules. It takes the memory
    /// for its moments now.
    pub fn new(adam: Adam, module: impl Module) -> Result<Self> {
        let adam = adam.checked()?;
        let slots = module
            .parameters()
            .into_iter()
            .map(|(_, parameter)| Slot::new(parameter));
        let slots = slots
            .collect::<Result<Vec<_>>>()
            .map_err(|error| error.context("Adam's moments"))?;
        if slots.is_empty() {
            return Err(Error::Input(
                "an optimizer needs a module that has parameters".into(),
            ));
        }
        Ok(Self {
            adam,
            slots,
            steps: 0,
            reach: Reach::new(&module),
        })
    }

    /// Moves every parameter that has a gradient. If memory runs out, none has moved.
    pub fn step(&mut self, gradients: &Gradients) -> Result<()> {
        let prepared = self.prepare(gradients)?;
        self.commit(prepared)
    }

    /// The rate that the next step will use, with the schedule applied.
    pub fn learning_rate(&self) -> f64 {
        self.adam.learning_rate * self.adam.schedule.factor(self.steps)
    }

    /// Sets the rate that the schedule scales.
    pub fn set_learning_rate(&mut self, learning_rate: f64) -> Result<()> {
        let mut adam = self.adam;
        adam.learning_rate = learning_rate;
        self.adam = adam.checked()?;
        Ok(())
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.slots.iter().map(|slot| &slot.parameter)
    }

    /// Does all that may fail, and changes no value.
    pub(crate) fn prepare(&mut self, gradients: &Gradients) -> Result<Prepared> {
        self.reach.check(gradients)?;
        let prepared = self.slots.iter_mut().map(|slot| {
            let Some(gradient) = gradients.get(&slot.parameter) else {
                return Ok(None);
            };
            slot.parameter.with_value(RawTensor::make_exclusive)?;
            slot.moments
                .iter_mut()
                .try_for_each(RawTensor::make_exclusive)?;
            gradient.raw().standard().map(Some)
        });
        prepared.collect::<Result<_>>().map(Prepared)
    }

    /// Updates in place, so it cannot run out of memory.
    pub(crate) fn commit(&mut self, Prepared(gradients): Prepared) -> Result<()> {
        let rate = self.learning_rate();
        for (slot, gradient) in self.slots.iter_mut().zip(gradients) {
            let Some(gradient) = gradient else { continue };
            slot.updates += 1;
            let update = self.adam.update(rate, slot.updates);
            slot.parameter
                .with_value(|weight| weight.adam(update, &gradient, &mut slot.moments))?;
        }
        self.steps += 1;
        self.reach.restart();
        Ok(())
    }
}

impl Slot {
    fn new(parameter: Parameter) -> Result<Self> {
        let zeros = || {
            parameter
                .value()
                .zeros_like()
                .inspect(|zeros| zeros.book_as(Usage::Optimizer))
        };
        Ok(Self {
            moments: [zeros()?, zeros()?],
            parameter,
            updates: 0,
        })
    }
}
