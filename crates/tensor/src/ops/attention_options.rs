//! The settings of attention.

use crate::{DType, Error, Result, Tensor};

/// The settings of [`Tensor::attention`]. By default every query sees every key.
#[derive(Clone, Debug, Default)]
pub struct AttentionOptions {
    /// The most keys that a query sees, if it is causal.
    pub(super) window: Option<usize>,
    pub(super) has_earlier_keys: bool,
    masks: Vec<(Tensor, Meaning)>,
    pub(super) scale: Option<f64>,
    pub(super) dropout: f64,
}

/// What a true element of a mask does.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Meaning {
    Unsaid,
    Allows,
    Blocks,
    BlocksKey,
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
            window: self.window.or(Some(usize::MAX)),
            ..self
        }
    }

    /// As [`causal`](Self::causal), and a query sees only the last so many keys, its own among them.
    #[must_use]
    pub fn sliding_window(self, keys: usize) -> Self {
        Self {
            window: Some(keys),
            ..self
        }
    }

    /// As [`causal`](Self::causal), where the last query belongs to the last key, as when earlier keys come from a cache.
    #[must_use]
    pub fn after_earlier_keys(self) -> Self {
        Self {
            has_earlier_keys: true,
            ..self.causal()
        }
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`, such as `[batch, 1, 1, keys]` for
    /// padding. A floating-point one is added to the scores. It can have no gradient.
    ///
    /// [`Tensor::attention`] takes a boolean one as [`allow`](Self::allow) does, like PyTorch's function.
    /// PyTorch's layer has it the other way round, so `MultiheadAttention` refuses to guess.
    #[must_use]
    pub fn mask(self, mask: &Tensor) -> Self {
        self.with(mask, Meaning::Unsaid)
    }

    /// A boolean [mask](Self::mask) that is true where a key may be seen. Make ones and zeros boolean with `.ne(0)`.
    #[must_use]
    pub fn allow(self, mask: &Tensor) -> Self {
        self.with(mask, Meaning::Allows)
    }

    /// A boolean [mask](Self::mask) that is true where a key is hidden, as PyTorch's `attn_mask` is in its
    /// `MultiheadAttention`. A key that any of several masks hides is hidden.
    #[must_use]
    pub fn block(self, mask: &Tensor) -> Self {
        self.with(mask, Meaning::Blocks)
    }

    /// A boolean mask `[batch, keys]` that is true where a key is padding.
    #[must_use]
    pub fn key_padding_mask(self, mask: &Tensor) -> Self {
        self.with(mask, Meaning::BlocksKey)
    }

    fn with(mut self, mask: &Tensor, meaning: Meaning) -> Self {
        self.masks.push((mask.clone(), meaning));
        self
    }

    /// The one mask that the kernels take: booleans that allow a score, or numbers to add to it.
    pub(super) fn combined_mask(&self) -> Result<Option<Tensor>> {
        let refuse = |problem: String| Err(Error::Input(problem));
        if self
            .masks
            .iter()
            .filter(|it| it.1 == Meaning::Unsaid)
            .count()
            > 1
        {
            return refuse("mask was given twice; add floating-point masks up, and give boolean ones by allow or block".into());
        }
        let mut combined: Option<Tensor> = None;
        for (mask, meaning) in &self.masks {
            let mask = match meaning {
                Meaning::Unsaid => mask.clone(),
                _ if mask.dtype() != DType::Bool => {
                    let dtype = mask.dtype();
                    return refuse(format!(
                        "a mask that allows or blocks must be Bool, not {dtype:?}; convert it with ne(0)"
                    ));
                }
                Meaning::Allows => mask.clone(),
                Meaning::Blocks => mask.logical_not()?,
                Meaning::BlocksKey => {
                    let [batch, keys] = mask
                        .dims()
                        .map_err(|error| error.context("key_padding_mask"))?;
                    mask.logical_not()?.reshape(&[batch, 1, 1, keys])?
                }
            };
            combined = Some(match combined {
                None => mask,
                Some(earlier) if earlier.dtype().is_float() => {
                    mask.if_else(earlier, f64::NEG_INFINITY)?
                }
                Some(earlier) if mask.dtype().is_float() => {
                    earlier.if_else(mask, f64::NEG_INFINITY)?
                }
                Some(earlier) => earlier.logical_and(mask)?,
            });
        }
        Ok(combined)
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
    (options.masks.iter())
        .any(|(mask, meaning)| *meaning == Meaning::Unsaid && mask.dtype() == DType::Bool)
}
