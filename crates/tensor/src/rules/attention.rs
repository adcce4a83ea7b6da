//! Attention, whose three gradients share one pass.

use std::sync::{Arc, Mutex};

use crate::context::{is_recording, next_draw};
use crate::tensor::Call;
use crate::{Attending, Attention, Axes, DType, Error, RawTensor, Result, Tensor, lock};

/// The settings of [`Tensor::attention`]. By default every query sees every key.
#[derive(Clone, Debug, Default)]
pub struct AttentionOptions {
    causal: bool,
    mask: Option<Tensor>,
    /// Whether a true element hides its key, if the user has said.
    blocks: Option<bool>,
    scale: Option<f64>,
    dropout: f64,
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

    /// Whether it has a boolean mask that could be meant either way.
    #[doc(hidden)]
    pub fn is_ambiguous(&self) -> bool {
        self.blocks.is_none()
            && self
                .mask
                .as_ref()
                .is_some_and(|mask| mask.dtype() == DType::Bool)
    }

    /// The mask as the kernels take it.
    fn allowing(&self) -> Result<Option<Tensor>> {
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

    fn apply_to(&self, [q, k, v]: [&Tensor; 3]) -> Result<(Call, Attending)> {
        let (&[batch, heads, queries, width], &[.., keys, value_width]) = (q.shape(), v.shape())
        else {
            return Err(Error::Shape(
                "expected [batch, heads, length, width]".into(),
            ));
        };
        if k.shape() != [batch, heads, keys, width]
            || v.shape() != [batch, heads, keys, value_width]
        {
            return Err(Error::Shape(
                "keys must have the queries' width and the values' length, and all the same batch and heads".into(),
            ));
        }
        if width == 0 || value_width == 0 {
            return Err(Error::Shape("a width is 0".into()));
        }
        if !(0.0..=1.0).contains(&self.dropout) {
            return Err(Error::Input(format!(
                "the probability of dropout must be from 0 to 1, not {}",
                self.dropout
            )));
        }
        if is_recording() && self.mask.iter().any(|mask| mask.node().is_some()) {
            return Err(Error::Input(
                "the mask depends on a parameter, but would get no gradient; detach() it, or use matmul and softmax".into(),
            ));
        }
        let mask = self.allowing()?;
        let scores = [batch, heads, queries, keys];
        let draw = (self.dropout > 0.0 && crate::is_training()).then(|| next_draw(&scores));
        let inputs = Vec::from_iter([q, k, v].into_iter().chain(&mask));
        let settings = (
            self.causal,
            self.scale,
            draw.map(|draw| (self.dropout, draw.key)),
        );
        // The kernels draw one run of numbers, in the order of the batch and then the heads.
        let whole: &[usize] = if draw.is_some() { &[1, 2, 3] } else { &[2, 3] };
        let call = Call::new("attention", &inputs, &settings, |shapes| {
            Axes::along(shapes, whole)
        });
        let draw = draw.map(|draw| call.locate(draw, &scores));
        if draw.is_some_and(|draw| draw.skip > 0) {
            call.couple();
        }
        let geometry = Attention {
            batch,
            heads,
            queries,
            keys,
            width,
            value_width,
            causal: self.causal,
            scale: self.scale.unwrap_or((width as f64).sqrt().recip()) as f32,
            dropout: draw.map_or(0.0, |_| self.dropout as f32),
            draw: draw.map_or([0; 2], |draw| [draw.key, draw.offset]),
        };
        let mask = mask.map(|it| it.raw().broadcast_to(&scores));
        let attending = Attending {
            geometry,
            sequences: [q, k, v].map(|sequence| sequence.raw().clone()),
            mask: mask
                .transpose()
                .map_err(|error| error.context("the mask"))?,
        };
        Ok((call, attending))
    }
}

/// What the rules of one call share. The first to run finds all three gradients.
enum Progress {
    Saved(Box<(Attending, [RawTensor; 2])>),
    Found(Vec<Option<RawTensor>>),
}

impl Progress {
    fn take(&mut self, place: usize, gradient: &RawTensor) -> Result<RawTensor> {
        match self {
            Self::Found(gradients) => gradients[place].take().ok_or(Error::GraphFreed),
            Self::Saved(saved) => {
                *self = Self::Found(saved.0.gradients(&saved.1, gradient)?.map(Some).into());
                self.take(place, gradient)
            }
        }
    }
}

impl Tensor {
    /// `softmax(q kᵀ / √width) v` for each head, in memory that is linear in the length: the scores
    /// are made a tile at a time, and made again for the gradients.
    ///
    /// Each input is `[batch, heads, length, width]`, with any strides. The queries may have a length
    /// of their own, and the values a width of their own. A query that may see no key gives zeros.
    /// Joining the heads of the result again, as below, takes no copy.
    ///
    /// ```
    /// use plimsoll::{AttentionOptions, Device, DeviceKind, DeviceOptions, Tensor};
    ///
    /// # fn main() -> plimsoll::Result<()> {
    /// # let device = Device::open(&DeviceOptions::new(DeviceKind::Cpu))?;
    /// let tokens = Tensor::normal(0.0, 1.0, &[2, 10, 64], &device)?;
    /// let heads = tokens.reshape(&[2, 10, 4, 16])?.permute(&[0, 2, 1, 3])?;
    /// let mixed = Tensor::attention(&heads, &heads, &heads, &AttentionOptions::new().causal())?;
    /// let tokens = mixed.permute(&[0, 2, 1, 3])?.reshape(&[2, 10, 64])?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn attention(
        queries: &Self,
        keys: &Self,
        values: &Self,
        options: &AttentionOptions,
    ) -> Result<Self> {
        let inputs = [queries, keys, values];
        let (call, mut attending) = options.apply_to(inputs).map_err(|error| {
            let [q, k, v] = inputs.map(Self::shape);
            error.context(format_args!(
                "attention of queries {q:?}, keys {k:?} and values {v:?}"
            ))
        })?;
        let made = attending.forward()?;
        let result = made[0].clone();
        let progress = Arc::new(Mutex::new(Progress::Saved(Box::new((attending, made)))));
        let rules = [0, 1, 2].map(|place| {
            let progress = Arc::clone(&progress);
            inputs[place].rule(move |g| lock(&progress).take(place, g))
        });
        call.gives(result, rules)
    }
}
