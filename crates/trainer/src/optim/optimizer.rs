use plimsoll_nn::Module;
use plimsoll_tensor::{
    Descent, Device, Error, Gradients, LargestOp, Memory, Parameter, Rank, RawTensor, Result,
    Staging, Tensor, Transaction, Usage, measure, notice,
};

use super::bounds::{ANY_SIZE, check_within};
use super::rule::{Method, Pace, Rule};
use super::slot::Replacement;
use super::{Progress, Settings, Slot};
use crate::loss_scale::LossScale;
use crate::reach::Reach;

/// Updates parameters from gradients, in a loop of your own. A [`Trainer`](crate::Trainer) owns
/// its optimizers instead, and can also split a batch that does not fit.
///
/// ```
/// use plimsoll::{Device, Optimizer, Parameter, Sgd, Tensor};
///
/// # fn main() -> plimsoll::Result<()> {
/// # let device = Device::open(&plimsoll::DeviceOptions::new(plimsoll::DeviceKind::Cpu))?;
/// let x = Parameter::new(&Tensor::ones(&[], &device)?)?;
/// let mut optimizer = Optimizer::new(Sgd::new(0.25), &x)?;
/// optimizer.minimize(&x.tensor().square()?)?;
/// assert_eq!(x.tensor().item()?, 0.5);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Optimizer {
    pub(crate) settings: Settings,
    pub(crate) slots: Vec<Slot>,
    pub(crate) steps: u64,
    pub(crate) progress: Progress,
    pub(crate) reach: Reach,
    pub(super) gradient_norm: Option<f64>,
    /// For [`minimize`](Self::minimize). A trainer has one for all its optimizers.
    pub(super) loss_scale: Option<LossScale>,
    /// Whether the weights and their averages have changed places.
    pub(super) is_swapped: bool,
}

/// One change or none for each slot, ready to be applied without further memory.
pub(crate) struct Prepared {
    changes: Vec<Option<Change>>,
    gradient_norm: Option<f64>,
}

enum Change {
    InPlace(Descent, RawTensor),
    Replace(Replacement),
}

impl Optimizer {
    /// An optimizer for the parameters of a module, or of a tuple of modules. It takes the memory
    /// for its state now, but for frozen parameters only once they are first updated.
    pub fn new(settings: impl Into<Settings>, module: impl Module) -> Result<Self> {
        Self::for_parameters(settings.into(), module.parameters(), Reach::new(&module))
    }

    fn for_parameters(
        settings: Settings,
        parameters: Vec<(String, Parameter)>,
        reach: Reach,
    ) -> Result<Self> {
        settings.check()?;
        if parameters.is_empty() {
            return Err(Error::Input(
                "an optimizer needs a module that has parameters".into(),
            ));
        }
        for (number, group) in (1..).zip(&settings.shared.groups) {
            if !(parameters.iter()).any(|(path, parameter)| (group.holds)(path, parameter)) {
                return Err(Error::Input(format!(
                    "group {number} holds none of the optimizer's parameters, which have paths such as {:?}",
                    parameters[0].0
                )));
            }
        }
        let slots = parameters
            .into_iter()
            .map(|(path, parameter)| Slot::new(&path, parameter, &settings));
        let mut slots: Vec<_> = slots.collect();
        slots
            .iter_mut()
            .try_for_each(|slot| slot.restart(&settings))?;
        Ok(Self {
            loss_scale: LossScale::for_device(slots[0].parameter.cell().value().device()),
            settings,
            slots,
            steps: 0,
            progress: Progress::default(),
            reach,
            gradient_norm: None,
            is_swapped: false,
        })
    }

    /// Moves every parameter that has a gradient. If memory runs out, or a gradient or its square
    /// is not finite, none has moved.
    pub fn step(&mut self, gradients: &Gradients) -> Result<()> {
        Transaction::forbid("step an optimizer")?;
        crate::ranks::forbid_plain_loop()?;
        // Out here nothing tells a training pass from an evaluation, so no field counts as run.
        self.reach.restart();
        let prepared = self.prepare(gradients, &[])?;
        if prepared.gradient_norm.is_none() {
            // A trainer's attempt makes this check, and clipping has.
            norm(
                self.parameters()
                    .filter_map(|parameter| gradients.get(parameter)),
            )?;
        }
        let mut staging = Staging::for_groups(&self.groups(&prepared))?;
        self.commit(prepared, &mut staging)?;
        Memory(&self.device()).start_pass();
        Ok(())
    }

    /// The rate that the next step will use, with the schedule and any plateaus applied.
    pub fn learning_rate(&self) -> f64 {
        self.rate_of_group(1.0)
    }

    fn rate_of_group(&self, rate_factor: f64) -> f64 {
        let shared = &self.settings.shared;
        let rate = shared
            .schedule
            .rate(self.base_rate() * rate_factor, self.steps);
        match &shared.plateau {
            Some(plateau) if rate.is_finite() => plateau.lowered(rate, self.progress),
            _ => rate * self.progress.factor,
        }
    }

    /// Sets the rate that the schedule scales.
    pub fn set_learning_rate(&mut self, learning_rate: f64) -> Result<()> {
        check_within("learning rate", learning_rate, ANY_SIZE)?;
        self.settings.shared.learning_rate = learning_rate;
        Ok(())
    }

    /// Tells the optimizer's [`Plateau`](super::Plateau) how training is going, say once an epoch.
    pub fn report_metric(&mut self, metric: f64) -> Result<()> {
        let Some(plateau) = &self.settings.shared.plateau else {
            return Err(Error::Input(
                "this optimizer has no plateau to report a metric to".into(),
            ));
        };
        plateau.note(&mut self.progress, metric);
        Ok(())
    }

    /// The norm of the last step's gradients before clipping, if the optimizer clips.
    pub fn gradient_norm(&self) -> Option<f64> {
        self.gradient_norm
    }

    /// A user's rule replaces a weight, which would undo another optimizer's update of it.
    pub(crate) fn check_works_beside(&self, other: &Self) -> Result<()> {
        let replaces = |optimizer: &Self| matches!(optimizer.settings.rule, Rule::Own(_));
        let is_shared = |ours: &&Parameter| {
            other
                .parameters()
                .any(|theirs| theirs.cell().id() == ours.cell().id())
        };
        let mut at_risk = self
            .parameters()
            .filter(|_| replaces(self) || replaces(other));
        at_risk.find(is_shared).map_or(Ok(()), |parameter| {
            Err(Error::Input(format!(
                "parameter {} cannot belong to two optimizers when one has a rule of your own",
                parameter.cell().label().path()
            )))
        })
    }

    pub(super) fn device(&self) -> Device {
        self.slots[0].parameter.cell().value().device().clone()
    }

    pub(crate) fn base_rate(&self) -> f64 {
        self.settings.shared.learning_rate
    }

    pub(crate) fn algorithm(&self) -> &'static str {
        self.settings.rule.name()
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.slots.iter().map(|slot| &slot.parameter)
    }

    /// Does all that may fail, and changes no value. `squares` are the gradients' sums of squares, if those are known.
    pub(crate) fn prepare(&mut self, gradients: &Gradients, squares: &[f32]) -> Result<Prepared> {
        self.check_unswapped("train")?;
        self.reach.check(gradients)?;
        let rates = Vec::from_iter(
            self.slots
                .iter()
                .map(|slot| self.rate_of_group(slot.rate_factor)),
        );
        (rates.iter())
            .try_for_each(|&rate| check_within("scheduled learning rate", rate, ANY_SIZE))?;
        let gradients = self.parameters().map(|parameter| {
            let gradient = gradients.get(parameter).filter(|_| !parameter.is_frozen());
            gradient
                .map(|gradient| lying_as(parameter, &gradient))
                .transpose()
        });
        let gradients = gradients.collect::<Result<Vec<_>>>()?;
        let most = self.settings.shared.clip_norm;
        let gradient_norm = most
            .map(|_| match gradients.iter().flatten() {
                used if used.clone().count() == squares.len() => root_of_total(squares),
                used => norm(used.cloned().map(Tensor::from_raw)),
            })
            .transpose()?;
        let gradient_scale =
            (most.zip(gradient_norm)).map_or(1.0, |(most, norm)| (most / (norm + 1e-6)).min(1.0));

        let mut changes = Vec::new();
        for ((slot, gradient), rate) in self.slots.iter_mut().zip(gradients).zip(rates) {
            let change = gradient.map(|gradient| {
                slot.start(&self.settings)?;
                slot.make_exclusive()?;
                let pace = pace(slot, rate, gradient_scale);
                match self.settings.rule.method(pace) {
                    Method::Kernel(descent) => Ok(Change::InPlace(descent, gradient)),
                    Method::Own(rule) => {
                        slot.replacement(rule, &gradient, pace).map(Change::Replace)
                    }
                }
            });
            changes.push(change.transpose()?);
        }
        Ok(Prepared {
            changes,
            gradient_norm,
        })
    }

    /// The tensors of each coming update in place.
    pub(crate) fn groups(&self, prepared: &Prepared) -> Vec<Vec<RawTensor>> {
        let mut groups = Vec::new();
        for (slot, change) in self.slots.iter().zip(&prepared.changes) {
            let weight = match change {
                None => continue,
                Some(Change::Replace(replacement)) => replacement.weight.clone(),
                Some(Change::InPlace(_, gradient)) => {
                    let state = slot.state.iter().map(|(_, tensor)| tensor.clone());
                    groups.push(
                        [gradient.clone(), slot.parameter.cell().value()]
                            .into_iter()
                            .chain(state)
                            .collect(),
                    );
                    slot.parameter.cell().value()
                }
            };
            groups.extend(slot.average.clone().map(|average| vec![weight, average]));
        }
        groups
    }

    /// Notes the most memory that a user's rule needs at once. Our own need next to none.
    pub(crate) fn measure(&self, largest: &mut LargestOp) -> Result<()> {
        for slot in self.slots.iter().filter(|slot| !slot.parameter.is_frozen()) {
            let (weight, pace) = (
                slot.parameter.cell().value(),
                pace(slot, self.learning_rate(), 1.0),
            );
            if let Method::Own(rule) = self.settings.rule.method(pace) {
                let demand = measure(weight.device(), || {
                    let mut twin = Slot::new("", slot.parameter.clone(), &self.settings);
                    twin.start(&self.settings)?;
                    twin.replacement(rule, &weight.zeros_like()?, pace)
                        .map(drop)
                })?;
                largest.compare(self.algorithm(), demand.largest_op.bytes);
            }
        }
        Ok(())
    }

    /// Updates in place or through `staging`, so it cannot run out of memory.
    pub(crate) fn commit(&mut self, prepared: Prepared, staging: &mut Staging) -> Result<()> {
        let has_moved: Vec<_> = prepared.changes.iter().map(Option::is_some).collect();
        let mut descents = Vec::new();
        for (slot, change) in self.slots.iter_mut().zip(prepared.changes) {
            slot.updates += u64::from(change.is_some());
            match change {
                None => {}
                Some(Change::Replace(replacement)) => slot.replace(replacement),
                Some(Change::InPlace(descent, gradient)) => {
                    descents.push((descent, gradient, slot))
                }
            }
        }
        // Parameters that take the same update on the same device share a launch.
        while let Some((descent, device)) = descents
            .first()
            .map(|first| (first.0, first.1.device().clone()))
        {
            let mut alike: Vec<_> = descents
                .extract_if(.., |other| {
                    other.0 == descent && *other.1.device() == device
                })
                .collect();
            let (mut gradients, mut held) = (Vec::new(), Vec::new());
            for (_, gradient, slot) in &mut alike {
                gradients.push(&*gradient);
                held.push((slot.parameter.cell().lock_value(), &mut slot.state));
            }
            let targets = held.iter_mut().flat_map(|(weight, state)| {
                [&mut **weight]
                    .into_iter()
                    .chain(state.iter_mut().map(|(_, tensor)| tensor))
            });
            RawTensor::descend(
                descent,
                &gradients,
                &mut targets.collect::<Vec<_>>(),
                staging,
            )?;
        }
        self.move_averages(&has_moved, staging)?;
        self.gradient_norm = prepared.gradient_norm;
        let end = self.settings.shared.schedule.end;
        if let Some(end) =
            end.filter(|&end| self.steps.checked_sub(1) == Some(end) && Rank::current().is_first())
        {
            notice!(
                warn,
                "the schedule ran out after {end} steps, and training goes on; if it was meant to count epochs, add in_epochs"
            );
        }
        self.steps += 1;
        Ok(())
    }
}

fn pace(slot: &Slot, rate: f64, gradient_scale: f64) -> Pace {
    Pace {
        learning_rate: rate,
        weight_decay: slot.weight_decay,
        gradient_scale,
        number: slot.updates + 1,
    }
}

fn lying_as(parameter: &Parameter, gradient: &Tensor) -> Result<RawTensor> {
    let weight = parameter.cell().value();
    (gradient.raw().to_device(weight.device())?).kept_as(Usage::Gradients, &weight.layout().order())
}

fn norm(gradients: impl Iterator<Item = Tensor>) -> Result<f64> {
    let gradients = Vec::from_iter(gradients);
    let sums = RawTensor::sums_of_squares(&Vec::from_iter(gradients.iter().map(Tensor::raw)))?;
    let sums = RawTensor::to_vecs::<f32>(&sums.iter().collect::<Vec<_>>())?;
    root_of_total(&sums.concat())
}

fn root_of_total(squares: &[f32]) -> Result<f64> {
    match squares.iter().copied().map(f64::from).sum::<f64>().sqrt() {
        norm if norm.is_finite() => Ok(norm),
        norm => Err(Error::NonFinite(format!(
            "the gradients' norm is {norm}, so the step was not applied"
        ))),
    }
}
