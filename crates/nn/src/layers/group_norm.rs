use plimsoll_tensor::{Device, Error, Label, Parameter, Result, Tensor, locate_errors};

use super::Start;
use crate::{Layer, Module};

/// [`Tensor::group_norm`] as a layer. Unlike batch norm it couples no samples, so splitting a batch
/// changes nothing.
#[derive(Debug, Module)]
pub struct GroupNorm {
    /// `[channels]`, starting at 1.
    pub weight: Option<Parameter>,
    /// `[channels]`, starting at 0.
    pub bias: Option<Parameter>,
    groups: usize,
    epsilon: f64,
    label: Label,
}

#[locate_errors]
impl GroupNorm {
    /// With a weight, a bias and epsilon 1e-5.
    pub fn new(groups: usize, channels: usize, device: &Device) -> Result<Self> {
        if groups == 0 || !channels.is_multiple_of(groups) {
            let problem = format!("{groups} groups do not divide {channels} channels");
            return Err(Error::Shape(problem).context("GroupNorm"));
        }
        let full = |value| {
            Start::At(value)
                .parameter("GroupNorm", &[channels], device)
                .map(Some)
        };
        Ok(Self {
            weight: full(1.0)?,
            bias: full(0.0)?,
            groups,
            epsilon: 1e-5,
            label: Label::default(),
        })
    }

    /// The number added to the variance.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Drops the weight and the bias unless `keep` is true.
    #[must_use]
    pub fn with_affine(mut self, keep: bool) -> Self {
        if !keep {
            (self.weight, self.bias) = (None, None);
        }
        self
    }
}

#[locate_errors]
impl Layer for GroupNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [weight, bias] =
            [&self.weight, &self.bias].map(|it| it.as_ref().map(Parameter::tensor));
        self.label.run("GroupNorm", || {
            input.group_norm(self.groups, weight.as_ref(), bias.as_ref(), self.epsilon)
        })
    }
}
