//! The log that `--log-dir` asks for.

use std::path::{Path, PathBuf};

use plimsoll_tensor::{Error, Result};
use tracing::warn;

use crate::{Log, tolerate};

/// Opening reads the whole table, so a log that keeps failing rests for so many steps.
const REST: u64 = 100;

/// It opens at its first entry, which shows where the run starts. A failure does not end the run,
/// whose step has already been taken.
pub(crate) struct RunLog {
    folder: Option<PathBuf>,
    log: Option<Log>,
    /// Why it is closed, and after how many steps that was.
    failure: Option<(Error, u64)>,
}

impl RunLog {
    pub(crate) fn new(folder: Option<&Path>) -> Self {
        Self {
            folder: folder.map(Path::to_owned),
            log: None,
            failure: None,
        }
    }

    /// Makes an entry that comes after so many `steps`.
    pub(crate) fn write(&mut self, steps: u64, entry: &dyn Fn(&mut Log) -> Result<()>) {
        let is_resting = (self.failure.as_ref()).is_some_and(|(_, at)| steps.abs_diff(*at) < REST);
        let Some(folder) = self.folder.as_ref().filter(|_| !is_resting) else {
            return;
        };
        let mut attempt = || {
            let open = self.log.take();
            let mut log = open.map_or_else(|| Log::resume(folder, steps), Ok)?;
            entry(&mut log).map(|()| self.log = Some(log))
        };
        let failure = attempt().or_else(|_| attempt()).err();
        if let (Some(error), None) = (&failure, &self.failure) {
            warn!("the run goes on without its curves for now: {error}");
        }
        self.failure = failure.map(|error| (error, steps));
    }

    pub(crate) fn charts(&self) -> String {
        match (&self.log, &self.folder) {
            (Some(log), _) => log.charts(),
            (None, Some(folder)) => Log::charts_in(folder),
            (None, None) => String::new(),
        }
    }

    /// For a run that took no step, since the one that it resumed may have been killed before its last page.
    pub(crate) fn draw_unopened(&self) {
        if let (None, Some(folder)) = (&self.log, &self.folder) {
            tolerate(|| Log::draw_page_in(folder));
        }
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), |(error, _)| Err(error))
    }
}
