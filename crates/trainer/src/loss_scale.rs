//! Keeping `f16` gradients between vanishing and overflowing.

use plimsoll_tensor::{Device, Precision};
use serde::{Deserialize, Serialize};

/// Each is a power of two, so that scaling and unscaling round nothing.
const FIRST: f32 = (1 << 16) as f32;
const LARGEST: f32 = (1 << 24) as f32;
const SMALLEST: f32 = 1.0 / (1 << 8) as f32;

/// Steps without overflow before the scale doubles. An overflow costs a repeat of one step.
const PATIENCE: u32 = 500;

/// What the loss is multiplied by before the backward pass. A step works on a copy.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LossScale {
    pub(crate) factor: f32,
    calm_steps: u32,
}

impl LossScale {
    /// Other precisions have the range of `f32`, and need none.
    pub(crate) fn for_device(device: &Device) -> Option<Self> {
        (device.precision() == Precision::F16).then_some(Self::at(FIRST))
    }

    /// The scale to repeat a step with, unless the gradients cannot be the scale's fault.
    pub(crate) fn after_overflow(self) -> Option<Self> {
        (self.factor > SMALLEST).then_some(Self::at(self.factor / 2.0))
    }

    pub(crate) fn after_step(self) -> Self {
        match self.calm_steps.saturating_add(1) {
            PATIENCE.. => Self::at(LARGEST.min(self.factor * 2.0)),
            calm_steps => Self { calm_steps, ..self },
        }
    }

    /// Another rank may have had to go lower.
    pub(crate) fn at_most(self, factor: f32) -> Self {
        if factor < self.factor {
            Self::at(factor)
        } else {
            self
        }
    }

    fn at(factor: f32) -> Self {
        let calm_steps = 0;
        Self { factor, calm_steps }
    }
}
