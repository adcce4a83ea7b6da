//! A training run's way through its data, which a checkpoint keeps so that it resumes exactly.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use plimsoll_data::{Dataset, Loader, Share, Shares};
use plimsoll_nn::{Module, WeightFile};
use plimsoll_tensor::{Error, Rank, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::{info, warn};

use super::Run;
use crate::checkpoint::{EXTRA_KEY, from_json};
use crate::{StepReport, Trainer};

/// Deals out batches epoch after epoch, and saves and resumes its place with the trainer's state.
pub struct Course<D: Dataset> {
    loader: Loader<D>,
    /// The rest of the epoch, once it has been asked for.
    batches: Option<Shares<D::Sample>>,
    log: PathBuf,
    /// Lines that wait for the next save.
    held_lines: Option<Vec<String>>,
    asked_seed: u64,
    record: Record,
    saved_position: Position,
}

/// What a checkpoint holds beside the trainer's own state.
#[derive(Serialize, Deserialize)]
struct Record {
    position: Position,
    flags: BTreeMap<String, Value>,
    #[serde(default)]
    samples_per_epoch: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    epoch: u64,
    samples_in_epoch: usize,
    samples: u64,
}

impl<D: Dataset> Course<D> {
    /// The start of epoch 1, in the order that the run's seed gives. The log goes in `folder`.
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
            },
            loader: loader.seed(run.args.seed),
            batches: None,
            log: folder.join("loss_log.txt"),
            held_lines: None,
            asked_seed: run.args.seed,
            saved_position: position,
        })
    }

    /// Goes on from a checkpoint, as [`Trainer::resume`] does, and warns of each flag that differs.
    pub fn resume(
        self,
        checkpoint: &Path,
        trainer: &mut Trainer,
        model: &impl Module,
    ) -> Result<Self> {
        let Record {
            position,
            flags,
            samples_per_epoch,
        } = trainer.resume(checkpoint, model)?;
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
        let loader = self.loader.seed(trainer.seed());
        Ok(Self { loader, ..self }.starting_at(position))
    }

    /// Moves to the start of `epoch`, unless it is in that epoch already.
    #[must_use]
    pub fn starting_in_epoch(self, epoch: u64) -> Self {
        if epoch == self.epoch() {
            return self;
        }
        let position = Position {
            epoch,
            samples_in_epoch: 0,
            ..self.record.position
        };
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
            train(batch)
        })?;
        self.batches = Some(batches);
        self.record.position.samples += samples as u64;
        self.record.position.samples_in_epoch += samples;
        self.leave_finished_epoch();
        Ok(report)
    }

    /// Writes a checkpoint, as [`Trainer::save`] does.
    pub fn save(
        &mut self,
        checkpoint: &Path,
        trainer: &Trainer,
        model: &impl Module,
    ) -> Result<()> {
        // Set first, so that a save which fails is not tried again on the way out.
        self.saved_position = self.record.position;
        trainer.save(checkpoint, model, &self.record)?;
        info!(
            "saved {} after step {}",
            checkpoint.display(),
            trainer.steps()
        );
        let held = self.held_lines.take().unwrap_or_default();
        held.iter().try_for_each(|line| self.append_to_log(line))
    }

    /// Whether to save once the loop has ended with `outcome`. A failed step changed nothing, so
    /// what came before it is worth saving, unless those weights gave a loss that is not finite.
    pub fn is_worth_saving(&self, run: &Run, outcome: &Result<()>) -> bool {
        let has_moved = self.record.position != self.saved_position;
        match outcome.as_ref().map_err(Error::root) {
            Ok(()) => has_moved || run.args.steps == Some(0),
            Err(Error::NonFinite(_)) => false,
            Err(_) => has_moved,
        }
    }

    /// Prints a line, and adds it to `loss_log.txt`.
    pub fn log(&mut self, line: &str) -> Result<()> {
        info!("{line}");
        let Some(held) = &mut self.held_lines else {
            return self.append_to_log(line);
        };
        held.push(line.into());
        Ok(())
    }

    /// Leaves `loss_log.txt` alone until the next save, for when it is still another run's.
    pub fn hold_log(&mut self) {
        self.held_lines.get_or_insert_default();
    }

    fn append_to_log(&self, line: &str) -> Result<()> {
        if !Rank::current().is_first() {
            return Ok(());
        }
        let append = || {
            writeln!(
                File::options().create(true).append(true).open(&self.log)?,
                "{line}"
            )
        };
        (self.log.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| append())
            .map_err(|cause| Error::cannot_write(&self.log, cause))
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

/// The flags that a [`Course`] recorded in a checkpoint, as words like `--lr=0.001`. Put them before
/// the user's own, and a resumed run needs none repeated.
///
/// Set clap's `args_override_self`, so that the later flag wins. A list gives a word for each
/// element, and clap adds the user's to those.
pub fn recorded_flags(checkpoint: &Path) -> Result<Vec<String>> {
    let record: Record = from_json(&WeightFile::open(checkpoint)?, EXTRA_KEY)?;
    let words = record
        .flags
        .iter()
        .flat_map(|(flag, value)| words(flag, value));
    Ok(words.collect())
}

fn words(flag: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::Bool(true) => vec![format!("--{flag}")],
        Value::Array(list) => list.iter().flat_map(|item| words(flag, item)).collect(),
        value => vec![format!("--{flag}={}", spelt(value))],
    }
}

fn by_name(flags: Value) -> BTreeMap<String, Value> {
    match flags {
        Value::Array(groups) => groups.into_iter().flat_map(by_name).collect(),
        Value::Object(group) => group.into_iter().collect(),
        _ => BTreeMap::new(),
    }
}

fn spelt(value: &Value) -> String {
    match value {
        Value::Null => "its default".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_gives_a_word_for_each_element() {
        assert_eq!(
            super::words("x", &serde_json::json!([1, "b"])),
            ["--x=1", "--x=b"]
        );
    }
}
