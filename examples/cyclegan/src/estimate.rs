//! The memory that training needs, found without computing.

use plimsoll::program::{Run, RunArgs};
use plimsoll::{Device, DryRun, Error, MemoryLimit, Result, Trainer, TrainerOptions};

use crate::args::TrainArgs;
use crate::model::{Learner, Pairs};

/// The first step has no earlier one to learn the order of uses from, so a second is played too.
const PLAYED_STEPS: u64 = 2;

/// `--dry-run`: prints what a step needs, then plays the run's last steps to show the recovery.
pub fn dry_run(
    args: &TrainArgs,
    run: &mut Run,
    learner: &mut Learner<'_>,
    batch: &Pairs,
) -> Result<()> {
    let steps = args.run.steps.unwrap_or(u64::MAX);
    let earlier = usize::try_from(steps.saturating_sub(PLAYED_STEPS))
        .unwrap_or(usize::MAX)
        .saturating_mul(batch.len());
    let needs = learner.dry_run(batch, earlier)?;
    run.print(&needs);
    needs.check()?;
    (0..steps.min(PLAYED_STEPS)).try_for_each(|_| run.step(|| learner.step(batch)).map(drop))
}

/// What a step with full pools needs, on a device of its own that has no limit.
pub fn without_limit(
    args: &TrainArgs,
    run: &RunArgs,
    batch: &Pairs,
    micro_batch: usize,
) -> Result<DryRun> {
    let device = Device::open(
        &run.device_options()
            .dry_run(true)
            .memory_limit(MemoryLimit::Bytes(usize::MAX)),
    )?;
    let trainer = Trainer::new(&device, TrainerOptions::default().micro_batch(micro_batch))?;
    Learner::new(&args.common.networks, &args.recipe, &device, trainer)?.dry_run(batch, usize::MAX)
}

/// Under a limit that does not hold even one layer's weights there is no trainer to ask.
pub fn add_smallest_limit(error: Error, needs: impl FnOnce() -> Result<DryRun>) -> Error {
    match error.out_of_memory().map(|_| needs()) {
        Some(Ok(needs)) => needs.explain(error),
        _ => error,
    }
}
