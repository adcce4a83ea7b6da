//! The epoch loop. A checkpoint keeps its place in the data, so that it resumes exactly.

mod flags;
pub(crate) mod loss_log;
mod provenance;
mod saves;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plimsoll_data::{Dataset, Loader, Share, Shares};
use plimsoll_nn::Module;
use plimsoll_tensor::{Error, Result, lock};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::{info, warn};

use super::Run;
use super::fit::Standing;
use super::log::displaced;
use super::tolerate;
pub use flags::recorded_flags;
use flags::{by_name, spelt};
use loss_log::LossLog;
use plimsoll_trainer::{StepReport, Trainer};
pub use provenance::Provenance;
use saves::Earlier;

/// The epoch loop: it gives batches epoch after epoch, and saves and resumes its place with the trainer's state.
pub struct Course<D: Dataset> {
    loader: Loader<D>,
    /// The rest of the epoch, once it has been asked for.
    batches: Option<Shares<D::Sample>>,
    folder: PathBuf,
    earlier: Earlier,
    /// The folder in which this run's curves take the place of that run's.
    displacing: Option<PathBuf>,
    log: LossLog,
    asked_seed: u64,
    record: Record,
    saved_position: Position,
    steps_since_failed_save: Option<u64>,
}

/// What a checkpoint holds beside the trainer's own state.
#[derive(Serialize, Deserialize)]
struct Record {
    position: Position,
    flags: BTreeMap<String, Value>,
    #[serde(default)]
    samples_per_epoch: Option<usize>,
    /// Where the last step began, which tells what was due after it.
    #[serde(default)]
    last_step: Option<Position>,
    /// The sum and the count of each loss since the means were taken.
    #[serde(default)]
    losses: BTreeMap<String, (f64, u64)>,
    #[serde(default)]
    data: Provenance,
    #[serde(default, skip_serializing_if = "Standing::is_unjudged")]
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    epoch: u64,
    samples_in_epoch: usize,
    samples: u64,
}

impl<D: Dataset> Course<D> {
    /// The start of epoch 1, in the order that the run's seed gives. The log goes in `folder`, which
    /// is refused if another run is writing in it.
    ///
    /// `flags` are those that decide what is learnt: a struct, or a tuple of structs, whose fields
    /// serialize under the flags' names. Checkpoints record them, with the run's `--precision`,
    /// `--micro-batch`, `--exact` and `--no-exact`.
    pub fn new(
        loader: Loader<D>,
        run: &Run,
        folder: &Path,
        flags: &impl Serialize,
    ) -> Result<Self> {
        Self::within(Some(folder), loader, run, flags)
    }

    /// With no folder it keeps no log, and must not save.
    pub(crate) fn within(
        folder: Option<&Path>,
        loader: Loader<D>,
        run: &Run,
        flags: &impl Serialize,
    ) -> Result<Self> {
        if let Some(folder) = folder.filter(|_| !run.args.dry_run) {
            lock(&run.claims).folder(folder)?;
        }
        let of_run = serde_json::json!({
            "precision": run.args.precision.map(|precision| precision.to_string()),
            "micro-batch": run.args.micro_batch,
            "exact": run.args.exact,
            "no-exact": run.args.no_exact,
        });
        let flags = serde_json::to_value((of_run, flags))
            .map_err(|cause| Error::Input(format!("cannot record the flags: {cause}")))?;
        let position = Position {
            epoch: 1,
            samples_in_epoch: 0,
            samples: 0,
        };
        Ok(Self {
            record: Record {
                position,
                flags: by_name(flags),
                samples_per_epoch: Some(loader.dataset().len()),
                last_step: None,
                losses: BTreeMap::new(),
                data: Provenance::default(),
                standing: Standing::default(),
            },
            loader: loader.seed(run.args.seed),
            batches: None,
            folder: folder.map(Path::to_owned).unwrap_or_default(),
            earlier: Earlier::Unnamed { own: Vec::new() },
            displacing: None,
            log: LossLog::in_folder(folder),
            asked_seed: run.args.seed,
            saved_position: position,
            steps_since_failed_save: None,
        })
    }

    /// Has checkpoints record what the data is. Give it before [resuming](Self::resume).
    #[must_use]
    pub fn provenance(mut self, data: Provenance) -> Self {
        self.record.data = data;
        self
    }

    /// Goes on from a checkpoint, as [`Trainer::resume`] does. It warns of each flag and each part
    /// of the [data](Provenance) that differs, and refuses data that has another meaning.
    pub fn resume(
        mut self,
        checkpoint: &Path,
        trainer: &mut Trainer,
        model: &impl Module,
    ) -> Result<Self> {
        let Record {
            position,
            flags,
            samples_per_epoch,
            last_step,
            losses,
            data,
            standing,
        } = trainer.resume(checkpoint, model)?;
        self.record.data.check_against(&data, checkpoint)?;
        info!(
            "resumed from {} after step {}",
            checkpoint.display(),
            trainer.steps()
        );
        for (flag, now) in &self.record.flags {
            if let Some(before) = flags.get(flag).filter(|&before| before != now) {
                let [now, before] = [now, before].map(spelt);
                warn!("--{flag} is now {now}; the checkpoint was trained with {before}");
            }
        }
        let samples = self.dataset().len();
        if let Some(before) = samples_per_epoch.filter(|&before| before != samples) {
            warn!("an epoch now has {samples} samples; the checkpoint was trained with {before}");
        }
        // A seed of 0 is the default, and so was not asked for.
        if ![0, trainer.seed()].contains(&self.asked_seed) {
            warn!(
                "--seed is ignored: the run goes on with its own, {}",
                trainer.seed()
            );
        }
        // Where it is not recorded, the start of an epoch is taken to follow the last one's end.
        let last_epoch =
            (position.samples_in_epoch == 0 && position.samples > 0).then(|| Position {
                epoch: position.epoch.saturating_sub(1),
                ..position
            });
        (self.record.last_step, self.record.losses) = (last_step.or(last_epoch), losses);
        self.record.standing = standing;
        self.log.resume(trainer.steps());
        if let Earlier::Unnamed { own } = &mut self.earlier {
            own.push(checkpoint.into());
        }
        let loader = self.loader.seed(trainer.seed());
        Ok(Self { loader, ..self }.starting_at(position))
    }

    /// Moves to the start of `epoch`, unless it is in that epoch already.
    #[must_use]
    pub fn starting_in_epoch(mut self, epoch: u64) -> Self {
        if epoch == self.epoch() {
            return self;
        }
        let position = Position {
            epoch,
            samples_in_epoch: 0,
            ..self.record.position
        };
        self.record.last_step = Some(position);
        self.starting_at(position)
    }

    /// The data set.
    pub fn dataset(&self) -> &D {
        self.loader.dataset()
    }

    /// The epoch of the next batch, counted from 1.
    pub fn epoch(&self) -> u64 {
        self.record.position.epoch
    }

    /// The samples trained on, including those before a checkpoint.
    pub fn samples(&self) -> u64 {
        self.record.position.samples
    }

    /// The epoch that the last step finished, if it finished one.
    pub fn ended_epoch(&self) -> Option<u64> {
        let epoch = self.record.last_step?.epoch;
        (epoch < self.epoch()).then_some(epoch)
    }

    /// Whether the last step took the count of samples to a multiple of `period`, or past one.
    pub fn has_passed(&self, period: u64) -> bool {
        (self.record.last_step).is_some_and(|before| {
            before.samples.checked_div(period) != self.samples().checked_div(period)
        })
    }

    /// The steps from here to the end of `epoch`.
    pub fn steps_through(&self, epoch: u64) -> u64 {
        (epoch.saturating_add(1).saturating_sub(self.epoch()))
            .saturating_mul(self.loader.batches_per_epoch() as u64)
            .saturating_sub(self.batches_done() as u64)
    }

    /// Gives the next batch to `train`, as a [step of the run](Run::step). If that fails, the next
    /// call gives the same batch.
    pub fn step(
        &mut self,
        run: &mut Run,
        train: impl FnOnce(Share<D::Sample>) -> Result<StepReport>,
    ) -> Result<StepReport> {
        let mut batches = match self.batches.take() {
            Some(batches) => batches,
            None => self.loader.shares(self.epoch(), self.batches_done())?,
        };
        let mut samples = 0;
        let report = run.step(|| {
            let batch = batches.next().unwrap_or(Ok(Vec::new().into()))?;
            samples = batch.batch_size();
            let report = train(batch)?;
            if let Some(curves) = self
                .displacing
                .as_ref()
                .filter(|_| self.record.last_step.is_none())
            {
                tolerate(|| {
                    displaced::expect(curves).map_err(|cause| Error::cannot_write(curves, cause))
                });
            }
            Ok(report)
        })?;
        self.batches = Some(batches);
        for (name, loss) in &report.losses {
            let (sum, count) = self.record.losses.entry(name.clone()).or_default();
            (*sum, *count) = (*sum + loss, *count + 1);
        }
        self.steps_since_failed_save = self.steps_since_failed_save.map(|steps| steps + 1);
        self.record.last_step = Some(self.record.position);
        self.record.position.samples += samples as u64;
        self.record.position.samples_in_epoch += samples;
        self.leave_finished_epoch();
        Ok(report)
    }

    /// The mean of a loss since it was last taken, across any resumption. `None` if there was no step.
    pub fn take_mean_loss(&mut self, name: &str) -> Option<f64> {
        let (sum, count) = self.record.losses.remove(name)?;
        Some(sum / count as f64)
    }

    pub(crate) fn take_mean_losses(&mut self) -> Vec<(String, f64)> {
        let losses = std::mem::take(&mut self.record.losses).into_iter();
        Vec::from_iter(losses.map(|(name, (sum, count))| (name, sum / count as f64)))
    }

    pub(crate) fn standing(&mut self) -> &mut Standing {
        &mut self.record.standing
    }

    /// The batch that the next step will take.
    pub(crate) fn next_batch(&self) -> Result<Share<D::Sample>> {
        let mut batches = self.loader.shares(self.epoch(), self.batches_done())?;
        batches.next().unwrap_or(Ok(Vec::new().into()))
    }

    /// Prints a line, and adds it to `loss_log.txt`. If that fails it warns, and tries again with the
    /// next line or save.
    ///
    /// Put `step N` in a line about a step. Resuming then drops those of the steps that it takes again.
    pub fn log(&mut self, line: &str) -> Result<()> {
        info!("{line}");
        self.log.add(line);
        Ok(())
    }

    pub(crate) fn log_silently(&mut self, line: &str) {
        self.log.add(line);
    }

    /// Leaves `loss_log.txt` alone until the next save, for when it is still another run's.
    pub fn hold_log(&mut self) {
        self.log.is_held = true;
    }

    fn starting_at(mut self, position: Position) -> Self {
        (self.record.position, self.batches) = (position, None);
        self.leave_finished_epoch();
        self.saved_position = self.record.position;
        self
    }

    fn batches_done(&self) -> usize {
        let samples = self.record.position.samples_in_epoch;
        samples.div_ceil(self.loader.batch_size())
    }

    fn leave_finished_epoch(&mut self) {
        if self.batches_done() >= self.loader.batches_per_epoch() {
            let position = &mut self.record.position;
            (position.epoch, position.samples_in_epoch) = (position.epoch.saturating_add(1), 0);
            self.batches = None;
        }
    }
}
