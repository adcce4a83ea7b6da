//! The memory that a program needs, found without computing.

use plimsoll_tensor::{Device, MemoryLimit, Result};

use crate::{Run, RunArgs};
use plimsoll_trainer::{DryRun, StepReport, Trainer, build_measured};

impl RunArgs {
    /// A device that computes nothing and has no limit, and a trainer on it with these flags.
    pub fn without_limit(&self) -> Result<(Device, Trainer)> {
        let options = self.device_options().dry_run(true);
        let device = Device::open(&options.memory_limit(MemoryLimit::Bytes(usize::MAX)))?;
        let trainer = Trainer::new(&device, self.trainer_options())?;
        Ok((device, trainer))
    }
}

impl Run {
    /// The most steps that [`play`](Self::play) plays. The first has no earlier one to learn the
    /// order of uses from, so a second is played too.
    pub const PLAYED_STEPS: u64 = 2;

    /// Calls `build` with this run's device and a trainer, to make the model and its optimizers.
    ///
    /// First it is rehearsed, without computing, for the dry run that `needs` makes. A model that
    /// could not even be offloaded is refused then. If the model does not fit in the limit, the error
    /// gains the smallest that would do.
    pub fn build<T>(
        &self,
        build: impl Fn(&Device, Trainer) -> Result<T>,
        needs: impl FnOnce(&T) -> Result<DryRun>,
    ) -> Result<T> {
        build_measured(self.device(), self.args.trainer_options(), build, needs)
    }

    /// What `--dry-run` does: prints what a step needs, then plays the run's last steps to show the
    /// recovery that the limit will take.
    pub fn play(
        &mut self,
        needs: &DryRun,
        mut step: impl FnMut() -> Result<StepReport>,
    ) -> Result<()> {
        self.print(needs);
        needs.check()?;
        let steps = self.args.steps.unwrap_or(u64::MAX).min(Self::PLAYED_STEPS);
        (0..steps).try_for_each(|_| self.step(&mut step).map(drop))
    }
}
