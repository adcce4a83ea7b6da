//! What every optimizer can be told.

use std::sync::Arc;

use plimsoll_tensor::Result;

use super::bounds::{ANY_SIZE, FRACTION, check_within};
use super::rule::Rule;
use super::{Group, Plateau, Schedule, UpdateRule};

/// The settings of any optimizer. [`Adam`](super::Adam) and the other built-in ones
/// convert into them, and [`new`](Self::new) takes a rule of your own.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) rule: Rule,
    pub(super) shared: Shared,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Shared {
    pub(super) learning_rate: f64,
    pub(super) weight_decay: f64,
    pub(super) schedule: Schedule,
    pub(super) plateau: Option<Plateau>,
    pub(super) clip_norm: Option<f64>,
    pub(super) average: Option<f64>,
    pub(super) groups: Vec<Group>,
}

impl Shared {
    pub(super) fn at(learning_rate: f64) -> Self {
        Self {
            learning_rate,
            ..Self::default()
        }
    }
}

/// Gives each of these types, which have a field `shared`, the setters of that field.
macro_rules! shared_setters {
    ($($settings:ty),*) => {$(
        impl $settings {
            /// How strongly weights are pulled towards zero, in this optimizer's own way.
            #[must_use]
            pub fn weight_decay(mut self, weight_decay: f64) -> Self {
                self.shared.weight_decay = weight_decay;
                self
            }

            /// Scales the learning rate from step to step.
            #[must_use]
            pub fn schedule(mut self, schedule: $crate::Schedule) -> Self {
                self.shared.schedule = schedule;
                self
            }

            /// Lowers the learning rate when a [reported metric](crate::Trainer::report_metric)
            /// stops improving.
            #[must_use]
            pub fn plateau(mut self, plateau: $crate::optim::Plateau) -> Self {
                self.shared.plateau = Some(plateau);
                self
            }

            /// Scales the whole batch's gradients down together where their L2 norm is above
            /// `most`, as `clip_grad_norm_` does.
            #[must_use]
            pub fn clip_norm(mut self, most: f64) -> Self {
                self.shared.clip_norm = Some(most);
                self
            }

            /// Keeps an exponential moving average of the weights, of which each step keeps the
            /// fraction `decay`. [`with_averages`](crate::Trainer::with_averages) puts it to use.
            #[must_use]
            pub fn average(mut self, decay: f64) -> Self {
                self.shared.average = Some(decay);
                self
            }

            /// Treats some parameters differently. Where groups overlap, the later setting wins.
            #[must_use]
            pub fn group(mut self, group: $crate::optim::Group) -> Self {
                self.shared.groups.push(group);
                self
            }
        }
    )*};
}

pub(super) use shared_setters;

shared_setters!(Settings);

impl Settings {
    /// An optimizer of your own, at this learning rate.
    pub fn new(rule: impl UpdateRule, learning_rate: f64) -> Self {
        Self {
            rule: Rule::Own(Arc::new(rule)),
            shared: Shared::at(learning_rate),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let shared = &self.shared;
        let check = || {
            check_within("learning rate", shared.learning_rate, ANY_SIZE)?;
            check_within("weight decay", shared.weight_decay, ANY_SIZE)?;
            check_within("clipping norm", shared.clip_norm.unwrap_or(0.0), ANY_SIZE)?;
            check_within("average's decay", shared.average.unwrap_or(0.0), FRACTION)?;
            shared.plateau.iter().try_for_each(Plateau::check)?;
            shared.groups.iter().try_for_each(Group::check)?;
            self.rule.check()
        };
        check().map_err(|error| error.context(self.rule.name()))
    }
}
