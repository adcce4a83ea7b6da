use plimsoll_tensor::{
    AttentionOptions, Device, Error, Label, Parameter, Result, Tensor, locate_errors, ops,
};

use super::{Linear, Start};
use crate::{Layer, Module};

/// Attention between projections. Say how its inputs lie with [`batch_first`](Self::batch_first).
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
    is_batch_first: Option<bool>,
    label: Label,
}

#[locate_errors]
impl MultiheadAttention {
    /// A layer with biases, whose heads share the features out evenly.
    pub fn new(features: usize, heads: usize, device: &Device) -> Result<Self> {
        if features.checked_rem(heads) != Some(0) {
            return Err(Error::Shape(format!(
                "MultiheadAttention: {features} features cannot be shared among {heads} heads"
            )));
        }
        let mut out_proj = Linear::new(features, features, device)?;
        let zeros = |len| Start::At(0.0).parameter("MultiheadAttention", &[len], device);
        out_proj.bias = Some(zeros(features)?);
        // Glorot's bound, for 4 × features inputs and outputs together.
        let bound = (1.5 / features.max(1) as f64).sqrt();
        Ok(Self {
            in_proj_weight: Start::Within(bound).parameter(
                "MultiheadAttention",
                &[3 * features, features],
                device,
            )?,
            in_proj_bias: Some(zeros(3 * features)?),
            out_proj,
            heads,
            is_batch_first: None,
            label: Label::default(),
        })
    }

    /// Whether inputs and results are `[batch, length, features]`, or `[length, batch, features]` as by
    /// PyTorch's default. Their shapes cannot tell, so running the layer without this is an error.
    #[must_use]
    pub fn batch_first(self, is_batch_first: bool) -> Self {
        Self {
            is_batch_first: Some(is_batch_first),
            ..self
        }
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
            if ops::has_ambiguous_mask(options) {
                return Err(Error::Input(
                    "say what true means in the mask: block(&mask) hides those keys, as PyTorch's layer does, and \
                     allow(&mask) shows only those".into(),
                ));
            }
            let (q, k) = (self.heads_of(queries, 0)?, self.heads_of(keys, 1)?);
            let mixed = Tensor::attention(&q, &k, &self.heads_of(values, 2)?, options)?;
            let joined = self.arranged(&mixed.permute(&[0, 2, 1, 3])?)?.reshape(queries.shape())?;
            self.out_proj.forward(&joined)
        })
    }

    /// Turns the user's order of axes into batch first, and back.
    fn arranged(&self, sequences: &Tensor) -> Result<Tensor> {
        match self.is_batch_first {
            Some(true) => Ok(sequences.clone()),
            Some(false) => sequences.transpose(0, 1),
            None => Err(Error::Input(
                "say how the inputs lie: batch_first(true) for [batch, length, features], or batch_first(false) \
                 for [length, batch, features], which is PyTorch's default".into(),
            )),
        }
    }

    /// One of the three projections, as `[batch, heads, length, width]`.
    fn heads_of(&self, input: &Tensor, third: usize) -> Result<Tensor> {
        let input = self.arranged(input)?;
        let ([batch, len, _], weight) = (input.dims()?, self.in_proj_weight.tensor());
        let [_, features] = weight.dims()?;
        let part = |whole: Tensor| whole.narrow(0, third * features, features);
        let bias = self.in_proj_bias.as_ref().map(|bias| part(bias.tensor()));
        (input.linear(&part(weight)?, bias.transpose()?.as_ref())?)
            .reshape(&[batch, len, self.heads, features / self.heads])?
            .permute(&[0, 2, 1, 3])
    }
}

#[locate_errors]
impl Layer for MultiheadAttention {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.attend(input, input, input, &AttentionOptions::new())
    }
}
