//! The flags of the two commands.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use plimsoll::DeviceKind;
use plimsoll::data::PixelRange;
use plimsoll::program::RunArgs;
use serde::Serialize;
use tracing::info;

use super::unused::UnusedArgs;
use super::values::*;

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
    /// Stretch the results, so that a square becomes this many times as high as it is wide
    #[arg(long, default_value_t = 1.0, value_parser = aspect_ratio, value_name = "X", help_heading = "Test")]
    pub aspect_ratio: f64,
    /// Turn dropout off, and let batch norm go by its running statistics
    #[arg(long, help_heading = "Test")]
    pub eval: bool,
    /// With --model test, load <EPOCH>_net_G<SUFFIX>
    #[arg(long, default_value = "", value_name = "SUFFIX", help_heading = "Test")]
    pub model_suffix: String,
    /// The flags that the user gave, by their fields' names.
    #[arg(skip)]
    pub given: Vec<String>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Debug, Args)]
pub struct CommonArgs {
    /// The folder that holds trainA, trainB, testA and testB; for aligned data, train and test; with
    /// --model test, the pictures
    #[arg(long, value_name = "DIR")]
    pub dataroot: Option<PathBuf>,
    /// The experiment's folder in --checkpoints-dir
    #[arg(long, default_value = "experiment_name")]
    pub name: String,
    /// Adds _<SUFFIX> to the name, with flags filled in: {model}_{netG}_size{load_size}
    #[arg(long, default_value = "")]
    pub(super) suffix: String,
    /// Where experiments are kept
    #[arg(long, default_value = "./checkpoints", value_name = "DIR")]
    pub checkpoints_dir: PathBuf,
    /// Which saved epoch to load
    #[arg(long, default_value = "latest")]
    pub epoch: String,
    /// Load iter_<N>, from --save-by-iter, instead
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub load_iter: u64,
    /// pix2pix defaults to --netG unet_256 --norm batch --dropout --gan-mode vanilla. test runs one
    /// generator over one folder
    #[arg(long, value_enum, default_value = "cycle_gan")]
    pub model: ModelKind,
    /// Read <PHASE>A and <PHASE>B, or <PHASE> for aligned data. By default the command's name
    #[arg(long)]
    pub phase: Option<String>,
    /// Another way to write --device: -1 is the CPU, N is cuda:N
    #[arg(long, allow_negative_numbers = true, value_delimiter = ',', action = clap::ArgAction::Set, value_name = "N")]
    gpu_ids: Vec<i32>,
    /// Print each network's layers
    #[arg(long)]
    pub verbose: bool,
    /// Threads that load pictures
    #[arg(long, default_value_t = 4, value_parser = within(0, 256), value_name = "N")]
    pub num_threads: usize,
    #[command(flatten)]
    pub data: DataArgs,
    #[command(flatten)]
    pub networks: NetworkArgs,
    #[command(flatten)]
    unused: UnusedArgs,
}

impl CommonArgs {
    /// The shared flags, with `--gpu-ids` folded in.
    pub fn run_args(&self, run: &RunArgs) -> RunArgs {
        self.unused.note();
        if self.gpu_ids.len() > 1 {
            info!("a process runs on one device, so only the first of --gpu-ids counts");
        }
        let mut run = run.clone();
        if let (DeviceKind::Auto, Some(&id)) = (run.device, self.gpu_ids.first()) {
            run.device = usize::try_from(id).map_or(DeviceKind::Cpu, DeviceKind::Cuda);
        }
        run
    }

    /// What the names of the files to load start with.
    pub fn saved_as(&self) -> String {
        match self.load_iter {
            0 => self.epoch.clone(),
            samples => format!("iter_{samples}"),
        }
    }

    pub fn dataset_mode(&self) -> DatasetMode {
        self.data.dataset_mode.unwrap_or(match self.model {
            ModelKind::CycleGan => DatasetMode::Unaligned,
            ModelKind::Pix2Pix => DatasetMode::Aligned,
            ModelKind::OneGenerator => DatasetMode::Single,
        })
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
    /// The values of black and white in pictures of more than 8 bits, such as 0..4095
    #[arg(long, value_name = "BLACK..WHITE", allow_hyphen_values = true)]
    pub pixel_range: Option<PixelRange>,
    /// Do not mirror pictures at random
    #[arg(long)]
    pub no_flip: bool,
    /// Take pictures in order, not at random
    #[arg(long)]
    pub serial_batches: bool,
    /// Use only the first N pictures of each folder
    #[arg(long, value_name = "N")]
    pub max_dataset_size: Option<NonZeroUsize>,
    /// BtoA swaps the two sides
    #[arg(long, value_enum, default_value = "AtoB")]
    pub direction: Direction,
    /// Two folders, one with A and B side by side in each picture, or one side only. By default it
    /// follows from --model
    #[arg(long, value_enum)]
    dataset_mode: Option<DatasetMode>,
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
    /// The generators: resnet_9blocks, resnet_6blocks, unet_256, unet_128, or other such numbers
    #[arg(long = "netG", default_value = "resnet_9blocks", value_parser = GeneratorKind::parse, value_name = "KIND")]
    #[serde(rename = "netG")]
    pub generator: GeneratorKind,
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
    /// Use dropout in the generators. A U-Net's weights do not show it, so `test` needs it too
    #[arg(long, overrides_with = "no_dropout")]
    pub dropout: bool,
    /// No dropout, which is the default for cycle_gan
    #[arg(long)]
    #[serde(skip)]
    pub no_dropout: bool,
    /// How the weights start
    #[arg(long, value_enum, default_value = "normal")]
    #[serde(skip)]
    pub init_type: Init,
    /// The scale of normal, xavier and orthogonal weights
    #[arg(long, default_value_t = 0.02, value_parser = non_negative, value_name = "X")]
    #[serde(skip)]
    pub init_gain: f64,
}

#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "Training")]
pub struct Recipe {
    /// Epochs at the full learning rate
    #[arg(long, alias = "niter", default_value_t = 100, value_name = "N")]
    pub n_epochs: u32,
    /// Epochs after those, in which it falls to zero
    #[arg(long, alias = "niter-decay", default_value_t = 100, value_name = "N")]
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
    /// Squared error, cross-entropy, or the mean score
    #[arg(long, value_enum, default_value = "lsgan")]
    pub gan_mode: GanMode,
    /// With --gan-mode wgangp, the weight of the gradient penalty. 10 is usual
    #[arg(long, default_value_t = 0.0, value_parser = non_negative, value_name = "X")]
    pub lambda_gp: f64,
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
    /// In pix2pix, the weight of the distance from the true picture
    #[arg(long = "lambda-L1", default_value_t = 100.0, value_parser = non_negative, value_name = "X")]
    #[serde(rename = "lambda_L1")]
    pub lambda_l1: f64,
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
    /// Keep each of those too, as iter_<samples>
    #[arg(long)]
    pub save_by_iter: bool,
    /// Epochs between numbered saves
    #[arg(long, default_value_t = 5, value_name = "N")]
    pub save_epoch_freq: u64,
    /// Write no sample pictures
    #[arg(long)]
    pub no_html: bool,
}
