use plimsoll_tensor::{Device, Label, Parameter, Result, Tensor};

use super::weight_and_bias;
use crate::{Layer, Module};

/// A dense layer over the last axis.
#[derive(Debug, Module)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Parameter,
    /// `[outputs]`.
    pub bias: Option<Parameter>,
    label: Label,
}

impl Linear {
    /// A layer with a bias.
    pub fn new(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        let (weight, bias) = weight_and_bias(&[outputs, inputs], outputs, device)?;
        Ok(Self {
            weight,
            bias,
            label: Label::default(),
        })
    }

    /// Drops the bias unless `keep` is true.
    #[must_use]
    pub fn with_bias(self, keep: bool) -> Self {
        Self {
            bias: self.bias.filter(|_| keep),
            ..self
        }
    }
}

impl Layer for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.label.run("Linear", || {
            let bias = self.bias.as_ref().map(Parameter::tensor);
            input.linear(&self.weight.tensor(), bias.as_ref())
        })
    }
}
