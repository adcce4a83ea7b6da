//! A parameter and what its optimizer keeps for it.

use std::collections::HashSet;

use plimsoll_tensor::{
    DType, Error, Evictable, Order, Parameter, RawTensor, Result, Tensor, Usage, no_grad,
};

use super::rule::{Pace, Rule};
use super::{Settings, Update, UpdateRule};

const AVERAGE: &str = "average";

#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) parameter: Parameter,
    pub(super) rate_factor: f64,
    pub(super) weight_decay: f64,
    /// The rule's tensors, by name. A parameter that has always been frozen has none.
    pub(super) state: Vec<(&'static str, RawTensor)>,
    pub(super) average: Option<RawTensor>,
    is_started: bool,
    pub(crate) updates: u64,
}

/// What a user's rule made of a slot.
pub(super) struct Replacement {
    pub(super) weight: RawTensor,
    state: Vec<RawTensor>,
}

impl Slot {
    pub(super) fn new(path: &str, parameter: Parameter, settings: &Settings) -> Self {
        let (mut rate_factor, mut weight_decay) = (1.0, settings.shared.weight_decay);
        for group in settings
            .shared
            .groups
            .iter()
            .filter(|group| (group.holds)(path, &parameter))
        {
            rate_factor = group.rate_factor.unwrap_or(rate_factor);
            weight_decay = group.weight_decay.unwrap_or(weight_decay);
        }
        Self {
            parameter,
            rate_factor,
            weight_decay,
            state: Vec::new(),
            average: None,
            is_started: false,
            updates: 0,
        }
    }

    /// Takes the memory for the state, unless it has.
    pub(crate) fn start(&mut self, settings: &Settings) -> Result<()> {
        if self.is_started {
            return Ok(());
        }
        let weight = self.parameter.cell().value();
        let zeros = || {
            weight
                .zeros_like()
                .inspect(|zeros| zeros.book_as(Usage::Optimizer))
        };
        let state = || match &settings.rule {
            Rule::Own(rule) => own_state(&**rule, &weight),
            rule => (rule.kernel_state().iter())
                .map(|&name| Ok((name, zeros()?)))
                .collect(),
        };
        let average = || settings.shared.average.map(|_| zeros()).transpose();
        (self.state, self.average) = state()
            .and_then(|state| Ok((state, average()?)))
            .map_err(|error| error.context(format_args!("{}'s state", settings.rule.name())))?;
        self.is_started = true;
        Ok(())
    }

    /// Goes back to the state of a new optimizer.
    pub(crate) fn restart(&mut self, settings: &Settings) -> Result<()> {
        (self.state, self.average, self.is_started) = (Vec::new(), None, false);
        if self.parameter.is_frozen() {
            return Ok(());
        }
        self.start(settings)
    }

    /// The rule's state, then the average, by name.
    pub(crate) fn kept(&self) -> impl Iterator<Item = (&'static str, &RawTensor)> {
        let state = self.state.iter().map(|(name, tensor)| (*name, tensor));
        state.chain(self.average.iter().map(|average| (AVERAGE, average)))
    }

    /// Replaces each of those in turn with the tensor that `source` gives for it.
    pub(crate) fn reload(
        &mut self,
        source: impl Fn(&str, &RawTensor) -> Result<Tensor>,
    ) -> Result<()> {
        self.kept_mut().try_for_each(|(name, tensor)| {
            *tensor = kept(&source(name, tensor)?, Usage::Optimizer)?;
            Ok(())
        })
    }

    /// Gives the weight and its state buffers of their own on one device, for updating in place.
    pub(super) fn make_exclusive(&mut self) -> Result<()> {
        self.parameter.cell().lock_value().make_exclusive()?;
        let device = self.parameter.cell().value().device().clone();
        self.kept_mut().try_for_each(|(_, tensor)| {
            // The parameter may have moved since the last step.
            *tensor = tensor.to_device(&device)?;
            tensor.book_as(Usage::Optimizer);
            tensor.make_exclusive()
        })
    }

    /// Runs a user's rule, and changes nothing.
    pub(super) fn replacement(
        &self,
        rule: &dyn UpdateRule,
        gradient: &RawTensor,
        pace: Pace,
    ) -> Result<Replacement> {
        let compute = || {
            let gradient = match pace.gradient_scale {
                1.0 => gradient.clone(),
                scale => gradient.affine(scale as f32, 0.0)?,
            };
            let update = Update {
                weight: Tensor::from_raw(self.parameter.cell().value()),
                gradient: Tensor::from_raw(gradient),
                learning_rate: pace.learning_rate,
                weight_decay: pace.weight_decay,
                number: pace.number,
            };
            let old = self
                .state
                .iter()
                .map(|(_, tensor)| Tensor::from_raw(tensor.clone()));
            let mut state: Vec<_> = old.collect();
            let weight = rule.update(&update, &mut state)?;
            let state = (self.state.iter().zip(&state))
                .map(|((name, old), new)| successor(name, old, new, Usage::Optimizer));
            Ok(Replacement {
                state: state.collect::<Result<_>>()?,
                weight: successor("weight", update.weight.raw(), &weight, Usage::Weights)?,
            })
        };
        // The activations are gone by now, so a smaller micro-batch would not help.
        Evictable::Anything
            .during(|| no_grad(compute))
            .map_err(|error: Error| {
                error.context(format_args!(
                    "{}, on parameter {}",
                    rule.name(),
                    self.parameter.cell().label().path()
                ))
            })
    }

    pub(super) fn replace(&mut self, Replacement { weight, state }: Replacement) {
        *self.parameter.cell().lock_value() = weight;
        for ((_, old), new) in self.state.iter_mut().zip(state) {
            *old = new;
        }
    }

    pub(crate) fn kept_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut RawTensor)> {
        let state = self.state.iter_mut().map(|(name, tensor)| (*name, tensor));
        state.chain(self.average.iter_mut().map(|average| (AVERAGE, average)))
    }
}

fn own_state(rule: &dyn UpdateRule, weight: &RawTensor) -> Result<Vec<(&'static str, RawTensor)>> {
    let mut names = HashSet::from([AVERAGE]);
    let state = no_grad(|| rule.start(&Tensor::from_raw(weight.clone())))?;
    let keep = |(name, tensor): (&'static str, Tensor)| {
        if name.is_empty() || name.contains('.') || !names.insert(name) {
            return Err(Error::Input(format!(
                "each tensor needs a name of its own, with no dot and other than \"{AVERAGE}\", but one is {name:?}"
            )));
        }
        Ok((name, kept(&tensor, Usage::Optimizer)?))
    };
    state.into_iter().map(keep).collect()
}

fn successor(name: &str, old: &RawTensor, new: &Tensor, usage: Usage) -> Result<RawTensor> {
    if new.shape() != old.shape() {
        return Err(Error::Shape(format!(
            "the {name} was {:?}, but the rule made it {:?}",
            old.shape(),
            new.shape()
        )));
    }
    kept(&new.to_device(old.device())?, usage)
}

fn kept(tensor: &Tensor, usage: Usage) -> Result<RawTensor> {
    let order = Order::standard(tensor.shape().len());
    tensor.raw().to_dtype(DType::F32)?.kept_as(usage, &order)
}
