//! `config.json`. A key that is missing has transformers' default for its family.

use std::path::Path;

use plimsoll::Result;
use plimsoll::nn::Rotary;
use serde_json::{Value, json};

use crate::folder::Settings;

/// Far beyond any model's width or vocabulary, and its layers.
const MOST_SIZE: usize = 1 << 22;
const MOST_LAYERS: usize = 1 << 10;

/// They change nothing that a model computes.
const HARMLESS: [&str; 14] = [
    "bos_token_id",
    "dtype",
    "eos_token_id",
    "gradient_checkpointing",
    "initializer_range",
    "is_llama_config",
    "max_sequence_length",
    "pad_token_id",
    "pretraining_tp",
    "torch_dtype",
    "transformers.js_config",
    "transformers_version",
    "unk_token_id",
    "use_cache",
];

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
}

const FAMILIES: [(Family, &str, &str); 4] = [
    (Family::Llama, "llama", "LlamaForCausalLM"),
    (Family::Mistral, "mistral", "MistralForCausalLM"),
    (Family::Qwen2, "qwen2", "Qwen2ForCausalLM"),
    (Family::Qwen3, "qwen3", "Qwen3ForCausalLM"),
];

pub struct Config {
    pub vocabulary: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub heads: usize,
    pub key_value_heads: usize,
    pub head_width: usize,
    /// The most tokens that it was trained to read.
    pub positions: usize,
    /// For each layer, its sliding window if it has one.
    pub windows: Vec<Option<usize>>,
    pub rotary: Rotary,
    pub epsilon: f64,
    pub attention_dropout: f64,
    pub has_input_biases: bool,
    pub has_output_bias: bool,
    pub has_mlp_biases: bool,
    pub norms_heads: bool,
    pub is_tied: bool,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = Settings::read(path)?;
        let family = take_family(&mut file)?;
        let (width, heads) = (
            size(&mut file, "hidden_size", None)?,
            size(&mut file, "num_attention_heads", None)?,
        );
        let [shared_heads, head_width, positions] = match family {
            Family::Llama => [heads, width / heads, 2048],
            Family::Mistral => [8, width / heads, 131_072],
            Family::Qwen2 => [32, width / heads, 32_768],
            Family::Qwen3 => [32, 128, 32_768],
        };
        let shared_heads = if file.keys.contains_key("num_key_value_heads") {
            heads
        } else {
            shared_heads
        };
        let key_value_heads = size(&mut file, "num_key_value_heads", Some(shared_heads))?;
        if !heads.is_multiple_of(key_value_heads) {
            return Err(file.bad(format_args!(
                "its num_key_value_heads, {key_value_heads}, does not divide its {heads} heads"
            )));
        }
        let head_width = size(&mut file, "head_dim", Some(head_width))?;
        let has_attention_biases = matches!(family, Family::Llama | Family::Qwen3)
            && file.take("attention_bias")?.unwrap_or(false);
        let config = Self {
            vocabulary: size(&mut file, "vocab_size", None)?,
            width,
            mlp_width: size(&mut file, "intermediate_size", None)?,
            heads,
            key_value_heads,
            head_width,
            positions: file.take("max_position_embeddings")?.unwrap_or(positions),
            windows: take_windows(&mut file, family)?,
            rotary: take_rotary(&mut file, head_width)?,
            epsilon: file.take("rms_norm_eps")?.unwrap_or(1e-6),
            attention_dropout: file.take("attention_dropout")?.unwrap_or(0.0),
            has_input_biases: has_attention_biases || family == Family::Qwen2,
            has_output_bias: has_attention_biases,
            has_mlp_biases: family == Family::Llama && file.take("mlp_bias")?.unwrap_or(false),
            norms_heads: family == Family::Qwen3,
            is_tied: file.take("tie_word_embeddings")?.unwrap_or(false),
        };
        file.finish(is_harmless).map(|()| config)
    }
}

fn is_harmless(key: &str, value: &Value) -> bool {
    match key {
        "hidden_act" => value == "silu" || value == "swish",
        "partial_rotary_factor" => value.as_f64() == Some(1.0),
        "attention_bias" | "mlp_bias" | "rope_interleaved" | "use_mrope" | "use_sliding_window" => {
            value == false
        }
        _ => HARMLESS.contains(&key) || key.starts_with('_') || key.starts_with("unsloth_"),
    }
}

fn take_family(file: &mut Settings) -> Result<Family> {
    let (kind, classes): (String, Option<Value>) =
        (file.require("model_type")?, file.take("architectures")?);
    let is_meant = |(_, name, class): &(_, &str, &str)| {
        *name == kind
            && classes
                .as_ref()
                .is_none_or(|classes| *classes == json!([class]))
    };
    FAMILIES
        .into_iter()
        .find(is_meant)
        .map(|found| found.0)
        .ok_or_else(|| {
            let classes = classes
                .map(|classes| format!(" {classes}"))
                .unwrap_or_default();
            let known = FAMILIES.map(|family| family.2).join(", ");
            file.bad(format_args!(
                "llm does not support the architecture {kind}{classes}; it has {known}"
            ))
        })
}

fn size(file: &mut Settings, key: &str, default: Option<usize>) -> Result<usize> {
    let size = match default {
        Some(default) => file.take(key)?.unwrap_or(default),
        None => file.require(key)?,
    };
    let most = if key == "num_hidden_layers" {
        MOST_LAYERS
    } else {
        MOST_SIZE
    };
    match (1..=most).contains(&size) {
        true => Ok(size),
        false => Err(file.bad(format_args!(
            "its {key} is {size}, and must be from 1 to {most}"
        ))),
    }
}

fn take_windows(file: &mut Settings, family: Family) -> Result<Vec<Option<usize>>> {
    let layers = size(file, "num_hidden_layers", None)?;
    if family == Family::Llama {
        return Ok(vec![None; layers]);
    }
    let default = (!file.keys.contains_key("sliding_window")).then_some(4096);
    let window = file.take("sliding_window")?.or(default);
    if family == Family::Mistral {
        return Ok(vec![window; layers]);
    }
    let (slides, first) = (
        file.take("use_sliding_window")?.unwrap_or(false),
        file.take("max_window_layers")?.unwrap_or(28),
    );
    let window = window.filter(|_| slides);
    let Some(kinds) = file.take::<Vec<String>>("layer_types")? else {
        return Ok((0..layers)
            .map(|layer| window.filter(|_| layer >= first))
            .collect());
    };
    let of_kind = |kind: &String| match kind.as_str() {
        "full_attention" => Some(None),
        "sliding_attention" => window.map(Some),
        _ => None,
    };
    (kinds
        .iter()
        .map(of_kind)
        .collect::<Option<Vec<_>>>()
        .filter(|windows| windows.len() == layers))
    .ok_or_else(|| {
        file.bad(format_args!(
            "llm does not support layer_types = {kinds:?} with these layers and this sliding_window"
        ))
    })
}

fn take_rotary(file: &mut Settings, width: usize) -> Result<Rotary> {
    let base = file.take("rope_theta")?.unwrap_or(10_000.0);
    let rotary = |file: &Settings, base| Rotary::new(width, base).map_err(|error| file.bad(error));
    // If both are there, the second is left over and refused.
    let key = if file.keys.get("rope_scaling").is_some_and(Value::is_object) {
        "rope_scaling"
    } else {
        "rope_parameters"
    };
    let Some(mut rope) = file.take_object(key)? else {
        return rotary(file, base);
    };
    let plain = rotary(file, rope.take("rope_theta")?.unwrap_or(base))?;
    let kind: Option<String> = rope.take("rope_type")?.or(rope.take("type")?);
    let scaled = match kind.as_deref().unwrap_or("default") {
        "default" => plain,
        "linear" => plain.linear_scaling(rope.require("factor")?),
        "llama3" => plain.llama3_scaling(
            rope.require("factor")?,
            [
                rope.require("low_freq_factor")?,
                rope.require("high_freq_factor")?,
            ],
            rope.require("original_max_position_embeddings")?,
        ),
        other => return Err(file.bad(format_args!("llm does not support {key} of type {other}"))),
    };
    rope.finish(is_harmless).map(|()| scaled)
}
