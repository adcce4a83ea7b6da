//! The settings of attention.

use crate::{DType, Error, Result, Tensor};

/// The settings of [`Tensor::attention`]. By default every query sees every key.
#[derive(Clone, Debug, Default)]
pub struct AttentionOptions {
    pub(super) causal: bool,
    pub(super) mask: Option<Tensor>,
    /// Whether a true element hides its key, if the user has said.
    blocks: Option<bool>,
    pub(super) scale: Option<f64>,
    pub(super) dropout: f64,
}

impl AttentionOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets query `i` see only keys `0..=i`. A mask may hide more.
    #[must_use]
    pub fn causal(self) -> Self {
        Self {
            causal: true,
            ..self
        }
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`, such as `[batch, 1, 1, keys]` for
    /// padding. A floating-point one is added to the scores. It can have no gradient.
    ///
    /// [`Tensor::attention`] takes a boolean one as [`allow`](Self::allow) does, like PyTorch's function.
    /// PyTorch's layer has it the other way round, so `MultiheadAttention` refuses to guess.
    #[must_use]
    pub fn mask(self, mask: &Tensor) -> Self {
        let (mask, blocks) = (Some(mask.clone()), None);
        Self {
            mask,
            blocks,
            ..self
        }
    }

    /// A boolean [mask](Self::mask) that is true where a key may be seen. Make ones and zeros boolean with `.ne(0)`.
    #[must_use]
    pub fn allow(self, mask: &Tensor) -> Self {
        let blocks = Some(false);
        Self {
            blocks,
            ..self.mask(mask)
        }
    }

    /// A boolean [mask](Self::mask) that is true where a key is hidden, as PyTorch's `attn_mask` and
    /// `key_padding_mask` are in its `MultiheadAttention`.
    #[must_use]
    pub fn block(self, mask: &Tensor) -> Self {
        let blocks = Some(true);
        Self {
            blocks,
            ..self.mask(mask)
        }
    }

    /// The mask as the kernels take it.
    pub(super) fn allowing(&self) -> Result<Option<Tensor>> {
        match (&self.mask, self.blocks) {
            (Some(mask), Some(_)) if mask.dtype() != DType::Bool => Err(Error::Input(format!(
                "a mask that allows or blocks must be Bool, not {:?}; convert it with ne(0)",
                mask.dtype()
            ))),
            (Some(mask), Some(true)) => mask.logical_not().map(Some),
            (mask, _) => Ok(mask.clone()),
        }
    }

    /// What the dot products are multiplied by, in place of `1 / √width`.
    #[must_use]
    pub fn scale(self, scale: f64) -> Self {
        Self {
            scale: Some(scale),
            ..self
        }
    }

    /// In training mode, drops each weight with this probability. The numbers are keyed as for
    /// [`Tensor::normal`].
    #[must_use]
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }
}

/// Whether the options have a boolean mask that could be meant either way.
pub fn has_ambiguous_mask(options: &AttentionOptions) -> bool {
    options.blocks.is_none() && options.mask.iter().any(|mask| mask.dtype() == DType::Bool)
}
