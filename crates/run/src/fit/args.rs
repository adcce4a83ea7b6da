use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use plimsoll_tensor::Result;

use crate::{Run, RunArgs};

/// The flags of a program that uses [`Fit`](super::Fit), with those of [`RunArgs`]. Add them to yours with `#[command(flatten)]`.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Saving and stopping", about = None, long_about = None)]
#[non_exhaustive]
pub struct FitArgs {
    /// Where to save the weights after each epoch and at the end, as safetensors
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// A folder for the latest checkpoint, the best one, and the logs
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Go on from the latest checkpoint in --out. Give the other flags again
    #[arg(long, requires = "out")]
    pub resume: bool,
    /// Save the latest checkpoint every N steps, as well as after each epoch
    #[arg(long, value_name = "N", requires = "out")]
    pub save_every: Option<NonZeroU64>,
    /// Stop after N epochs in a row with no better score on the held-out data
    #[arg(long, value_name = "N")]
    pub patience: Option<NonZeroU64>,
    /// The flags of every training program.
    #[command(flatten)]
    pub run: RunArgs,
}

impl FitArgs {
    /// A program's whole `main`: [`main`](crate::main) round [`RunArgs::run`], which is told of these outputs, and of the files that are `inputs`.
    pub fn main(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        body: impl FnOnce(&mut Run) -> Result<()>,
    ) -> ExitCode {
        let mut args = self
            .run
            .clone()
            .reading(inputs)
            .writing_in(&self.out)
            .writing(&self.save)
            .writing(
                self.out
                    .iter()
                    .flat_map(|out| super::FILES.map(|name| out.join(name))),
            );
        args.log_dir = args
            .log_dir
            .or(self.out.as_ref().map(|out| out.join("log")));
        crate::main(|| args.run(body))
    }
}
