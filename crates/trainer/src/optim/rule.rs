//! How one parameter moves.

use std::fmt::Debug;
use std::sync::Arc;

use plimsoll_tensor::{AdamStep, Descent, Direction, Result, Tensor};

use super::bounds::{ANY_SIZE, FRACTION, check_within};

/// An optimizer of your own, written with tensor ops. [`Settings::new`](super::Settings::new) gives
/// it schedules, groups, clipping and averaging, and checkpoints keep its state.
///
/// All new values are computed before any takes effect, so a step still happens whole or not at all.
/// Old and new are held together meanwhile, and are offloaded if they do not fit.
///
/// ```
/// use plimsoll::optim::{Settings, Update, UpdateRule};
/// use plimsoll::{Result, Tensor};
///
/// #[derive(Debug)]
/// struct Adagrad;
///
/// impl UpdateRule for Adagrad {
///     fn name(&self) -> &'static str {
///         "Adagrad"
///     }
///
///     fn start(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
///         Ok(vec![("sum", Tensor::zeros(weight.shape(), weight.device())?)])
///     }
///
///     fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
///         state[0] = (&state[0] + update.gradient.square())?;
///         let direction = (&update.gradient / (state[0].sqrt()? + 1e-10))?;
///         &update.weight - direction * update.learning_rate
///     }
/// }
///
/// let settings = Settings::new(Adagrad, 0.01).clip_norm(1.0);
/// ```
pub trait UpdateRule: Debug + Send + Sync + 'static {
    /// The name that errors and checkpoints give.
    fn name(&self) -> &'static str;

    /// Refuses settings that are out of range, when the optimizer is made.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The state that goes with a weight before its first update: tensors of any shape, each under
    /// a one-word name. By default there is none.
    fn start(&self, _weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        Ok(Vec::new())
    }

    /// Returns the new weight, and replaces each tensor of `state` with one of the same shape.
    /// It runs again if the step is retried, so it must keep nothing elsewhere. In a trainer, the
    /// random tensors that it draws are the same on a retry and after resuming.
    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor>;
}

/// What an [`UpdateRule`] is given for one parameter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// The present value.
    pub weight: Tensor,
    /// The whole batch's gradient, after any clipping.
    pub gradient: Tensor,
    /// The rate, with the schedule and the parameter's group applied.
    pub learning_rate: f64,
    /// The weight decay of the parameter's group, which the rule applies as it sees fit.
    pub weight_decay: f64,
    /// Which update of this parameter it is, counted from 1.
    pub number: u64,
}

#[derive(Clone, Debug)]
pub(super) enum Rule {
    Adam {
        betas: [f64; 2],
        epsilon: f64,
        is_decoupled: bool,
    },
    Sgd {
        momentum: f64,
        is_nesterov: bool,
    },
    Own(Arc<dyn UpdateRule>),
}

/// The numbers of one parameter's next update.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub(super) learning_rate: f64,
    pub(super) weight_decay: f64,
    pub(super) gradient_scale: f64,
    pub(super) number: u64,
}

impl Rule {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Adam {
                is_decoupled: false,
                ..
            } => "Adam",
            Self::Adam {
                is_decoupled: true, ..
            } => "AdamW",
            Self::Sgd { .. } => "SGD",
            Self::Own(rule) => rule.name(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match *self {
            Self::Adam { betas, epsilon, .. } => {
                check_within("first beta", betas[0], FRACTION)?;
                check_within("second beta", betas[1], FRACTION)?;
                check_within("epsilon", epsilon, ANY_SIZE)
            }
            Self::Sgd { momentum, .. } => check_within("momentum", momentum, FRACTION),
            Self::Own(ref rule) => rule.check(),
        }
    }

    /// The state that a kernel keeps, which starts at zero and lies as the weight does.
    pub(super) fn kernel_state(&self) -> &'static [&'static str] {
        match self {
            Self::Adam { .. } => &["mean", "square"],
            Self::Sgd { momentum, .. } if *momentum > 0.0 => &["velocity"],
            _ => &[],
        }
    }

    /// The kernel's constants for a built-in rule, or else the user's rule.
    pub(super) fn method(&self, pace: Pace) -> Method<'_> {
        let descent = |direction, step_size: f64| Descent {
            gradient_scale: pace.gradient_scale as f32,
            weight_decay: pace.weight_decay as f32,
            ..Descent::new(direction, step_size as f32)
        };
        let rate = pace.learning_rate;
        Method::Kernel(match *self {
            Self::Own(ref rule) => return Method::Own(&**rule),
            Self::Sgd { momentum: 0.0, .. } => descent(Direction::Gradient, rate),
            Self::Sgd {
                momentum,
                is_nesterov,
            } => descent(
                Direction::Momentum {
                    decay: momentum as f32,
                    is_nesterov,
                },
                rate,
            ),
            Self::Adam {
                betas: [beta1, beta2],
                epsilon,
                is_decoupled,
            } => {
                let unbiasing = |beta: f64| 1.0 - beta.powf(pace.number as f64);
                let adam = AdamStep {
                    one_minus_beta1: (1.0 - beta1) as f32,
                    one_minus_beta2: (1.0 - beta2) as f32,
                    beta2: beta2 as f32,
                    correction2_sqrt: unbiasing(beta2).sqrt() as f32,
                    epsilon: epsilon as f32,
                };
                let mut descent = descent(Direction::Adam(adam), rate / unbiasing(beta1));
                if is_decoupled {
                    descent.weight_scale = (1.0 - rate * pace.weight_decay) as f32;
                    descent.weight_decay = 0.0;
                }
                descent
            }
        })
    }
}

pub(super) enum Method<'a> {
    Kernel(Descent),
    Own(&'a dyn UpdateRule),
}
