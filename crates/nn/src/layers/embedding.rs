use plimsoll_tensor::{DType, Device, Label, Parameter, Result, Tensor};

use crate::{Layer, Module};

/// A table of vectors, looked up by `I64` indices of any shape. The output has one more axis.
#[derive(Debug, Module)]
pub struct Embedding {
    /// `[count, width]`.
    pub weight: Parameter,
    label: Label,
}

impl Embedding {
    /// A table of `count` vectors, drawn from the standard normal distribution.
    pub fn new(count: usize, width: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            weight: Parameter::new(&Tensor::normal(0.0, 1.0, &[count, width], device)?)?,
            label: Label::default(),
        })
    }
}

impl Layer for Embedding {
    fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        (self.label).run("Embedding", || {
            // A table that is held in 16 bits gives what its `f32` copy would.
            (self.weight.tensor().index_select(0, indices)?).to_dtype(DType::F32)
        })
    }
}
