use std::num::NonZeroUsize;
use std::path::PathBuf;

use plimsoll_tensor::{DeviceKind, DeviceOptions, MemoryLimit, Precision};

use plimsoll_trainer::TrainerOptions;

/// The flags of every training program. Add them to yours with `#[command(flatten)]`.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Device and memory", about = None, long_about = None)]
#[non_exhaustive]
pub struct RunArgs {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: DeviceKind,
    /// The most memory to reserve: 512MiB, 2GB or 50%. By default PLIMSOLL_MEMORY_LIMIT, or else
    /// what is free
    #[arg(long, value_name = "SIZE")]
    pub memory_limit: Option<MemoryLimit>,
    /// The most samples to run together. By default the whole batch
    #[arg(long, value_name = "N")]
    pub micro_batch: Option<NonZeroUsize>,
    /// Never split a step whose result would change, as with batch norm, not even for --micro-batch
    #[arg(long)]
    pub exact: bool,
    /// Let a shortage of memory split such a step, which is faster than offloading but changes what is learnt
    #[arg(long, overrides_with = "exact")]
    pub(crate) no_exact: bool,
    /// f32, tf32, or bf16 or f16 for half the activations' memory. By default tf32 on cards that have it, and otherwise f32
    #[arg(long)]
    pub precision: Option<Precision>,
    /// Where the CPU offloads tensors that do not fit. By default a temporary folder on a disk
    #[arg(long, value_name = "DIR")]
    pub offload_dir: Option<PathBuf>,
    /// The most that may be offloaded at once. By default all that there is room for
    #[arg(long, value_name = "SIZE", value_parser = in_bytes)]
    pub offload_limit: Option<usize>,
    /// The most host memory to which a GPU offloads. By default half of what is free
    #[arg(long, value_name = "SIZE")]
    pub host_limit: Option<MemoryLimit>,
    /// Threads for CPU kernels. By default one for each core
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// Decides the initial weights, the order of the data and every other random choice
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
    /// Stop after N steps of this run, saving as at any end
    #[arg(long, value_name = "N")]
    pub steps: Option<u64>,
    /// Compute nothing; print the memory needed and the recovery that the limit will take
    #[arg(long)]
    pub dry_run: bool,
    /// Write the allocation trace as id,lower,upper,size
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Write peak memory, and each step's time and losses, as JSON
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    /// Write each training step's losses and memory there, for TensorBoard, as CSV and as a page of curves
    #[arg(long, value_name = "DIR")]
    pub log_dir: Option<PathBuf>,
    #[arg(skip)]
    pub(crate) files: Files,
}

impl RunArgs {
    /// What these flags ask of the device.
    pub fn device_options(&self) -> DeviceOptions {
        plimsoll_tensor::name_flags();
        let options = DeviceOptions::new(self.device)
            .precision(self.precision.unwrap_or_default())
            .dry_run(self.dry_run);
        let options = self
            .memory_limit
            .into_iter()
            .fold(options, DeviceOptions::memory_limit);
        let options = self
            .offload_dir
            .iter()
            .fold(options, DeviceOptions::offload_dir);
        let options = self
            .offload_limit
            .into_iter()
            .fold(options, DeviceOptions::offload_limit);
        let options = self
            .host_limit
            .into_iter()
            .fold(options, DeviceOptions::host_limit);
        self.threads
            .into_iter()
            .fold(options, DeviceOptions::threads)
    }

    /// What these flags ask of the trainer.
    pub fn trainer_options(&self) -> TrainerOptions {
        let options = match self.exact || self.no_exact {
            true => TrainerOptions::default().exact(self.exact),
            false => TrainerOptions::default(),
        };
        let options = options.seed(self.seed);
        self.micro_batch
            .map(usize::from)
            .into_iter()
            .fold(options, TrainerOptions::micro_batch)
    }
}

/// What the program has said that it reads and writes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Files {
    pub(crate) inputs: Vec<PathBuf>,
    pub(crate) outputs: Vec<PathBuf>,
    pub(crate) folders: Vec<PathBuf>,
}

fn in_bytes(text: &str) -> Result<usize, String> {
    match text.parse() {
        Ok(MemoryLimit::Bytes(bytes)) => Ok(bytes),
        _ => Err("expected a size such as 20GiB".into()),
    }
}
