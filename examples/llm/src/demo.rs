//! The demonstration: a small new model of bytes learns to spell words backwards.

use std::fs;
use std::path::PathBuf;

use plimsoll::Result;
use plimsoll::data::Random;
use plimsoll::nn::Sampler;
use plimsoll::program::Run;
use serde_json::{Map, json};
use tempfile::TempDir;

use crate::generate::{Writer, chat_prompt};
use crate::model::Model;
use crate::pretrained::{CONFIG, Pretrained};

pub const OUT: &str = "runs/llm-demo";
pub const FLAGS: [&str; 7] = [
    "--full",
    "--lr=2e-3",
    "--lr-schedule=cosine",
    "--warmup-steps=30",
    "--batch-size=32",
    "--print-freq=100",
    "--save-freq=500",
];
const SAMPLES: usize = 32 * 1500;
/// The data has random letters, and none of these.
const UNSEEN: [&str; 4] = ["ship", "cargo", "anchor", "harbour"];
const TEMPLATE: &str = "{% for message in messages %}{{ message.content }}{{ eos_token if message.role == 'assistant' else '\\n' }}{% endfor %}";

/// A model's folder without weights, and its data.
pub struct Demo(TempDir);

impl Demo {
    pub fn new() -> Result<Self> {
        let config = json!({
            "model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 257, "eos_token_id": 256, "bos_token_id": null,
            "hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 3,
            "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64,
        });
        let mut vocabulary =
            Map::from_iter((0..256).map(|byte| (format!("<0x{byte:02X}>"), byte.into())));
        vocabulary.insert("</s>".into(), 256.into());
        let tokenizer = json!({
            "version": "1.0",
            "added_tokens": [{"id": 256, "content": "</s>", "special": true, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false}],
            "model": {"type": "BPE", "byte_fallback": true, "vocab": vocabulary, "merges": []},
            "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        });
        let settings = json!({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", "chat_template": TEMPLATE});
        let demo = Self(TempDir::new()?);
        for (name, value) in [
            (CONFIG, config),
            ("tokenizer.json", tokenizer),
            ("tokenizer_config.json", settings),
        ] {
            fs::write(demo.0.path().join(name), format!("{value:#}"))?;
        }
        fs::write(demo.data(), conversations())?;
        Ok(demo)
    }

    pub fn pretrained(&self) -> Result<Pretrained> {
        Pretrained::without_weights(self.0.path())
    }

    pub fn data(&self) -> PathBuf {
        self.0.path().join("words.jsonl")
    }
}

fn conversations() -> String {
    let mut random = Random::new(0);
    let words = std::iter::repeat_with(|| {
        String::from_iter(
            (0..3 + random.below(6)).map(|_| char::from(b'a' + random.below(26) as u8)),
        )
    });
    let line = |word: String| {
        let answer = String::from_iter(word.chars().rev());
        format!(
            "{}\n",
            json!({"messages": [{"role": "user", "content": word}, {"role": "assistant", "content": answer}]})
        )
    };
    words
        .filter(|word| !UNSEEN.contains(&word.as_str()))
        .take(SAMPLES)
        .map(line)
        .collect()
}

pub fn show_answers(run: &Run, pretrained: &Pretrained, model: &Model) -> Result<()> {
    run.print(&"words that it has never seen, spelt backwards:");
    for word in UNSEEN {
        let prompt = chat_prompt(&pretrained.tokenizer, None, word)?;
        let mut writer = Writer::new(model, &pretrained.tokenizer, prompt, run.device())?;
        let pieces = std::iter::from_fn(|| writer.next(&Sampler::new(0.0)).transpose());
        let answer: String = pieces.take(2 * word.len()).collect::<Result<_>>()?;
        run.print(&format!("  {word:8} {}", answer.escape_debug()));
    }
    Ok(())
}
