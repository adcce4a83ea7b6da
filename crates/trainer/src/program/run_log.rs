//! The log that `--log-dir` asks for.

use std::fs;
use std::path::{Path, PathBuf};

use plimsoll_tensor::{Error, Result};
use tracing::warn;

use super::Log;

/// It opens at its first entry, which shows where the run starts. A failure ends the log and not
/// the run, whose step has already been taken.
pub(super) enum RunLog {
    Off,
    Unopened(PathBuf),
    Open(Box<Log>),
    Failed(Error),
}

impl RunLog {
    pub(super) fn new(folder: Option<&Path>) -> Result<Self> {
        match folder {
            None => Ok(Self::Off),
            Some(folder) if fs::metadata(folder).is_ok_and(|found| !found.is_dir()) => {
                Err(Error::bad_file(folder, "is not a folder"))
            }
            Some(folder) => Ok(Self::Unopened(folder.into())),
        }
    }

    /// Makes an entry that comes after so many `steps`.
    pub(super) fn write(&mut self, steps: u64, entry: &dyn Fn(&mut Log) -> Result<()>) {
        let mut attempt = || {
            if let Self::Unopened(folder) = self {
                *self = Self::Open(Box::new(Log::resume(folder, steps)?));
            }
            match self {
                Self::Open(log) => entry(log),
                _ => Ok(()),
            }
        };
        if let Err(error) = attempt() {
            warn!("the run goes on without its curves: {error}");
            *self = Self::Failed(error);
        }
    }

    pub(super) fn charts(&self) -> String {
        match self {
            Self::Unopened(folder) => Log::charts_in(folder),
            Self::Open(log) => log.charts(),
            Self::Off | Self::Failed(_) => String::new(),
        }
    }

    pub(super) fn finish(self) -> Result<()> {
        match self {
            Self::Failed(error) => Err(error),
            _ => Ok(()),
        }
    }
}
