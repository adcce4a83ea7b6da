//! The flags, which are those of the authors' PyTorch program.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, ValueEnum};
use plimsoll::program::RunArgs;
use plimsoll::{DeviceKind, Result};
use serde::Serialize;

use crate::demo;

/// CycleGAN: learns to turn pictures of one kind into another, from two folders of unpaired examples.
///
/// Flags may be written with - or _.
#[derive(Debug, Parser)]
#[command(name = "cyclegan", version, args_override_self = true)]
pub enum Command {
    /// Train. Without --dataroot, run a small demonstration on generated pictures
    Train(Box<TrainArgs>),
    /// Translate pictures with trained weights
    Test(Box<TestArgs>),
}

impl Command {
    pub fn from_command_line() -> Self {
        let mut words: Vec<_> = std::env::args_os().map(with_hyphens).collect();
        let presets = match Self::parse_from(&words) {
            Self::Train(args) if args.common.dataroot.is_none() => {
                [demo::FLAGS, demo::TRAIN_FLAGS].concat()
            }
            Self::Test(args) if args.common.dataroot.is_none() => demo::FLAGS.to_vec(),
            command => return command,
        };
        // They go before the user's own flags, which override them.
        words.splice(2..2, presets.into_iter().map(OsString::from));
        Self::parse_from(words)
    }
}

fn with_hyphens(word: OsString) -> OsString {
    let Some(flag) = word.to_str().filter(|word| word.starts_with("--")) else {
        return word;
    };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    (name.replace('_', "-") + value).into()
}

#[derive(Debug, Args)]
pub struct TrainArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub recipe: Recipe,
    #[command(flatten)]
    pub progress: ProgressArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Debug, Args)]
pub struct TestArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    /// Where the translations go, under <NAME>/<PHASE>_<EPOCH>
    #[arg(long, default_value = "./results", help_heading = "Test")]
    pub results_dir: PathBuf,
    /// The most pictures to translate
    #[arg(long, default_value_t = 50, help_heading = "Test")]
    pub num_test: usize,
    /// Turn dropout off
    #[arg(long, help_heading = "Test")]
    pub eval: bool,
    /// With --model test, load <EPOCH>_net_G<SUFFIX>
    #[arg(long, default_value = "", value_name = "SUFFIX", help_heading = "Test")]
    pub model_suffix: String,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Debug, Args)]
pub struct CommonArgs {
    /// The folder that holds trainA, trainB, testA and testB; with --model test, the pictures
    #[arg(long, value_name = "DIR")]
    pub dataroot: Option<PathBuf>,
    /// The experiment's folder in --checkpoints-dir
    #[arg(long, default_value = "experiment_name")]
    pub name: String,
    /// Where experiments are kept
    #[arg(long, default_value = "./checkpoints", value_name = "DIR")]
    pub checkpoints_dir: PathBuf,
    /// Which saved epoch to load
    #[arg(long, default_value = "latest")]
    pub epoch: String,
    /// Both directions, or in `test` one generator over one folder
    #[arg(long, value_enum, default_value = "cycle_gan")]
    pub model: ModelKind,
    /// Read <PHASE>A and <PHASE>B. By default the command's name
    #[arg(long)]
    pub phase: Option<String>,
    /// Another way to write --device: -1 is the CPU, N is cuda:N
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    gpu_ids: Option<i32>,
    /// Threads that load pictures
    #[arg(long, default_value_t = 4, value_parser = within(0, 256), value_name = "N")]
    pub num_threads: usize,
    #[command(flatten)]
    pub data: DataArgs,
    #[command(flatten)]
    pub networks: NetworkArgs,
    #[command(flatten)]
    visdom: VisdomArgs,
}

impl CommonArgs {
    /// The shared flags, with `--gpu-ids` folded in.
    pub fn run_args(&self, run: &RunArgs) -> RunArgs {
        if self.visdom != VisdomArgs::default() {
            tracing::info!(
                "there is no Visdom display, so its flags do nothing; see the HTML page instead"
            );
        }
        let mut run = run.clone();
        if let (DeviceKind::Auto, Some(id)) = (run.device, self.gpu_ids) {
            run.device = usize::try_from(id).map_or(DeviceKind::Cpu, DeviceKind::Cuda);
        }
        run
    }
}

#[derive(Clone, Debug, Args, Serialize)]
#[command(next_help_heading = "Pictures")]
pub struct DataArgs {
    /// Samples in each step. Recovery never changes it. `test` takes one at a time
    #[arg(long, default_value_t = 1, value_parser = within(1, 65_536), value_name = "N")]
    pub batch_size: usize,
    /// How each picture is brought to size
    #[arg(long, value_enum, default_value = "resize_and_crop")]
    pub preprocess: Resizing,
    /// Scale to this size first. By default 286, and in `test` the crop size
    #[arg(long, value_parser = within(1, 16_384), value_name = "PIXELS")]
    pub load_size: Option<usize>,
    /// Then crop to this size
    #[arg(long, default_value_t = 256, value_parser = within(1, 16_384), value_name = "PIXELS")]
    pub crop_size: usize,
    /// Do not mirror pictures at random
    #[arg(long)]
    pub no_flip: bool,
    /// Take pictures in order, not at random
    #[arg(long)]
    pub serial_batches: bool,
    /// Use only the first N pictures of each folder
    #[arg(long, value_name = "N")]
    pub max_dataset_size: Option<NonZeroUsize>,
    /// BtoA swaps the two folders
    #[arg(long, value_enum, default_value = "AtoB")]
    pub direction: Direction,
    /// Follows from --model
    #[arg(long, value_parser = ["unaligned", "single"])]
    #[serde(skip)]
    dataset_mode: Option<String>,
}

#[derive(Clone, Debug, Args, Serialize)]
#[command(next_help_heading = "Networks (`test` reads these off the weights)")]
pub struct NetworkArgs {
    /// Channels of side A: 3 or 1
    #[arg(long, default_value_t = 3, value_parser = channels, value_name = "N")]
    pub input_nc: usize,
    /// Channels of side B: 3 or 1
    #[arg(long, default_value_t = 3, value_parser = channels, value_name = "N")]
    pub output_nc: usize,
    /// Filters in the generators' first layer
    #[arg(long, default_value_t = 64, value_parser = within(1, 4096), value_name = "N")]
    pub ngf: usize,
    /// Filters in the discriminators' first layer
    #[arg(long, default_value_t = 64, value_parser = within(1, 4096), value_name = "N")]
    pub ndf: usize,
    /// The generators: resnet_9blocks, resnet_6blocks, or another number of blocks
    #[arg(long = "netG", default_value = "resnet_9blocks", value_parser = resnet_blocks, value_name = "KIND")]
    #[serde(rename = "netG")]
    pub blocks: usize,
    /// The discriminators
    #[arg(
        long = "netD",
        value_enum,
        default_value = "basic",
        value_name = "KIND"
    )]
    #[serde(rename = "netD")]
    pub critic: CriticKind,
    /// With --netD n_layers, how often it halves the picture
    #[arg(long = "n-layers-D", default_value_t = 3, value_parser = within(1, 12), value_name = "N")]
    #[serde(rename = "n_layers_D")]
    pub critic_layers: usize,
    /// The normalisation in all networks
    #[arg(long, value_enum, default_value = "instance")]
    pub norm: Norm,
    /// Use dropout in the generators' blocks
    #[arg(long, overrides_with = "no_dropout")]
    pub dropout: bool,
    /// No dropout, which is the default
    #[arg(long)]
    #[serde(skip)]
    no_dropout: bool,
    /// How the weights start
    #[arg(long, value_enum, default_value = "normal")]
    #[serde(skip)]
    pub init_type: Init,
    /// The scale of normal and xavier weights
    #[arg(long, default_value_t = 0.02, value_parser = non_negative, value_name = "X")]
    #[serde(skip)]
    pub init_gain: f64,
}

#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "Training")]
pub struct Recipe {
    /// Epochs at the full learning rate
    #[arg(long, default_value_t = 100, value_name = "N")]
    pub n_epochs: u32,
    /// Epochs after those, in which it falls to zero
    #[arg(long, default_value_t = 100, value_name = "N")]
    pub n_epochs_decay: u32,
    /// Adam's learning rate
    #[arg(long, default_value_t = 0.0002, value_parser = non_negative, value_name = "X")]
    pub lr: f64,
    /// Adam's first beta
    #[arg(long, default_value_t = 0.5, value_parser = non_negative, value_name = "X")]
    pub beta1: f64,
    /// How the rate falls
    #[arg(long, value_enum, default_value = "linear")]
    pub lr_policy: RatePolicy,
    /// With --lr-policy step, the epochs between falls to a tenth
    #[arg(long, default_value_t = 50, value_name = "N")]
    pub lr_decay_iters: u64,
    /// Squared error or cross-entropy
    #[arg(long, value_enum, default_value = "lsgan")]
    pub gan_mode: GanMode,
    /// Earlier fakes kept for each discriminator
    #[arg(long, default_value_t = 50, value_parser = within(0, 10_000), value_name = "N")]
    pub pool_size: usize,
    /// The weight of the cycle from A to B to A
    #[arg(long = "lambda-A", default_value_t = 10.0, value_parser = non_negative, value_name = "X")]
    #[serde(rename = "lambda_A")]
    pub lambda_a: f64,
    /// The weight of the cycle from B to A to B
    #[arg(long = "lambda-B", default_value_t = 10.0, value_parser = non_negative, value_name = "X")]
    #[serde(rename = "lambda_B")]
    pub lambda_b: f64,
    /// The weight of the identity losses, relative to the cycles
    #[arg(long, default_value_t = 0.5, value_parser = non_negative, value_name = "X")]
    pub lambda_identity: f64,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Saving and reports (0 turns a frequency off)")]
pub struct ProgressArgs {
    /// Go on from the saved --epoch
    #[arg(long)]
    pub continue_train: bool,
    /// The epoch to start at. By default 1, or where the checkpoint stopped
    #[arg(long, value_name = "N")]
    pub epoch_count: Option<u32>,
    /// Samples between lines of losses
    #[arg(long, default_value_t = 100, value_name = "N")]
    pub print_freq: u64,
    /// Samples between sample pictures
    #[arg(long, default_value_t = 400, value_name = "N")]
    pub display_freq: u64,
    /// Samples between saves of `latest`
    #[arg(long, default_value_t = 5000, value_name = "N")]
    pub save_latest_freq: u64,
    /// Epochs between numbered saves
    #[arg(long, default_value_t = 5, value_name = "N")]
    pub save_epoch_freq: u64,
    /// Write no sample pictures
    #[arg(long)]
    pub no_html: bool,
}

/// Accepted so that existing scripts run.
#[derive(Debug, Default, PartialEq, Args)]
struct VisdomArgs {
    #[arg(long, hide = true, allow_negative_numbers = true)]
    display_id: Option<i64>,
    #[arg(long, hide = true, allow_negative_numbers = true)]
    display_ncols: Option<i64>,
    #[arg(long, hide = true)]
    display_winsize: Option<u64>,
    #[arg(long, hide = true)]
    display_server: Option<String>,
    #[arg(long, hide = true)]
    display_env: Option<String>,
    #[arg(long, hide = true)]
    display_port: Option<u16>,
    #[arg(long, hide = true)]
    update_html_freq: Option<u64>,
}

/// Declares the values of a flag, spelt as the reference spells them.
macro_rules! choices {
    ($($name:ident { $($variant:ident = $spelling:literal),+ })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
        pub enum $name {
            $(#[value(name = $spelling)] #[serde(rename = $spelling)] $variant),+
        }
    )*};
}

choices! {
    ModelKind { CycleGan = "cycle_gan", OneGenerator = "test" }
    Direction { AtoB = "AtoB", BtoA = "BtoA" }
    Resizing {
        ResizeAndCrop = "resize_and_crop", Crop = "crop", ScaleWidth = "scale_width",
        ScaleWidthAndCrop = "scale_width_and_crop", None = "none"
    }
    CriticKind { Basic = "basic", Layers = "n_layers", Pixel = "pixel" }
    Norm { Instance = "instance", None = "none" }
    Init { Normal = "normal", Xavier = "xavier", Kaiming = "kaiming" }
    RatePolicy { Linear = "linear", Step = "step", Cosine = "cosine" }
    GanMode { LeastSquares = "lsgan", Vanilla = "vanilla" }
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

fn non_negative(text: &str) -> Result<f64, &'static str> {
    let number = text
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("expected a number of 0 or more")
}

fn channels(text: &str) -> Result<usize, &'static str> {
    text.parse()
        .ok()
        .filter(|count| matches!(count, 1 | 3))
        .ok_or("expected 3 for colour or 1 for grey")
}

fn resnet_blocks(text: &str) -> Result<usize, &'static str> {
    let blocks = text
        .strip_prefix("resnet_")
        .and_then(|rest| rest.strip_suffix("blocks")?.parse().ok());
    blocks
        .filter(|&blocks| blocks <= 100)
        .ok_or("expected resnet_9blocks, or another number of blocks up to 100")
}
