use plimsoll_autograd::{AttentionOptions, Label, Parameter, Tensor};
use plimsoll_tensor::{Device, Error, Result};

use super::Linear;
use crate::{Layer, Module};

/// Attention between projections, on `[batch, length, features]`: PyTorch's with `batch_first`.
///
/// As a [`Layer`], every item of the input sees every other. [`attend`](Self::attend) takes masks,
/// dropout and a second sequence. The weights of attention are never held, and so not returned.
#[derive(Debug, Module)]
pub struct MultiheadAttention {
    /// `[3 × features, features]`: the projections of the queries, the keys and the values.
    pub in_proj_weight: Parameter,
    /// `[3 × features]`.
    pub in_proj_bias: Option<Parameter>,
    /// What the joined heads go through.
    pub out_proj: Linear,
    heads: usize,
    label: Label,
}

impl MultiheadAttention {
    /// A layer with biases, whose heads share the features out evenly.
    pub fn new(features: usize, heads: usize, device: &Device) -> Result<Self> {
        if features.checked_rem(heads) != Some(0) {
            return Err(Error::Shape(format!(
                "MultiheadAttention: {features} features cannot be shared among {heads} heads"
            )));
        }
        let mut out_proj = Linear::new(features, features, device)?;
        let zeros = |len| Parameter::new(&Tensor::zeros(&[len], device)?);
        out_proj.bias = Some(zeros(features)?);
        // Glorot's bound, for 4 × features inputs and outputs together.
        let bound = (1.5 / features.max(1) as f64).sqrt();
        let weight = Tensor::uniform(-bound, bound, &[3 * features, features], device)?;
        Ok(Self {
            in_proj_weight: Parameter::new(&weight)?,
            in_proj_bias: Some(zeros(3 * features)?),
            out_proj,
            heads,
            label: Label::default(),
        })
    }

    /// Drops the biases unless `keep` is true.
    #[must_use]
    pub fn with_bias(self, keep: bool) -> Self {
        Self {
            in_proj_bias: self.in_proj_bias.filter(|_| keep),
            out_proj: self.out_proj.with_bias(keep),
            ..self
        }
    }

    /// For each query, a mix of the values by how well their keys match it.
    ///
    /// A boolean mask must be given by [`AttentionOptions::allow`] or [`AttentionOptions::block`].
    pub fn attend(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        options: &AttentionOptions,
    ) -> Result<Tensor> {
        self.label.run("MultiheadAttention", || {
            if options.is_ambiguous() {
                return Err(Error::Input(
                    "say what true means in the mask: block(&mask) hides those keys, as PyTorch's layer does, and \
                     allow(&mask) shows only those".into(),
                ));
            }
            let (q, k) = (self.heads_of(queries, 0)?, self.heads_of(keys, 1)?);
            let mixed = Tensor::attention(&q, &k, &self.heads_of(values, 2)?, options)?;
            let joined = mixed.permute(&[0, 2, 1, 3])?.reshape(queries.shape())?;
            self.out_proj.forward(&joined)
        })
    }

    /// One of the three projections, as `[batch, heads, length, width]`.
    fn heads_of(&self, input: &Tensor, third: usize) -> Result<Tensor> {
        let ([batch, len, _], weight) = (input.dims()?, self.in_proj_weight.tensor());
        let [_, features] = weight.dims()?;
        let part = |whole: Tensor| whole.narrow(0, third * features, features);
        let bias = self.in_proj_bias.as_ref().map(|bias| part(bias.tensor()));
        (input.linear(&part(weight)?, bias.transpose()?.as_ref())?)
            .reshape(&[batch, len, self.heads, features / self.heads])?
            .permute(&[0, 2, 1, 3])
    }
}

impl Layer for MultiheadAttention {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.attend(input, input, input, &AttentionOptions::new())
    }
}
