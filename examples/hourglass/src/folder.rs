//! The folder that a training run writes to.

use std::fs;
use std::path::{Path, PathBuf};

use plimsoll::program::recorded_flags;
use plimsoll::{Error, Rank, Result};

const CHECKPOINT: &str = "checkpoint.safetensors";
const WEIGHTS: &str = "model.safetensors";
const LOG: &str = "loss_log.txt";
const WEB: &str = "web";

/// What a fresh run would overwrite.
pub const RUN_FILES: [&str; 4] = [CHECKPOINT, WEIGHTS, LOG, WEB];

pub struct RunFolder {
    path: PathBuf,
}

impl RunFolder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into() }
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.path.join(CHECKPOINT)
    }

    pub fn weights(&self) -> PathBuf {
        self.path.join(WEIGHTS)
    }

    pub fn web(&self) -> PathBuf {
        self.path.join(WEB)
    }

    /// The log keeps an earlier run's curves itself.
    pub fn curves(&self) -> PathBuf {
        self.path.join("log")
    }

    /// The flags of the run to resume.
    pub fn flags(&self) -> Result<Vec<String>> {
        recorded_flags(&self.checkpoint()).map_err(|error| match self.checkpoint().exists() {
            true => error,
            false => Error::bad_file(
                &self.path,
                format_args!("has no {CHECKPOINT} to resume; --weights starts from weights alone"),
            ),
        })
    }

    /// Whether a fresh run would overwrite anything but a demonstration.
    pub fn holds_a_run(&self) -> bool {
        match self.flags() {
            Ok(flags) => flags.iter().any(|flag| flag.starts_with("--annotations=")),
            Err(_) => self.checkpoint().exists() || self.weights().exists(),
        }
    }

    /// Drops the lines of a demonstration, or of a run that saved nothing.
    pub fn remove_log(&self) {
        if !Rank::current().is_first() {
            return;
        }
        // Usually there is none.
        let _ = fs::remove_file(self.path.join(LOG));
    }
}
