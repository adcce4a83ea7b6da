use plimsoll_tensor::{Device, Label, Parameter, Result, Tensor, locate_errors};

use super::Start;
use crate::{Layer, Module};

/// Gives each row of the last axis mean 0 and variance 1, then a learnt scale and shift.
/// [`Tensor::layer_norm`] can take several axes.
#[derive(Debug, Module)]
pub struct LayerNorm {
    /// `[features]`, which starts at 1.
    pub weight: Parameter,
    /// `[features]`, which starts at 0.
    pub bias: Option<Parameter>,
    epsilon: f64,
    label: Label,
}

#[locate_errors]
impl LayerNorm {
    /// With a bias, and epsilon 1e-5.
    pub fn new(features: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            weight: Start::At(1.0).parameter("LayerNorm", &[features], device)?,
            bias: Some(Start::At(0.0).parameter("LayerNorm", &[features], device)?),
            epsilon: 1e-5,
            label: Label::default(),
        })
    }

    /// The number added to the variance.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Drops the bias unless `keep` is true.
    #[must_use]
    pub fn with_bias(mut self, keep: bool) -> Self {
        self.bias.take_if(|_| !keep);
        self
    }
}

#[locate_errors]
impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.label.run("LayerNorm", || {
            let bias = self.bias.as_ref().map(Parameter::tensor);
            input.layer_norm(&self.weight.tensor(), bias.as_ref(), self.epsilon)
        })
    }
}

/// Divides each row of the last axis by its root mean square, then applies a learnt scale.
#[derive(Debug, Module)]
pub struct RmsNorm {
    /// `[features]`, which starts at 1.
    pub weight: Parameter,
    epsilon: f64,
    label: Label,
}

#[locate_errors]
impl RmsNorm {
    /// With [`f32::EPSILON`] as epsilon.
    pub fn new(features: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            weight: Start::At(1.0).parameter("RmsNorm", &[features], device)?,
            epsilon: f32::EPSILON.into(),
            label: Label::default(),
        })
    }

    /// The number added to the mean square.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }
}

#[locate_errors]
impl Layer for RmsNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let forward = || input.rms_norm(&self.weight.tensor(), self.epsilon);
        self.label.run("RmsNorm", forward)
    }
}
