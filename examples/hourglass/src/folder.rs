//! The folder that a training run writes to.

use std::fs;
use std::path::{Path, PathBuf};

use plimsoll::program::recorded_flags;
use plimsoll::{Error, Rank, Result};
use tracing::info;

const CHECKPOINT: &str = "checkpoint.safetensors";
const WEIGHTS: &str = "model.safetensors";
const LOG: &str = "loss_log.txt";
const WEB: &str = "web";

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
        if !self.checkpoint().exists() {
            let cause =
                format_args!("has no {CHECKPOINT} to resume; --weights starts from weights alone");
            return Err(Error::bad_file(&self.path, cause));
        }
        recorded_flags(&self.checkpoint())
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
        // Usually there is none, and the first line logged finds a folder that cannot be written.
        let _ = fs::remove_file(self.path.join(LOG));
    }

    /// Moves what a fresh run would overwrite into a new folder within this one.
    pub fn keep_earlier_run(&self) -> Result<()> {
        if !Rank::current().is_first() {
            return Ok(());
        }
        let mut folders = (1..).map(|number| self.path.join(format!("earlier-{number}")));
        let kept = folders.find(|folder| !folder.exists()).unwrap_or_default();
        let names = [CHECKPOINT, WEIGHTS, LOG, WEB].into_iter();
        let mut names = names.filter(|name| self.path.join(name).exists());
        fs::create_dir(&kept)
            .and_then(|()| {
                names.try_for_each(|name| fs::rename(self.path.join(name), kept.join(name)))
            })
            .map_err(|cause| Error::cannot_write(&kept, cause))?;
        info!("moved the earlier run to {}", kept.display());
        Ok(())
    }
}
