//! GPT-2 without dropout, under the names that Hugging Face gives its weights.

use std::path::Path;

use plimsoll::nn::{Embedding, LayerNorm};
use plimsoll::{AttentionOptions, WeightFile, prelude::*};
use serde_json::{Value, json};

/// Every size of GPT-2 has heads of this width, so the weights tell their number.
const HEAD: usize = 64;

#[derive(Module)]
pub struct Gpt {
    wte: Embedding,
    wpe: Embedding,
    h: Vec<Block>,
    ln_f: LayerNorm,
}

impl Gpt {
    pub fn new([vocabulary, context, width, layers]: [usize; 4], device: &Device) -> Result<Self> {
        let table = |rows| -> Result<_> {
            let table = Embedding::new(rows, width, device)?;
            table.weight.set(&(table.weight.tensor() * 0.02)?)?;
            Ok(table)
        };
        Ok(Self {
            wte: table(vocabulary)?,
            wpe: table(context)?,
            h: (0..layers)
                .map(|_| Block::new(width, device))
                .collect::<Result<_>>()?,
            ln_f: LayerNorm::new(width, device)?,
        })
    }

    /// A model of whatever size the file holds.
    pub fn load(path: &Path, device: &Device) -> Result<Self> {
        let whole =
            || WeightFile::open(path)?.model_with(&["transformer.wte.weight", "wte.weight"]);
        let mut file = whole()?;
        if file.shape("wte.weight").is_none() {
            let is_known =
                |name: &&str| name.contains("transformer.") || name.ends_with("lm_head.weight");
            let is_wrapped = file.shape("transformer.wte.weight").is_some();
            if let Some(stray) = file.names().find(|name| is_wrapped && !is_known(name)) {
                return Err(Error::bad_file(
                    path,
                    format_args!("GPT-2 has no place for {stray}"),
                ));
            }
            file = file.within("transformer.");
        }
        let layers = file
            .names()
            .filter(|name| name.ends_with("ln_1.weight"))
            .count();
        let model = match ["wte.weight", "wpe.weight"].map(|name| file.shape(name)) {
            [Some(&[vocabulary, width]), Some(&[context @ (1..), _])] if width % HEAD == 0 => {
                check_config(&path.with_file_name("config.json"), width)?;
                Self::new([vocabulary, context, width, layers], device)?
            }
            _ => {
                return Err(Error::bad_file(
                    path,
                    "these are not the weights of a GPT-2",
                ));
            }
        };
        model.load_weights_from(&file)?;
        model.check_head_is_tied(whole()?)?;
        Ok(model)
    }

    /// The embedding is the output layer too, so one of the file's own would be dropped.
    fn check_head_is_tied(&self, file: WeightFile) -> Result<()> {
        let (file, table) = (file.within("lm_head."), self.wte.weight.tensor().detach());
        if file.names().next().is_none() {
            return Ok(());
        }
        let head = Head {
            weight: Parameter::new(&table)?,
        };
        head.load_weights_from(&file)?;
        match head.weight.tensor().ne(&table)?.any()?.item()? {
            0.0 => Ok(()),
            _ => Err(Error::bad_file(
                file.path(),
                "its lm_head differs from its embedding, but this GPT ties the two",
            )),
        }
    }

    pub fn vocabulary(&self) -> usize {
        self.wte.weight.shape()[0]
    }

    /// The most tokens that it can read.
    pub fn context(&self) -> usize {
        self.wpe.weight.shape()[0]
    }
}

/// The weights cannot show these settings, but Hugging Face keeps them in a file beside.
fn check_config(path: &Path, width: usize) -> Result<()> {
    let Ok(text) = std::fs::read_to_string(path) else {
        return Ok(());
    };
    let config: Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    // Any other is not of these weights.
    if config["model_type"] != "gpt2" || config["n_embd"] != width {
        return Ok(());
    }
    let ours = [
        ("n_head", json!([width / HEAD])),
        (
            "activation_function",
            json!(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"]),
        ),
        ("layer_norm_epsilon", json!([1e-5])),
        ("scale_attn_weights", json!([true])),
        ("scale_attn_by_inverse_layer_idx", json!([false])),
    ];
    for (key, allowed) in ours {
        if let Some(value) = config
            .get(key)
            .filter(|value| !allowed.as_array().is_some_and(|all| all.contains(value)))
        {
            return Err(Error::bad_file(
                path,
                format_args!("its {key} is {value}, but this GPT has {}", allowed[0]),
            ));
        }
    }
    Ok(())
}

impl Layer for Gpt {
    /// From tokens `[batch, length]`, the logits of the token after each.
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let [_, len] = tokens.dims()?;
        let places = Tensor::arange(len, tokens.device())?;
        let x = (self.wte.forward(tokens)? + self.wpe.forward(&places)?)?;
        let x = self.h.iter().try_fold(x, |x, block| block.forward(&x))?;
        self.ln_f
            .forward(&x)?
            .linear(&self.wte.weight.tensor(), None)
    }
}

#[derive(Module)]
struct Head {
    weight: Parameter,
}

#[derive(Module)]
struct Block {
    ln_1: LayerNorm,
    #[module(rename = "attn.c_attn")]
    to_heads: Dense,
    #[module(rename = "attn.c_proj")]
    from_heads: Dense,
    ln_2: LayerNorm,
    #[module(rename = "mlp.c_fc")]
    up: Dense,
    #[module(rename = "mlp.c_proj")]
    down: Dense,
}

impl Block {
    fn new(width: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            ln_1: LayerNorm::new(width, device)?,
            to_heads: Dense::new(width, 3 * width, device)?,
            from_heads: Dense::new(width, width, device)?,
            ln_2: LayerNorm::new(width, device)?,
            up: Dense::new(width, 4 * width, device)?,
            down: Dense::new(4 * width, width, device)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = (self.attend(&self.ln_1.forward(x)?)? + x)?;
        let hidden = self.up.forward(&self.ln_2.forward(&x)?)?.gelu_tanh()?;
        self.down.forward(&hidden)? + x
    }

    fn attend(&self, x: &Tensor) -> Result<Tensor> {
        let [batch, len, width] = x.dims()?;
        let heads = self.to_heads.forward(x)?;
        let heads = heads.reshape(&[batch, len, 3, width / HEAD, HEAD])?;
        let [q, k, v] = [0, 1, 2].map(|third| heads.select(2, third)?.transpose(1, 2));
        let causal = AttentionOptions::new().causal();
        let mixed = Tensor::attention(&q?, &k?, &v?, &causal)?;
        self.from_heads
            .forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)
    }
}

/// A linear layer whose weight is `[inputs, outputs]`, the transpose of `nn::Linear`'s.
#[derive(Module)]
struct Dense {
    weight: Parameter,
    bias: Parameter,
}

impl Dense {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            weight: Parameter::new(&Tensor::normal(0.0, 0.02, &[inputs, outputs], device)?)?,
            bias: Parameter::new(&Tensor::zeros(&[outputs], device)?)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let weight = self.weight.tensor().transpose(0, 1)?;
        x.linear(&weight, Some(&self.bias.tensor()))
    }
}
