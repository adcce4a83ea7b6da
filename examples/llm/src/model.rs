//! The decoder that Llama, Mistral and Qwen share, under the names that transformers gives its weights.

use plimsoll::nn::{Embedding, KeyValueCache, Linear, RmsNorm, Rotary, Rotation};
use plimsoll::prelude::*;
use plimsoll::{AttentionOptions, Label, WeightFile};

use crate::config::Config;

/// The linear layers of a block.
pub const PROJECTIONS: [&str; 7] = [
    "q_proj",
    "k_proj",
    "v_proj",
    "o_proj",
    "gate_proj",
    "up_proj",
    "down_proj",
];
/// The target of a token that does not count.
pub const IGNORED: i64 = -100;
pub const CRITERION: loss::CrossEntropy = loss::CrossEntropy::new().ignore(IGNORED);
const HEAD: &str = "lm_head.weight";

#[derive(Module)]
pub struct Model {
    #[module(rename = "model.embed_tokens")]
    embedding: Embedding,
    #[module(rename = "model.layers")]
    blocks: Vec<Block>,
    #[module(rename = "model.norm")]
    norm: RmsNorm,
    /// Where there is none, the embedding serves.
    #[module(rename = "lm_head.weight")]
    head: Option<Parameter>,
    rotary: Rotary,
}

impl Model {
    pub fn new(config: &Config, has_head: bool, device: &Device) -> Result<Self> {
        let Config {
            vocabulary, width, ..
        } = *config;
        Ok(Self {
            embedding: Embedding::new(vocabulary, width, device)?,
            blocks: (config
                .windows
                .iter()
                .map(|&window| Block::new(config, window, device)))
            .collect::<Result<_>>()?,
            norm: RmsNorm::new(width, device)?.epsilon(config.epsilon),
            head: has_head
                .then(|| Linear::new(width, vocabulary, device))
                .transpose()?
                .map(|head| head.weight),
            rotary: config.rotary.clone(),
        })
    }

    /// A frozen model whose weights stay in their file.
    pub fn open(config: &Config, file: &WeightFile, device: &Device) -> Result<Self> {
        let has_head = !config.is_tied || file.shape(HEAD).is_some();
        let mut model = file.frozen(device, || Self::new(config, has_head, device))?;
        // Some files hold a tied weight twice. As in transformers, two that differ stay apart.
        if config.is_tied
            && has_head
            && model
                .head()
                .ne(model.embedding.weight.tensor())?
                .any()?
                .item()?
                == 0.0
        {
            model.head = None;
        }
        Ok(model)
    }

    /// The loss of each of the `targets`, which follow the `tokens`. Both are `[batch, length]`.
    pub fn losses(&self, tokens: &Tensor, targets: &Tensor) -> Result<Tensor> {
        CRITERION.each_of_linear(&self.hidden(tokens, &mut [])?, &self.head(), targets)
    }

    pub fn new_caches(&self) -> Vec<KeyValueCache> {
        let windows = self.blocks.iter().map(|block| block.self_attn.window);
        Vec::from_iter(windows.map(|window| {
            window
                .into_iter()
                .fold(KeyValueCache::new(), KeyValueCache::window)
        }))
    }

    /// The last states of `tokens`, which follow those in the `caches`, if there are any.
    pub fn hidden(&self, tokens: &Tensor, caches: &mut [KeyValueCache]) -> Result<Tensor> {
        let ([_, len], first) = (
            tokens.dims()?,
            caches.first().map_or(0, KeyValueCache::positions),
        );
        let rotation = self.rotary.at(first..first + len, tokens.device())?;
        let (mut x, mut caches) = (self.embedding.forward(tokens)?, caches.iter_mut());
        for block in &self.blocks {
            x = block.forward(x, &rotation, caches.next())?;
        }
        self.norm.forward(&x)
    }

    pub fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        hidden.linear(&self.head(), None)
    }

    fn head(&self) -> Tensor {
        self.head
            .as_ref()
            .unwrap_or(&self.embedding.weight)
            .tensor()
    }
}

#[derive(Module)]
struct Block {
    input_layernorm: RmsNorm,
    self_attn: Attention,
    post_attention_layernorm: RmsNorm,
    mlp: Mlp,
}

impl Block {
    fn new(config: &Config, window: Option<usize>, device: &Device) -> Result<Self> {
        let norm = || RmsNorm::new(config.width, device).map(|norm| norm.epsilon(config.epsilon));
        Ok(Self {
            input_layernorm: norm()?,
            self_attn: Attention::new(config, window, device)?,
            post_attention_layernorm: norm()?,
            mlp: Mlp::new(config, device)?,
        })
    }

    fn forward(
        &self,
        x: Tensor,
        rotation: &Rotation,
        cache: Option<&mut KeyValueCache>,
    ) -> Result<Tensor> {
        let x = (self
            .self_attn
            .forward(&self.input_layernorm.forward(&x)?, rotation, cache)?
            + x)?;
        self.mlp
            .forward(&self.post_attention_layernorm.forward(&x)?)?
            + x
    }
}

#[derive(Module)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    q_norm: Option<RmsNorm>,
    k_norm: Option<RmsNorm>,
    head_width: usize,
    window: Option<usize>,
    dropout: f64,
    label: Label,
}

impl Attention {
    fn new(config: &Config, window: Option<usize>, device: &Device) -> Result<Self> {
        let Config {
            width,
            heads,
            key_value_heads,
            head_width,
            ..
        } = *config;
        let to_heads = |heads| {
            Linear::new(width, heads * head_width, device)
                .map(|it| it.with_bias(config.has_input_biases))
        };
        let norm = || RmsNorm::new(head_width, device).map(|norm| norm.epsilon(config.epsilon));
        Ok(Self {
            q_proj: to_heads(heads)?,
            k_proj: to_heads(key_value_heads)?,
            v_proj: to_heads(key_value_heads)?,
            o_proj: Linear::new(heads * head_width, width, device)?
                .with_bias(config.has_output_bias),
            q_norm: config.norms_heads.then(norm).transpose()?,
            k_norm: config.norms_heads.then(norm).transpose()?,
            head_width,
            window,
            dropout: config.attention_dropout,
            label: Label::default(),
        })
    }

    fn forward(
        &self,
        x: &Tensor,
        rotation: &Rotation,
        cache: Option<&mut KeyValueCache>,
    ) -> Result<Tensor> {
        self.label.run("Attention", || {
            let queries = rotation.apply(&self.heads(x, &self.q_proj, self.q_norm.as_ref())?)?;
            let mut keys = rotation.apply(&self.heads(x, &self.k_proj, self.k_norm.as_ref())?)?;
            let mut values = self.heads(x, &self.v_proj, None)?;
            if let Some(cache) = cache {
                [keys, values] = cache.extend(&keys, &values)?;
            }
            let options = AttentionOptions::new()
                .after_earlier_keys()
                .dropout(self.dropout);
            let options = self
                .window
                .into_iter()
                .fold(options, AttentionOptions::sliding_window);
            let mixed = Tensor::attention(&queries, &keys, &values, &options)?;
            self.o_proj.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)
        })
    }

    /// `[batch, heads, length, width]`.
    fn heads(&self, x: &Tensor, projection: &Linear, norm: Option<&RmsNorm>) -> Result<Tensor> {
        let joined = projection.forward(x)?;
        let [batch, len, width] = joined.dims()?;
        let heads = joined.reshape(&[batch, len, width / self.head_width, self.head_width])?;
        norm.map_or(Ok(heads.clone()), |norm| norm.forward(&heads))?
            .transpose(1, 2)
    }
}

#[derive(Module)]
struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
    label: Label,
}

impl Mlp {
    fn new(config: &Config, device: &Device) -> Result<Self> {
        let linear = |inputs, outputs| {
            Linear::new(inputs, outputs, device).map(|it| it.with_bias(config.has_mlp_biases))
        };
        Ok(Self {
            gate_proj: linear(config.width, config.mlp_width)?,
            up_proj: linear(config.width, config.mlp_width)?,
            down_proj: linear(config.mlp_width, config.width)?,
            label: Label::default(),
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.label.run("Mlp", || {
            let gated = self
                .gate_proj
                .forward(x)?
                .swiglu(self.up_proj.forward(x)?)?;
            self.down_proj.forward(&gated)
        })
    }
}
