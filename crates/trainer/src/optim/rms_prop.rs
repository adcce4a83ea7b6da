//! RMSprop, composed from tensor ops.

use std::sync::Arc;

use plimsoll_tensor::{Result, Tensor};

use super::bounds::{ANY_SIZE, FRACTION, check_within};
use super::rule::Rule;
use super::settings::{Shared, shared_setters};
use super::{Settings, Update, UpdateRule};

/// RMSprop (Tieleman and Hinton, 2012), with PyTorch's defaults. Its weight decay is an L2 penalty
/// added to the gradient. Like an [`UpdateRule`] of your own, it holds old and new values together during a step.
#[derive(Clone, Debug)]
pub struct RmsProp {
    shared: Shared,
    rule: RmsRule,
}

#[derive(Clone, Copy, Debug)]
struct RmsRule {
    alpha: f64,
    epsilon: f64,
    momentum: f64,
    is_centered: bool,
}

shared_setters!(RmsProp);

impl RmsProp {
    /// The optimizer at this learning rate, with no momentum.
    pub fn new(learning_rate: f64) -> Self {
        let rule = RmsRule {
            alpha: 0.99,
            epsilon: 1e-8,
            momentum: 0.0,
            is_centered: false,
        };
        Self {
            shared: Shared::at(learning_rate),
            rule,
        }
    }

    /// How slowly the mean square forgets. The default is 0.99.
    #[must_use]
    pub fn alpha(mut self, alpha: f64) -> Self {
        self.rule.alpha = alpha;
        self
    }

    /// The number added to the denominator. The default is 1e-8.
    #[must_use]
    pub fn epsilon(mut self, epsilon: f64) -> Self {
        self.rule.epsilon = epsilon;
        self
    }

    /// How much of its velocity a step keeps, such as 0.9.
    #[must_use]
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.rule.momentum = momentum;
        self
    }

    /// Whether it divides by the gradient's deviation, and not by its root mean square.
    #[must_use]
    pub fn centered(mut self, is_centered: bool) -> Self {
        self.rule.is_centered = is_centered;
        self
    }
}

impl From<RmsProp> for Settings {
    fn from(RmsProp { shared, rule }: RmsProp) -> Self {
        Self {
            rule: Rule::Own(Arc::new(rule)),
            shared,
        }
    }
}

impl UpdateRule for RmsRule {
    fn name(&self) -> &'static str {
        "RMSprop"
    }

    fn check(&self) -> Result<()> {
        check_within("alpha", self.alpha, FRACTION)?;
        check_within("momentum", self.momentum, FRACTION)?;
        check_within("epsilon", self.epsilon, ANY_SIZE)
    }

    fn start(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        let kept = [
            ("square", true),
            ("mean", self.is_centered),
            ("velocity", self.momentum > 0.0),
        ];
        let kept = kept.into_iter().filter(|&(_, is_kept)| is_kept);
        kept.map(|(name, _)| Ok((name, Tensor::zeros(weight.shape(), weight.device())?)))
            .collect()
    }

    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
        let gradient = match update.weight_decay {
            0.0 => update.gradient.clone(),
            decay => (&update.gradient + &update.weight * decay)?,
        };
        let follow = |mean: &Tensor, new: Tensor| (mean * self.alpha)? + new * (1.0 - self.alpha);
        state[0] = follow(&state[0], gradient.square()?)?;
        let mut variance = state[0].clone();
        if self.is_centered {
            state[1] = follow(&state[1], gradient.clone())?;
            // Rounding can take a steady gradient's variance below zero.
            variance = (variance - state[1].square())?.relu()?;
        }
        let mut direction = (gradient / (variance.sqrt()? + self.epsilon))?;
        if let Some(velocity) = state.last_mut().filter(|_| self.momentum > 0.0) {
            direction = (direction + &*velocity * self.momentum)?;
            *velocity = direction.clone();
        }
        &update.weight - direction * update.learning_rate
    }
}
