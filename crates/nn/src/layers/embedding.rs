use plimsoll_tensor::{
    DType, Device, Error, Label, Parameter, Position, Result, Tensor, locate_errors,
};

use super::Start;
use crate::{Layer, Module};

/// A table of vectors, looked up by `I64` indices of any shape. The output has one more axis.
#[derive(Debug, Module)]
pub struct Embedding {
    /// `[count, width]`.
    pub weight: Parameter,
    padding_idx: Option<i64>,
    label: Label,
}

#[locate_errors]
impl Embedding {
    /// A table of `count` vectors, drawn from the standard normal distribution.
    pub fn new(count: usize, width: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            weight: Start::Normal.parameter("Embedding", &[count, width], device)?,
            padding_idx: None,
            label: Label::default(),
        })
    }

    /// Sets this vector to zeros, and gives it no gradient. A negative index counts from the end.
    pub fn padding_idx(mut self, index: impl Position) -> Result<Self> {
        let table = self.weight.tensor().detach();
        let count = table.shape()[0];
        let index = index
            .within(count)
            .map_err(|error: Error| error.context("padding_idx"))? as i64;
        let is_padding = Tensor::arange(count, table.device())?
            .eq(index)?
            .unsqueeze(1)?;
        self.weight.set(&table.masked_fill(&is_padding, 0.0)?)?;
        self.padding_idx = Some(index);
        Ok(self)
    }
}

#[locate_errors]
impl Layer for Embedding {
    fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        (self.label).run("Embedding", || {
            // A table that is held in 16 bits gives what its `f32` copy would.
            let vectors = (self.weight.tensor().index_select(0, indices)?).to_dtype(DType::F32)?;
            match self.padding_idx {
                Some(padding) => indices
                    .eq(padding)?
                    .unsqueeze(-1)?
                    .if_else(vectors.detach(), vectors),
                None => Ok(vectors),
            }
        })
    }
}
