use plimsoll_tensor::{AdamStep, Error, Result};

use crate::Schedule;

/// The settings of Adam (Kingma and Ba, 2015), with PyTorch's defaults.
#[derive(Clone, Debug)]
pub struct Adam {
    pub(crate) learning_rate: f64,
    pub(crate) schedule: Schedule,
    betas: (f64, f64),
    epsilon: f64,
    weight_decay: f64,
}

impl Adam {
    /// Adam at this learning rate.
    pub fn new(learning_rate: f64) -> Self {
        Self {
            learning_rate,
            schedule: Schedule::constant(),
            betas: (0.9, 0.999),
            epsilon: 1e-8,
            weight_decay: 0.0,
        }
    }

    /// How slowly the two moments forget. The defaults are 0.9 and 0.999.
    #[must_use]
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self {
            betas: (first, second),
            ..self
        }
    }

    /// The number added to the denominator. The default is 1e-8.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// An L2 penalty, added to the gradient. The default is 0.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self {
            weight_decay,
            ..self
        }
    }

    /// Scales the learning rate from step to step.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    pub(crate) fn checked(self) -> Result<Self> {
        let ranges = [
            ("learning rate", self.learning_rate, f64::INFINITY),
            ("first beta", self.betas.0, 1.0),
            ("second beta", self.betas.1, 1.0),
            ("epsilon", self.epsilon, f64::INFINITY),
            ("weight decay", self.weight_decay, f64::INFINITY),
        ];
        match ranges
            .into_iter()
            .find(|(_, value, end)| !(0.0..*end).contains(value))
        {
            Some((name, value, end)) => Err(Error::Input(format!(
                "Adam's {name} must be at least 0 and below {end}, not {value}"
            ))),
            None => Ok(self),
        }
    }

    /// The kernel's constants for a parameter's `nth` update, counted from 1.
    pub(crate) fn update(&self, rate: f64, nth: u64) -> AdamStep {
        let (beta1, beta2) = self.betas;
        AdamStep {
            step_size: (rate / (1.0 - beta1.powf(nth as f64))) as f32,
            one_minus_beta1: (1.0 - beta1) as f32,
            one_minus_beta2: (1.0 - beta2) as f32,
            beta2: beta2 as f32,
            correction2_sqrt: (1.0 - beta2.powf(nth as f64)).sqrt() as f32,
            epsilon: self.epsilon as f32,
            weight_decay: self.weight_decay as f32,
        }
    }
}

impl Default for Adam {
    fn default() -> Self {
        Self::new(1e-3)
    }
}
