use plimsoll_tensor::{Label, Result, Tensor, ops};

use crate::{Layer, Module};

/// Gives each channel of each image mean 0 and variance 1. It has no parameters and no running
/// statistics, and can take on the activation that follows it, which saves memory and time.
#[derive(Debug, Module)]
pub struct InstanceNorm2d {
    epsilon: f64,
    slope: Option<f64>,
    label: Label,
}

impl InstanceNorm2d {
    /// With epsilon 1e-5 and no activation.
    pub fn new() -> Self {
        Self {
            epsilon: 1e-5,
            slope: None,
            label: Label::default(),
        }
    }

    /// The number added to the variance.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Applies a ReLU to the result.
    #[must_use]
    pub fn relu(self) -> Self {
        self.leaky_relu(0.0)
    }

    /// Applies a leaky ReLU to the result.
    #[must_use]
    pub fn leaky_relu(self, slope: f64) -> Self {
        Self {
            slope: Some(slope),
            ..self
        }
    }

    /// `forward(input) + addend`, in the same pass.
    pub fn forward_plus(&self, input: &Tensor, addend: &Tensor) -> Result<Tensor> {
        self.run(input, Some(addend))
    }

    fn run(&self, input: &Tensor, addend: Option<&Tensor>) -> Result<Tensor> {
        (self.label).run("InstanceNorm2d", || {
            ops::instance_norm(input, self.epsilon, self.slope, addend)
        })
    }
}

impl Default for InstanceNorm2d {
    fn default() -> Self {
        Self::new()
    }
}

impl Layer for InstanceNorm2d {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.run(input, None)
    }
}
