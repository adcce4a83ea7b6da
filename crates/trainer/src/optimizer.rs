use plimsoll_autograd::{Gradients, Parameter, Transaction};
use plimsoll_nn::Module;
use plimsoll_tensor::{Error, RawTensor, Result, Staging, Usage};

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
        Transaction::forbid("step an optimizer")?;
        // Out here nothing tells a training pass from an evaluation, so no field counts as run.
        self.reach.restart();
        let prepared = self.prepare(gradients)?;
        let mut staging = Staging::for_groups(&self.groups(&prepared))?;
        self.commit(prepared, &mut staging)?;
        self.slots[0].parameter.value().device().start_pass();
        Ok(())
    }

    /// The rate that the next step will use, with the schedule applied.
    pub fn learning_rate(&self) -> f64 {
        self.adam.learning_rate * self.adam.schedule.factor(self.steps)
    }

    /// Sets the rate that the schedule scales.
    pub fn set_learning_rate(&mut self, learning_rate: f64) -> Result<()> {
        let mut adam = self.adam.clone();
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
            let mut weight = slot.parameter.lock_value();
            weight.make_exclusive()?;
            for moment in &mut slot.moments {
                // The parameter may have moved since the last step.
                *moment = moment.to_device(weight.device())?;
                moment.book_as(Usage::Optimizer);
                moment.make_exclusive()?;
            }
            let (gradient, order) = (
                gradient.raw().to_device(weight.device())?,
                weight.layout().order(),
            );
            gradient.kept_as(Usage::Gradients, &order).map(Some)
        });
        prepared.collect::<Result<_>>().map(Prepared)
    }

    /// The tensors of each coming update: the gradient, the weight and the two moments.
    pub(crate) fn groups(&self, Prepared(gradients): &Prepared) -> Vec<[RawTensor; 4]> {
        let groups = self
            .slots
            .iter()
            .zip(gradients)
            .filter_map(|(slot, gradient)| {
                let [mean, square] = slot.moments.clone();
                Some([gradient.clone()?, slot.parameter.value(), mean, square])
            });
        groups.collect()
    }

    /// The most memory that one update needs at once.
    pub(crate) fn working_set(&self) -> usize {
        let counts = self
            .parameters()
            .map(|parameter| parameter.shape().iter().product());
        4 * Staging::buffer_size(counts.max().unwrap_or(0))
    }

    /// Updates in place or through `staging`, so it cannot run out of memory.
    pub(crate) fn commit(
        &mut self,
        Prepared(gradients): Prepared,
        staging: &mut Staging,
    ) -> Result<()> {
        let rate = self.learning_rate();
        let mut moving: Vec<_> = (self.slots.iter_mut().zip(gradients))
            .filter_map(|(slot, gradient)| Some((slot, gradient?)))
            .collect();
        // Parameters that take the same update on the same device share a launch.
        let groups =
            moving.chunk_by_mut(|a, b| a.0.updates == b.0.updates && a.1.device() == b.1.device());
        for group in groups {
            let update = self.adam.update(rate, group[0].0.updates + 1);
            let (mut gradients, mut held) = (Vec::new(), Vec::new());
            for (slot, gradient) in group {
                slot.updates += 1;
                gradients.push(&*gradient);
                held.push((slot.parameter.lock_value(), &mut slot.moments));
            }
            let states = held
                .iter_mut()
                .map(|(weight, [mean, square])| [&mut **weight, mean, square]);
            RawTensor::adam(update, &gradients, &mut states.collect::<Vec<_>>(), staging)?;
        }
        self.steps += 1;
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
