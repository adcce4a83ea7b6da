//! `loss_log.txt`, which after any kill and resumption has each line once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use plimsoll_tensor::Rank;
use tracing::warn;

pub(crate) const NAME: &str = "loss_log.txt";

pub(super) struct LossLog {
    path: PathBuf,
    is_written: bool,
    /// Lines that are not in the file yet.
    waiting: Vec<String>,
    /// While the file is another run's.
    pub(super) is_held: bool,
    /// The steps of the checkpoint, until the file has been cut there.
    resumed_after: Option<u64>,
    /// The file's lines about that step, which a resumed run may log again.
    repeats: Vec<String>,
}

impl LossLog {
    pub(super) fn in_folder(folder: Option<&Path>) -> Self {
        Self {
            path: folder.map(|folder| folder.join(NAME)).unwrap_or_default(),
            is_written: folder.is_some() && Rank::current().is_first(),
            waiting: Vec::new(),
            is_held: false,
            resumed_after: None,
            repeats: Vec::new(),
        }
    }

    pub(super) fn resume(&mut self, steps: u64) {
        self.resumed_after = Some(steps);
    }

    pub(super) fn add(&mut self, line: &str) {
        if self.is_written {
            self.waiting.push(format!("{line}\n"));
            self.flush();
        }
    }

    /// Lines that cannot be written wait for the next time.
    pub(super) fn flush(&mut self) {
        if self.is_held || self.waiting.is_empty() {
            return;
        }
        if let Err(cause) = self.write().or_else(|_| self.write()) {
            warn!("cannot write {} for now: {cause}", self.path.display());
        }
    }

    fn write(&mut self) -> io::Result<()> {
        if let Some(steps) = self.resumed_after.filter(|_| self.path.is_file()) {
            self.cut_after(steps)?;
        }
        self.resumed_after = None;
        self.waiting.retain(|line| !self.repeats.contains(line));
        let mut file = File::options().create(true).append(true).open(&self.path)?;
        file.write_all(self.waiting.concat().as_bytes())?;
        self.waiting.clear();
        Ok(())
    }

    /// Drops the lines at the end that are about later steps, which the run will take again.
    fn cut_after(&mut self, steps: u64) -> io::Result<()> {
        let file = File::options().read(true).write(true).open(&self.path)?;
        let (mut lines, mut line) = (BufReader::new(&file), Vec::new());
        let (mut read, mut kept) = (0, 0);
        while lines.read_until(b'\n', &mut line)? > 0 {
            read += line.len() as u64;
            let text = String::from_utf8_lossy(&line);
            let step = step_of(&text);
            if step <= Some(steps) {
                kept = read;
            }
            if step == Some(steps) {
                self.repeats.push(text.into());
            }
            line.clear();
        }
        file.set_len(kept)
    }
}

/// The number after the word `step`.
fn step_of(line: &str) -> Option<u64> {
    let mut words = line.split_whitespace();
    words.find(|&word| word == "step")?;
    words.next()?.parse().ok()
}
