//! The flags. Their defaults are the published recipe, but for the colour jitter.

use std::ffi::OsString;
use std::path::{self, PathBuf};

use clap::builder::{PathBufValueParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, Parser};
use plimsoll::Result;
use plimsoll::data::PixelRange;
use plimsoll::program::RunArgs;
use serde::{Serialize, Serializer};

use crate::demo;
use crate::folder::RunFolder;
use crate::network::SIDE_STEP;

const PUBLISHED_STEPS: u64 = 200_000;
const LARGEST_INPUT: usize = 4096;

/// The stacked hourglass: finds the joints of a person in a picture.
#[derive(Debug, Parser)]
#[command(name = "hourglass", version, args_override_self = true)]
pub enum Command {
    /// Train. Without --annotations, run a short demonstration on generated figures
    Train(Box<TrainArgs>),
    /// Score trained weights on annotated people, joint by joint
    Eval(Box<EvalArgs>),
    /// Find the joints in pictures of one person each, and draw the skeletons
    Predict(Box<PredictArgs>),
}

impl Command {
    pub fn from_command_line() -> Result<Self> {
        let mut words: Vec<_> = std::env::args_os().collect();
        let presets = match Self::parse_from(&words) {
            Self::Train(args) if args.resume => RunFolder::new(&args.out).flags()?,
            Self::Train(args) if args.recipe.annotations.is_none() => demo::small_flags(&args),
            command => return Ok(command),
        };
        // They go before the user's own flags, which override them.
        words.splice(2..2, presets.into_iter().map(OsString::from));
        let mut command = Self::parse_from(words);
        if let Self::Train(args) = &mut command
            && args.recipe.annotations.is_none()
            && args.recipe.total_steps == PUBLISHED_STEPS
        {
            args.run.steps.get_or_insert(demo::STEPS);
        }
        Ok(command)
    }
}

#[derive(Debug, Args)]
pub struct TrainArgs {
    /// The folder for the weights, the checkpoint, the log and the pictures
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Start from these weights, with a fresh optimizer
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    /// Go on from the checkpoint in --out. The data, network and recipe need not be given again
    #[arg(long)]
    pub resume: bool,
    /// Threads that read and crop pictures
    #[arg(long, default_value_t = 2, value_name = "N")]
    pub workers: usize,
    #[command(flatten)]
    pub recipe: Recipe,
    #[command(flatten)]
    pub augmentation: Augmentation,
    #[command(flatten)]
    pub progress: ProgressArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Clone, Debug, Args, Serialize)]
#[command(next_help_heading = "Data, network and recipe")]
#[serde(rename_all = "kebab-case")]
pub struct Recipe {
    /// The people to train on: COCO keypoints JSON, MPII JSON or MPII HDF5
    #[arg(long, value_name = "FILE", value_parser = absolute())]
    #[serde(serialize_with = "as_text")]
    pub annotations: Option<PathBuf>,
    /// The folder of their pictures
    #[arg(long, value_name = "DIR", value_parser = absolute())]
    #[serde(serialize_with = "as_text")]
    pub images: Option<PathBuf>,
    /// People to score during training and at its end
    #[arg(long, value_name = "FILE", value_parser = absolute())]
    #[serde(serialize_with = "as_text")]
    pub val_annotations: Option<PathBuf>,
    /// The folder of their pictures. By default --images
    #[arg(long, value_name = "DIR", value_parser = absolute())]
    #[serde(serialize_with = "as_text")]
    pub val_images: Option<PathBuf>,
    /// The values of black and white in pictures of more than 8 bits, such as 0..4095
    #[arg(long, value_name = "BLACK..WHITE", allow_hyphen_values = true)]
    pub pixel_range: Option<PixelRange>,
    /// Hourglasses in a row. By default those of --weights, or 8
    #[arg(long, value_name = "N", value_parser = within(1, 64))]
    pub stacks: Option<usize>,
    /// Their width. By default that of --weights, or 256
    #[arg(long, value_name = "N", value_parser = within(2, 4096))]
    pub channels: Option<usize>,
    /// The side of the input, a multiple of 64. By default that of --weights, or 256
    #[arg(long, value_name = "N", value_parser = input_size)]
    pub input_size: Option<usize>,
    /// People in a step
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = within(1, 65_536))]
    pub batch_size: usize,
    /// Adam's learning rate
    #[arg(long, default_value_t = 0.001, value_name = "X", value_parser = up_to(1e6))]
    pub lr: f64,
    /// After this many steps the rate is a fifth of --lr
    #[arg(long, default_value_t = 100_000, value_name = "N")]
    pub lr_drop_step: u64,
    /// The length of the whole training, over all resumed runs
    #[arg(long, default_value_t = PUBLISHED_STEPS, value_name = "N")]
    pub total_steps: u64,
}

#[derive(Clone, Copy, Debug, Args, Serialize)]
#[command(next_help_heading = "Augmentation (0 turns each off)")]
#[serde(rename_all = "kebab-case")]
pub struct Augmentation {
    /// The most degrees to turn, either way
    #[arg(long, default_value_t = 30.0, value_name = "X", value_parser = up_to(180.0))]
    pub rotation: f64,
    /// The crop's side is scaled by 1 ± this
    #[arg(long, default_value_t = 0.25, value_name = "X", value_parser = up_to(0.9))]
    pub scale_jitter: f64,
    /// The chance of mirroring, with left and right swapped
    #[arg(long, default_value_t = 0.5, value_name = "X", value_parser = up_to(1.0))]
    pub flip_chance: f64,
    /// Brightness, contrast and saturation are each scaled by 1 ± this
    #[arg(long, alias = "color-jitter", default_value_t = 0.2, value_name = "X", value_parser = up_to(1.0))]
    pub colour_jitter: f64,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Saving and reports (0 turns a frequency off)")]
pub struct ProgressArgs {
    /// Steps between lines with the mean loss
    #[arg(long, default_value_t = 50, value_name = "N")]
    pub print_freq: u64,
    /// Steps between saves, each with sample pictures
    #[arg(long, default_value_t = 500, value_name = "N")]
    pub save_freq: u64,
    /// Steps between scores on --val-annotations
    #[arg(long, default_value_t = 5000, value_name = "N")]
    pub eval_freq: u64,
    /// Write no sample pictures
    #[arg(long)]
    pub no_html: bool,
}

/// How `eval` and `predict` run the network.
#[derive(Debug, Args)]
pub struct ModelArgs {
    /// A safetensors file, or a PyTorch one such as the reference's checkpoint.pt
    #[arg(long, value_name = "FILE")]
    pub weights: PathBuf,
    /// The side of the input, a multiple of 64. By default that of the weights, or 256
    #[arg(long, value_name = "N", value_parser = input_size)]
    pub input_size: Option<usize>,
    /// The values of black and white in pictures of more than 8 bits, such as 0..4095
    #[arg(long, value_name = "BLACK..WHITE", allow_hyphen_values = true)]
    pub pixel_range: Option<PixelRange>,
    /// Pictures to run together
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = within(1, 65_536))]
    pub batch_size: usize,
    /// Do not average with the mirrored picture's heatmaps
    #[arg(long)]
    pub no_flip_test: bool,
}

#[derive(Debug, Args)]
pub struct EvalArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The people to score: COCO keypoints JSON, MPII JSON or MPII HDF5
    #[arg(long, value_name = "FILE")]
    pub annotations: PathBuf,
    /// The folder of their pictures
    #[arg(long, value_name = "DIR")]
    pub images: PathBuf,
    /// A joint is right within this share of the head (by default 0.5) or of the torso (0.2)
    #[arg(long, value_name = "X", value_parser = up_to(1e6))]
    pub threshold: Option<f64>,
    /// Write everyone's keypoints here, and draw the first 50 people
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Debug, Args)]
pub struct PredictArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The folder for keypoints.json and the drawn skeletons
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Write the last stack's unflipped output, as the tensor `heatmaps` of a safetensors file
    #[arg(long, value_name = "FILE")]
    pub heatmaps: Option<PathBuf>,
    /// Draw only joints whose peak is at least this high
    #[arg(long, default_value_t = 0.05, value_name = "X", value_parser = up_to(1e6))]
    pub min_score: f64,
    /// Pictures, or folders of them
    #[arg(value_name = "IMAGE", required = true)]
    pub images: Vec<PathBuf>,
    #[command(flatten)]
    pub run: RunArgs,
}

/// A checkpoint records these paths, and may be resumed from another folder.
fn absolute() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(path::absolute)
}

fn as_text<S: Serializer>(path: &Option<PathBuf>, out: S) -> Result<S::Ok, S::Error> {
    path.as_ref()
        .map(|path| path.to_string_lossy())
        .serialize(out)
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

fn up_to(most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text
            .parse()
            .ok()
            .filter(|number| (0.0..=most).contains(number));
        number.ok_or_else(|| format!("expected a number from 0 to {most}"))
    }
}

pub fn input_size(text: &str) -> Result<usize, String> {
    let is_valid =
        |side: &usize| side.is_multiple_of(SIDE_STEP) && (1..=LARGEST_INPUT).contains(side);
    let side = text.parse().ok().filter(is_valid);
    side.ok_or_else(|| format!("expected a multiple of {SIDE_STEP}, up to {LARGEST_INPUT}"))
}
