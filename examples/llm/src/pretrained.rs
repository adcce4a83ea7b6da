//! A model's folder: its settings, its tokenizer and its weights.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use plimsoll::program::{RunArgs, write_atomically};
use plimsoll::{Device, Error, Result, WeightFile};
use tracing::warn;

use crate::config::Config;
use crate::folder::{Settings, write_json};
use crate::model::Model;
use crate::tokenizer::Tokenizer;

pub const CONFIG: &str = "config.json";
pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";
/// What goes with a model as it is, where it has them.
pub const COMPANIONS: [&str; 5] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
];
const USUAL_LENGTH: usize = 512;

pub struct Pretrained {
    folder: PathBuf,
    pub config: Config,
    pub tokenizer: Tokenizer,
    /// The demonstration's model has none.
    weights: Option<WeightFile>,
}

impl Pretrained {
    pub fn find(folder_or_name: &str) -> Result<Self> {
        let folder = match Path::new(folder_or_name) {
            folder if folder.is_dir() => folder.into(),
            file if file.exists() => {
                return Err(Error::bad_file(
                    file,
                    "is a file; --model takes the folder that has config.json",
                ));
            }
            _ => download(folder_or_name)?,
        };
        if !folder.join(CONFIG).exists() && folder.join(crate::adapter::CONFIG).exists() {
            return Err(Error::bad_file(
                &folder,
                "holds an adapter; give it as --adapter, and its base as --model",
            ));
        }
        let untrained = Self::without_weights(&folder)?;
        let names = [
            WEIGHTS,
            INDEX,
            "pytorch_model.bin",
            "pytorch_model.bin.index.json",
        ];
        let path = names
            .map(|name| folder.join(name))
            .into_iter()
            .find(|path| path.exists());
        let path = path.ok_or_else(|| {
            Error::bad_file(&folder, format_args!("has neither {WEIGHTS} nor {INDEX}"))
        })?;
        Ok(Self {
            weights: Some(WeightFile::open(path)?),
            ..untrained
        })
    }

    pub fn without_weights(folder: &Path) -> Result<Self> {
        Ok(Self {
            config: Config::read(&folder.join(CONFIG))?,
            tokenizer: Tokenizer::read(folder)?,
            folder: folder.into(),
            weights: None,
        })
    }

    pub fn model(&self, device: &Device) -> Result<Model> {
        match &self.weights {
            Some(file) => Model::open(&self.config, file, device),
            None => Model::new(&self.config, true, device),
        }
    }

    /// The most tokens in a sample.
    pub fn length(&self, asked: Option<usize>) -> usize {
        let most = self.config.positions;
        if let Some(length) = asked.filter(|&length| length > most) {
            warn!("--length is {length}, but the model was trained on at most {most} tokens");
        }
        asked.unwrap_or(USUAL_LENGTH.min(most.max(2)))
    }

    /// Keeps a run from writing over any of these files, and from writing in their folder as `out`.
    pub fn guard(&self, run: &RunArgs, out: Option<&Path>) -> Result<RunArgs> {
        if let Some(out) =
            out.filter(|out| fs::canonicalize(out).ok() == fs::canonicalize(&self.folder).ok())
        {
            return Err(Error::bad_file(
                out,
                "is the model's own folder; --out needs another",
            ));
        }
        let files = [CONFIG, WEIGHTS, INDEX]
            .into_iter()
            .chain(COMPANIONS)
            .map(|name| self.folder.join(name));
        Ok(run
            .clone()
            .reading(files.filter(|path| path.exists()))
            .writing_in(out))
    }

    /// The names of the files that make a model of `f32` weights whole.
    pub fn companions(&self) -> impl Iterator<Item = &'static str> {
        COMPANIONS
            .into_iter()
            .filter(|name| self.folder.join(name).exists())
            .chain([CONFIG])
    }

    /// The content of those files.
    pub fn settings(&self) -> impl Iterator<Item = Vec<u8>> {
        self.companions()
            .filter_map(|name| fs::read(self.folder.join(name)).ok())
    }

    pub fn write_companion(&self, name: &str, to: &Path) -> Result<()> {
        let from = self.folder.join(name);
        if name != CONFIG {
            let mut file = File::open(&from).map_err(|cause| Error::bad_file(&from, cause))?;
            return write_atomically(to, |out| io::copy(&mut file, out).map(drop));
        }
        // transformers would otherwise round the weights as it loads them.
        let mut config = Settings::read(&from)?.keys;
        for key in ["dtype", "torch_dtype"] {
            config
                .entry(key)
                .and_modify(|dtype| *dtype = "float32".into());
        }
        write_json(to, &config.into())
    }
}

fn download(name: &str) -> Result<PathBuf> {
    let is_word = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    match name
        .split_once('/')
        .is_some_and(|(owner, model)| is_word(owner) && is_word(model))
    {
        #[cfg(feature = "download")]
        true => crate::download::model(name),
        #[cfg(not(feature = "download"))]
        true => Err(Error::Input(format!(
            "there is no folder {name}, and this llm was built without its download feature"
        ))),
        false => Err(Error::Input(format!(
            "there is no folder {name}, and a model to download has a name like owner/model"
        ))),
    }
}
