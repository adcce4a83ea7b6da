//! The epoch loop's saves, and the earlier run that they make way for.

use std::path::{Path, PathBuf};

use plimsoll_data::Dataset;
use plimsoll_nn::Module;
use plimsoll_tensor::{Error, Rank, Result};
use tracing::{info, warn};

use super::Course;
use crate::log::displaced;
use crate::{Run, earlier, log, tolerate};
use plimsoll_trainer::Trainer;

/// What the folder has of an earlier run.
pub(super) enum Earlier {
    /// The program has not said, so any checkpoint but these, which are this run's, is kept.
    Unnamed { own: Vec<PathBuf> },
    /// These names in the folder, until they have moved.
    Named(Vec<PathBuf>),
}

impl<D: Dataset> Course<D> {
    /// Names the files and folders in the run's folder that this run would overwrite, and that
    /// it does not supersede. They move into `earlier-1` at the first [save](Self::save), so a run
    /// that cannot start leaves them alone. Until then no line is added to `loss_log.txt`.
    ///
    /// Without this, a save keeps only a copy of an earlier run's checkpoint, as [`Run::save`] does.
    pub fn keep_earlier(&mut self, run: &Run, names: &[impl AsRef<Path>]) -> Result<()> {
        let names = names.iter().map(|name| name.as_ref().to_owned());
        let names = Vec::from_iter(names.filter(|name| self.folder.join(name).exists()));
        self.log.is_held |= !names.is_empty();
        self.earlier = Earlier::Named(names);
        let Some(curves) = run
            .args
            .log_dir
            .as_ref()
            .filter(|_| Rank::current().is_first())
        else {
            return Ok(());
        };
        let noted = match (self.samples(), self.holds_earlier()) {
            (0, true) => {
                self.displacing = Some(curves.clone());
                Ok(())
            }
            (0, false) => displaced::forget(curves),
            _ => displaced::reinstate(curves),
        };
        if let Err(cause) = noted {
            warn!("{}", Error::cannot_write(curves, cause));
        }
        // A resumed log drops its later rows, where a fresh one moves aside by itself.
        match self.holds_earlier() && self.samples() > 0 {
            true => earlier::keep_copy(&curves.join(log::TABLE)),
            false => Ok(()),
        }
    }

    /// Whether anything that was given to [`keep_earlier`](Self::keep_earlier) has yet to move.
    pub fn holds_earlier(&self) -> bool {
        matches!(&self.earlier, Earlier::Named(names) if !names.is_empty())
    }

    /// Moves it now, as before writing pictures.
    pub fn move_earlier(&mut self) -> Result<()> {
        if let Earlier::Named(names) = &mut self.earlier
            && !names.is_empty()
        {
            if Rank::current().is_first() {
                earlier::move_aside("run", &self.folder, names)
                    .map_err(|cause| Error::cannot_write(&self.folder, cause))?;
            }
            if let Some(curves) = &self.displacing {
                displaced::forget(curves).map_err(|cause| Error::cannot_write(curves, cause))?;
            }
            self.displacing = None;
            names.clear();
            self.log.is_held = false;
        }
        Ok(())
    }

    /// Writes a checkpoint, as [`Trainer::save`] does.
    pub fn save(
        &mut self,
        checkpoint: &Path,
        trainer: &Trainer,
        model: &impl Module,
    ) -> Result<()> {
        self.save_and_export(checkpoint, trainer, model, |_| Ok(()))
    }

    /// Writes a checkpoint, and then calls `export` to write what follows from it, such as weight
    /// files. A kill may come between the two, so [export again](Self::export_again) on resuming.
    ///
    /// If either fails, the save is [owed](Self::is_save_overdue).
    pub fn save_and_export(
        &mut self,
        checkpoint: &Path,
        trainer: &Trainer,
        model: &impl Module,
        export: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        self.steps_since_failed_save.get_or_insert(0);
        self.move_earlier()?;
        if let Earlier::Unnamed { own } = &mut self.earlier
            && !own.iter().any(|own| own == checkpoint)
        {
            earlier::keep_copy(checkpoint)?;
            own.push(checkpoint.into());
        }
        self.log.is_held = false;
        self.log.flush();
        trainer.save(checkpoint, model, &self.record)?;
        let (checkpoint, steps) = (checkpoint.display(), trainer.steps());
        info!("saved {checkpoint} after step {steps}");
        export(self)?;
        (self.saved_position, self.steps_since_failed_save) = (self.record.position, None);
        Ok(())
    }

    /// Calls `export` after resuming. A failure is [tolerated](tolerate), and leaves a save owed.
    pub fn export_again(&mut self, mut export: impl FnMut(&Self) -> Result<()>) {
        if tolerate(|| export(self)).is_none() {
            self.steps_since_failed_save = Some(0);
        }
    }

    /// Whether to try a failed save again now: 1, 2, 4 and so on steps after it.
    pub fn is_save_overdue(&self) -> bool {
        self.steps_since_failed_save
            .is_some_and(u64::is_power_of_two)
    }

    /// Whether to save once the loop has ended with `outcome`. A failed step changed nothing, so
    /// what came before it is worth saving, unless those weights gave a loss that is not finite.
    pub fn is_worth_saving(&self, run: &Run, outcome: &Result<()>) -> bool {
        let is_unsaved =
            self.record.position != self.saved_position || self.steps_since_failed_save.is_some();
        match outcome.as_ref().map_err(Error::root) {
            Ok(()) => is_unsaved || run.args.steps == Some(0),
            Err(Error::NonFinite(_)) => false,
            Err(_) => is_unsaved,
        }
    }
}
