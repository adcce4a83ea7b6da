//! Saves whose failure does not end a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plimsoll_tensor::{Error, Result};

use crate::earlier;
use crate::tolerate::try_twice;

/// What [`Run::save`](crate::Run::save) has been asked for.
#[derive(Default)]
pub(crate) struct Saves {
    files: BTreeMap<PathBuf, Save>,
    /// The run's steps at the last one that succeeded.
    pub(crate) steps: u64,
}

#[derive(Default)]
struct Save {
    has_kept_earlier: bool,
    failure: Option<Error>,
}

impl Saves {
    pub(crate) fn save(
        &mut self,
        path: &Path,
        steps: u64,
        write: &mut dyn FnMut(&Path) -> Result<()>,
    ) {
        let save = self.files.entry(path.into()).or_default();
        let outcome = try_twice(|| {
            if !save.has_kept_earlier {
                earlier::keep_copy(path)?;
                save.has_kept_earlier = true;
            }
            write(path)
        });
        if outcome.is_ok() {
            self.steps = steps;
        }
        save.failure = outcome.err();
    }

    pub(crate) fn finish(self) -> Result<()> {
        let mut saves = self.files.into_values();
        saves.find_map(|save| save.failure).map_or(Ok(()), Err)
    }
}
