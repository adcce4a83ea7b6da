//! Saves whose failure does not end a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plimsoll_tensor::{Error, Result};
use tracing::warn;

use crate::{Run, earlier};

/// Does work that training can go on without, such as a periodic save or sample pictures. If it
/// fails, this warns and tries once more.
pub fn tolerate<T>(work: impl FnMut() -> Result<T>) -> Option<T> {
    try_twice(work).ok()
}

fn try_twice<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    work().or_else(|error| {
        warn!("{error}; trying again");
        work().inspect_err(|error| warn!("{error}; going on without it"))
    })
}

/// What [`Run::save`] has been asked for.
#[derive(Default)]
pub(crate) struct Saves {
    files: BTreeMap<PathBuf, Save>,
    /// The run's steps at the last one that succeeded.
    steps: u64,
}

#[derive(Default)]
struct Save {
    has_kept_earlier: bool,
    failure: Option<Error>,
}

impl Saves {
    pub(crate) fn finish(self) -> Result<()> {
        let mut saves = self.files.into_values();
        saves.find_map(|save| save.failure).map_or(Ok(()), Err)
    }
}

impl Run {
    /// Calls `write` to save a file, such as the weights. What an earlier run left at `name.ext` is
    /// kept as `name.earlier-1.ext`.
    ///
    /// A failure is [tolerated](tolerate), and the run ends with it unless a later save of that file succeeds.
    pub fn save(&mut self, path: &Path, mut write: impl FnMut(&Path) -> Result<()>) {
        let save = self.saves.files.entry(path.into()).or_default();
        let outcome = try_twice(|| {
            if !save.has_kept_earlier {
                earlier::keep_copy(path)?;
                save.has_kept_earlier = true;
            }
            write(path)
        });
        if outcome.is_ok() {
            self.saves.steps = self.steps;
        }
        save.failure = outcome.err();
    }

    /// Whether to [save](Self::save) after steps that ended with `outcome`. A failed step changed
    /// nothing, so those before it are worth saving, unless they led to a loss that is not finite.
    pub fn is_worth_saving(&self, outcome: &Result<()>) -> bool {
        match outcome.as_ref().map_err(Error::root) {
            Ok(()) => !self.args.dry_run,
            Err(Error::NonFinite(_)) => false,
            Err(_) => !self.args.dry_run && self.steps > self.saves.steps,
        }
    }
}
