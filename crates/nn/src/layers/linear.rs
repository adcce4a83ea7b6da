use plimsoll_autograd::{Label, Parameter, Tensor};
use plimsoll_tensor::{Device, Error, Result};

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
            let weight = self.weight.tensor();
            let [outputs, inputs] = weight.dims()?;
            let Some(leading) = input.shape().strip_suffix(&[inputs]) else {
                return Err(Error::Shape(format!(
                    "expected a last axis of {inputs}, but the input is {:?}",
                    input.shape()
                )));
            };
            let rows = input.reshape(&[leading.iter().product(), inputs])?;
            let mut output = rows.matmul(&weight.permute(&[1, 0])?)?;
            if let Some(bias) = &self.bias {
                output = output.plus_bias(&bias.tensor())?;
            }
            output.reshape(&[leading, &[outputs]].concat())
        })
    }
}
