use plimsoll_tensor::{Device, Label, Parameter, Result, Tensor, locate_errors, lock};

use super::lora::{Adaptable, AdapterSlot};
use super::weight_and_bias;
use crate::{Layer, Module, Walk};

/// A dense layer over the last axis.
#[derive(Debug)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Parameter,
    /// `[outputs]`.
    pub bias: Option<Parameter>,
    adapter: AdapterSlot,
    label: Label,
}

#[locate_errors]
impl Linear {
    /// A layer with a bias.
    pub fn new(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        let (weight, bias) = weight_and_bias("Linear", &[outputs, inputs], outputs, device)?;
        Ok(Self {
            weight,
            bias,
            adapter: AdapterSlot::default(),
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

impl Module for Linear {
    fn visit(&self, walk: &mut Walk) {
        walk.child("weight", &self.weight);
        walk.child("bias", &self.bias);
        walk.child("label", &self.label);
        lock(&self.adapter).visit(walk);
        walk.linear(Adaptable {
            weight: self.weight.clone(),
            slot: self.adapter.clone(),
        });
    }
}

#[locate_errors]
impl Layer for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.label.run("Linear", || {
            let bias = self.bias.as_ref().map(Parameter::tensor);
            let output = input.linear(&self.weight.tensor(), bias.as_ref())?;
            let adapter = lock(&self.adapter).clone();
            match adapter {
                Some(adapter) => output + adapter.forward(input)?,
                None => Ok(output),
            }
        })
    }
}
