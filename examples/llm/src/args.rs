//! The flags.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, ValueEnum};
use plimsoll::program::{RunArgs, recorded_flags};
use plimsoll::{Error, Result};
use serde::Serialize;

use crate::demo;
use crate::train::CHECKPOINT;

/// Fine-tunes a language model on its real weights, in whatever memory there is.
#[derive(Debug, Parser)]
#[command(name = "llm", version, args_override_self = true)]
pub enum Command {
    /// Fine-tune. Without --model, run a one-minute demonstration on a small new model
    Train(Box<TrainArgs>),
    /// Find the mean loss over a file's counted tokens
    Eval(Box<EvalArgs>),
    /// Answer a prompt
    Generate(Box<GenerateArgs>),
    /// Add an adapter into its model's weights, and write that as a model of its own
    Merge(Box<MergeArgs>),
}

impl Command {
    pub fn from_command_line() -> Result<Self> {
        let mut words: Vec<_> = std::env::args_os().collect();
        let presets = match Self::parse_from(&words) {
            Self::Train(args) if args.resume => flags_to_resume(&args.out()?)?,
            Self::Train(args) if args.recipe.model.is_none() => {
                demo::FLAGS.map(String::from).into()
            }
            command => return Ok(command),
        };
        // They go before the user's own flags, which override them.
        words.splice(2..2, presets.into_iter().map(OsString::from));
        Ok(Self::parse_from(words))
    }
}

fn flags_to_resume(out: &Path) -> Result<Vec<String>> {
    let checkpoint = out.join(CHECKPOINT);
    recorded_flags(&checkpoint).map_err(|error| match checkpoint.exists() {
        true => error,
        false => Error::bad_file(
            out,
            format_args!("has no {CHECKPOINT} to resume; --adapter starts from an adapter alone"),
        ),
    })
}

#[derive(Debug, Args)]
pub struct TrainArgs {
    /// The folder for the adapter, the checkpoint and the log. The demonstration's is runs/llm-demo
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Start from this adapter, in PEFT's format, with a fresh optimizer
    #[arg(long, value_name = "DIR")]
    pub adapter: Option<PathBuf>,
    /// Go on from the checkpoint in --out. The model, data and recipe need not be given again
    #[arg(long)]
    pub resume: bool,
    /// Log the mean loss every N steps
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub print_freq: u64,
    /// Save every N steps, and at the end
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub save_freq: u64,
    #[command(flatten)]
    pub recipe: Recipe,
    #[command(flatten)]
    pub lora: LoraArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

impl TrainArgs {
    pub fn out(&self) -> Result<PathBuf> {
        let demonstration = self.recipe.model.is_none().then(|| demo::OUT.into());
        (self.out.clone().or(demonstration))
            .ok_or_else(|| Error::Input("--out must name a folder for the run".into()))
    }
}

#[derive(Clone, Debug, Args, Serialize)]
#[command(next_help_heading = "Model, data and recipe")]
#[serde(rename_all = "kebab-case")]
pub struct Recipe {
    /// A Hugging Face folder, or the name of a model to download
    #[arg(long, value_name = "DIR|NAME", value_parser = folder_or_name)]
    pub model: Option<String>,
    /// JSON Lines with `text`, `messages`, or `prompt` and `completion`; or plain text
    #[arg(long, value_name = "FILE", value_parser = absolute)]
    pub data: Option<String>,
    /// The same, to score after each epoch and at the end
    #[arg(long, value_name = "FILE", value_parser = absolute)]
    pub val_data: Option<String>,
    /// Train all the weights, and write a whole model
    #[arg(long)]
    pub full: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub batches: BatchArgs,
    /// AdamW's learning rate. By default 2e-4, or 2e-5 with --full
    #[arg(long, value_name = "X")]
    pub lr: Option<f64>,
    /// How the rate falls by the last epoch's end
    #[arg(long, value_enum, default_value_t)]
    pub lr_schedule: Decay,
    /// Raise the rate from zero over so many steps
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub warmup_steps: u64,
    /// The longest that the gradient may be, or 0 for no clipping
    #[arg(long, default_value_t = 1.0, value_name = "X")]
    pub clip_norm: f64,
    /// Passes over the data
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub epochs: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Decay {
    #[default]
    Constant,
    Cosine,
}

#[derive(Clone, Copy, Debug, Args, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct BatchArgs {
    /// Cut each sample at so many tokens. By default 512, or as many as the model reads if that is fewer
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(2..=1 << 24))]
    pub length: Option<usize>,
    /// Samples in a step
    #[arg(long, default_value_t = 8, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 16))]
    pub batch_size: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Args, Serialize)]
#[command(next_help_heading = "LoRA")]
#[serde(rename_all = "kebab-case")]
pub struct LoraArgs {
    /// The rank of each adapter. By default 8
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 16))]
    pub lora_rank: Option<usize>,
    /// An adapter's output is multiplied by this over the rank. By default twice the rank
    #[arg(long, value_name = "X")]
    pub lora_alpha: Option<f64>,
    /// The probability of dropping each of an adapter's inputs. By default 0
    #[arg(long, value_name = "P")]
    pub lora_dropout: Option<f64>,
    /// The layers to adapt, such as q_proj,v_proj. By default every linear layer of the blocks
    #[arg(long, value_name = "NAMES")]
    pub lora_targets: Option<String>,
}

#[derive(Debug, Args)]
pub struct ModelArgs {
    /// A Hugging Face folder, or the name of a model to download
    #[arg(long, value_name = "DIR|NAME")]
    pub model: String,
    /// A LoRA adapter, in PEFT's format
    #[arg(long, value_name = "DIR")]
    pub adapter: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct EvalArgs {
    #[command(flatten)]
    pub source: ModelArgs,
    /// JSON Lines with `text`, `messages`, or `prompt` and `completion`; or plain text
    #[arg(long, value_name = "FILE")]
    pub data: PathBuf,
    #[command(flatten)]
    pub batches: BatchArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Debug, Args)]
pub struct GenerateArgs {
    #[command(flatten)]
    pub source: ModelArgs,
    /// What the user says
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: String,
    /// A system message to come before it
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        conflicts_with = "raw"
    )]
    pub system: Option<String>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long)]
    pub raw: bool,
    /// The most tokens to write
    #[arg(long, default_value_t = 256, value_name = "N")]
    pub tokens: usize,
    /// By default 0, which takes the likeliest token; or 1 with --top-k or --top-p
    #[arg(long, value_name = "X")]
    pub temperature: Option<f64>,
    /// Draw among only so many of the likeliest tokens
    #[arg(long, value_name = "N")]
    pub top_k: Option<usize>,
    /// Draw among only the likeliest tokens whose probabilities add up to this
    #[arg(long, value_name = "P")]
    pub top_p: Option<f64>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Debug, Args)]
#[command(mut_arg("adapter", |adapter| adapter.required(true)))]
pub struct MergeArgs {
    #[command(flatten)]
    pub source: ModelArgs,
    /// The folder for the merged model
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    #[command(flatten)]
    pub run: RunArgs,
}

/// So that a run resumes from any folder.
fn absolute(path: &str) -> Result<String, String> {
    let path = path::absolute(path).map_err(|cause| cause.to_string())?;
    (path.into_os_string().into_string()).map_err(|_| "the path is not Unicode".into())
}

fn folder_or_name(model: &str) -> Result<String, String> {
    if Path::new(model).exists() {
        absolute(model)
    } else {
        Ok(model.into())
    }
}
