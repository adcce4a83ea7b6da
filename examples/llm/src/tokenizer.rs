//! Text to tokens and back.

use std::collections::BTreeMap;
use std::path::Path;

use plimsoll::{Error, Result};
use serde_json::Value;
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions, Override};

use crate::chat::Template;
use crate::folder::{Settings, read_text};
use crate::pretrained::CONFIG;

#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    template: Option<Template>,
    /// What follows a text.
    pub end: u32,
    /// The tokens that end an answer.
    pub stops: Vec<u32>,
}

impl Tokenizer {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let inner = tokenizers::from_str(&read_text(&path)?)
            .map_err(|cause| Error::bad_file(&path, cause))?;
        let config = Settings::read_if_present(&folder.join("tokenizer_config.json"))?;
        let older = Settings::read_if_present(&folder.join("special_tokens_map.json"))?;
        let named = older
            .keys
            .iter()
            .chain(&config.keys)
            .filter(|(key, _)| key.ends_with("_token"));
        let special = BTreeMap::from_iter(named.filter_map(|(key, token)| {
            Some((
                key.clone(),
                token.get("content").unwrap_or(token).as_str()?.to_owned(),
            ))
        }));

        let mut stops = Vec::from_iter(
            special
                .get("eos_token")
                .and_then(|token| inner.token_to_id(token)),
        );
        for name in [CONFIG, "generation_config.json"] {
            let ids: Value = Settings::read_if_present(&folder.join(name))?
                .take("eos_token_id")?
                .unwrap_or_default();
            let ids = ids
                .as_array()
                .map_or(std::slice::from_ref(&ids), Vec::as_slice);
            stops.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
        }
        let end = *stops.first().ok_or_else(|| {
            config.bad("it names no eos_token, and config.json has no eos_token_id")
        })?;
        Ok(Self {
            inner,
            template: Template::read(folder, &config, special)?,
            end,
            stops,
        })
    }

    /// With whatever the tokenizer puts round a text, such as a first token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, true)
    }

    pub fn encode_with(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let mut options = EncodeOptions::default();
        options.add_special_tokens = add_special_tokens;
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        let encodings = self.inner.encode(text, &options).wait();
        let encodings =
            encodings.map_err(|cause| Error::Input(format!("cannot tokenize: {cause}")))?;
        Ok(encodings
            .iter()
            .flat_map(|encoding| encoding.ids())
            .copied()
            .collect())
    }

    /// Gives the text of the tokens that follow `prompt`, as each character is completed.
    pub fn decoder(&self, prompt: &[u32]) -> DecodeStream {
        self.inner
            .decode_stream(prompt.into(), DecodeOptions::default())
    }

    pub fn template(&self) -> Result<&Template> {
        (self.template.as_ref())
            .ok_or_else(|| Error::Input("the model has no chat template".into()))
    }
}
