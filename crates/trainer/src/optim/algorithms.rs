//! The built-in optimizers, with PyTorch's defaults.

use super::Settings;
use super::rule::Rule;
use super::settings::{Shared, shared_setters};

/// Adam (Kingma and Ba, 2015). Its weight decay is an L2 penalty added to the gradient, and 0 by
/// default.
#[derive(Clone, Debug)]
pub struct Adam {
    shared: Shared,
    betas: [f64; 2],
    epsilon: f64,
}

/// Adam with decoupled weight decay (Loshchilov and Hutter, 2019), which is 0.01 by default.
///
/// ```
/// use plimsoll::optim::Group;
/// use plimsoll::{AdamW, Schedule};
///
/// let settings = AdamW::new(3e-4)
///     .weight_decay(0.1)
///     .group(Group::matching(|_, parameter| parameter.shape().len() < 2).weight_decay(0.0))
///     .schedule(Schedule::cosine(9_000).warm_up(1_000))
///     .clip_norm(1.0);
/// ```
#[derive(Clone, Debug)]
pub struct AdamW {
    shared: Shared,
    betas: [f64; 2],
    epsilon: f64,
}

/// Stochastic gradient descent. Its weight decay is an L2 penalty added to the gradient, and 0 by
/// default.
#[derive(Clone, Debug)]
pub struct Sgd {
    shared: Shared,
    momentum: f64,
    is_nesterov: bool,
}

shared_setters!(Adam, AdamW, Sgd);

macro_rules! adam {
    ($adam:ident, weight_decay: $weight_decay:expr, is_decoupled: $is_decoupled:expr) => {
        impl $adam {
            /// The optimizer at this learning rate.
            pub fn new(learning_rate: f64) -> Self {
                Self {
                    shared: Shared::at(learning_rate),
                    betas: [0.9, 0.999],
                    epsilon: 1e-8,
                }
                .weight_decay($weight_decay)
            }

            /// How slowly the two moments forget. The defaults are 0.9 and 0.999.
            #[must_use]
            pub fn betas(self, first: f64, second: f64) -> Self {
                Self {
                    betas: [first, second],
                    ..self
                }
            }

            /// The number added to the denominator. The default is 1e-8.
            #[must_use]
            pub fn epsilon(self, epsilon: f64) -> Self {
                Self { epsilon, ..self }
            }
        }

        impl Default for $adam {
            fn default() -> Self {
                Self::new(1e-3)
            }
        }

        impl From<$adam> for Settings {
            fn from(
                $adam {
                    shared,
                    betas,
                    epsilon,
                }: $adam,
            ) -> Self {
                let rule = Rule::Adam {
                    betas,
                    epsilon,
                    is_decoupled: $is_decoupled,
                };
                Self { rule, shared }
            }
        }
    };
}

adam!(Adam, weight_decay: 0.0, is_decoupled: false);
adam!(AdamW, weight_decay: 0.01, is_decoupled: true);

impl Sgd {
    /// The optimizer at this learning rate, with no momentum.
    pub fn new(learning_rate: f64) -> Self {
        Self {
            shared: Shared::at(learning_rate),
            momentum: 0.0,
            is_nesterov: false,
        }
    }

    /// How much of its velocity a step keeps, such as 0.9.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Whether the momentum is Nesterov's.
    #[must_use]
    pub fn nesterov(self, is_nesterov: bool) -> Self {
        Self {
            is_nesterov,
            ..self
        }
    }
}

impl From<Sgd> for Settings {
    fn from(
        Sgd {
            shared,
            momentum,
            is_nesterov,
        }: Sgd,
    ) -> Self {
        Self {
            rule: Rule::Sgd {
                momentum,
                is_nesterov,
            },
            shared,
        }
    }
}
