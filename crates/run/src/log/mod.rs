//! A run's numbers, for TensorBoard, a spreadsheet and a browser.

mod chart;
mod curve;
pub(super) mod displaced;
mod events;
mod history;
mod own_form;
mod row;
mod table;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use plimsoll_data::Image;
use plimsoll_nn::write_atomically;
use plimsoll_tensor::{Error, Rank, Result};
use tracing::warn;

use super::{earlier, page};
use events::Events;
use history::History;
use plimsoll_trainer::{StepReport, memory_after};
use table::Table;

pub(super) const TABLE: &str = "scalars.csv";
const PAGE: &str = "curves.html";
/// Drawing the page costs more than a small step, so it is not done at each.
const PAGE_PERIOD: Duration = Duration::from_secs(10);

/// The curves that share the memory chart.
const MEMORY: [&str; 4] = [
    "memory/reserved_MiB",
    "memory/live_MiB",
    "memory/peak_live_MiB",
    "memory/limit_MiB",
];
const MICRO_BATCH: &str = "memory/micro_batch";

/// A folder of TensorBoard event files, `scalars.csv` and `curves.html`.
///
/// Each call has reached the event file and the CSV when it returns. The page is drawn every ten
/// seconds, and when the log is dropped. Of several [ranks](Rank), only the first writes.
///
/// ```
/// use plimsoll::program::Log;
///
/// # let runs = tempfile::tempdir()?;
/// let mut log = Log::create(runs.path().join("first"))?;
/// log.scalar("accuracy", 100, 0.97)?;
/// # Ok::<(), plimsoll::Error>(())
/// ```
#[derive(Debug)]
pub struct Log {
    folder: PathBuf,
    /// Only the first rank has them.
    files: Option<(Table, Events)>,
    page_drawn: Instant,
}

impl Log {
    /// Starts a log. One that is in the folder already moves into `earlier-1` within it, or the
    /// next number that is free.
    pub fn create(folder: impl AsRef<Path>) -> Result<Self> {
        Self::resume(folder, 0)
    }

    /// Goes on with the log in this folder, if there is one, after so many `steps`. What it holds
    /// from later steps is dropped, since the run will take them again. With 0 this is
    /// [`create`](Self::create), so `trainer.steps()` suits a fresh run and a resumed one.
    ///
    /// If any of the CSV cannot be read, the log goes on from the rest, and keeps the whole old file
    /// as `scalars.1.csv`, or the next number that is free.
    pub fn resume(folder: impl AsRef<Path>, steps: u64) -> Result<Self> {
        let folder = folder.as_ref();
        let open = || {
            let unwritable = |cause| Error::cannot_write(folder, cause);
            fs::create_dir_all(folder).map_err(unwritable)?;
            if steps == 0 {
                Self::move_aside(folder).map_err(unwritable)?;
            }
            let table = Table::open(&folder.join(TABLE), steps)?;
            Events::create(folder, steps, now()).map(|events| (table, events))
        };
        let log = Self {
            files: Rank::current().is_first().then(open).transpose()?,
            folder: folder.into(),
            page_drawn: Instant::now(),
        };
        log.draw_page().map(|_| log)
    }

    /// Adds a training step's losses, and under `memory/` its memory and micro-batch.
    pub fn step(&mut self, step: u64, report: &StepReport) -> Result<()> {
        let memory = memory_after(report).map(|bytes| bytes as f64 / f64::from(1 << 20));
        let losses = report.losses.iter();
        let values = (losses.map(|(name, value)| (name.as_str(), *value)))
            .chain(MEMORY.into_iter().zip(memory))
            .chain([(MICRO_BATCH, report.micro_batch as f64)]);
        self.add(step, &Vec::from_iter(values))
    }

    /// Adds a point to the curve of this name. A log holds up to 1,024 curves.
    pub fn scalar(&mut self, name: &str, step: u64, value: f64) -> Result<()> {
        self.add(step, &[(name, value)])
    }

    /// Adds a picture, which only TensorBoard shows.
    pub fn picture(&mut self, name: &str, step: u64, picture: &Image) -> Result<()> {
        let files = self.files.as_mut();
        files.map_or(Ok(()), |(_, events)| {
            events.picture(name, step, now(), picture)
        })
    }

    /// Brings the page up to date, and returns its path.
    pub fn draw_page(&self) -> Result<PathBuf> {
        write_page(&self.folder, &self.charts())
    }

    /// Brings the page of a log that is not open up to date, if there is such a log.
    pub(super) fn draw_page_in(folder: &Path) -> Result<()> {
        if Rank::current().is_first() && folder.join(TABLE).exists() {
            write_page(folder, &Self::charts_in(folder))?;
        }
        Ok(())
    }

    pub(super) fn charts(&self) -> String {
        let files = self.files.as_ref();
        files.map_or_else(String::new, |(table, _)| chart::draw_all(table.curves()))
    }

    /// The charts of a log that is not open.
    pub(super) fn charts_in(folder: &Path) -> String {
        let path = folder.join(TABLE);
        chart::draw_all(&own_form::read(&path, u64::MAX).map_or_else(
            || History::read(&path, u64::MAX, &mut |_| {}).curves,
            |contents| contents.curves,
        ))
    }

    fn files_in(folder: &Path) -> io::Result<Vec<String>> {
        let mut names = Events::files_in(folder)?;
        names.extend([TABLE, PAGE].map(String::from));
        Ok(names)
    }

    fn move_aside(folder: &Path) -> io::Result<()> {
        earlier::move_aside("curves", folder, &Self::files_in(folder)?)
    }

    fn add(&mut self, step: u64, values: &[(&str, f64)]) -> Result<()> {
        let (Some((table, events)), time) = (&mut self.files, now()) else {
            return Ok(());
        };
        table.add(step, time, values)?;
        events.scalars(step, time, values)?;
        if self.page_drawn.elapsed() >= PAGE_PERIOD {
            self.page_drawn = Instant::now();
            self.draw_page()?;
        }
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if let Err(error) = self.draw_page() {
            warn!("{error}");
        }
    }
}

fn write_page(folder: &Path, charts: &str) -> Result<PathBuf> {
    let path = folder.join(PAGE);
    write_atomically(&path, |out| {
        page::write_head(out, &folder.to_string_lossy())?;
        out.write_all(charts.as_bytes())
    })?;
    Ok(path)
}

/// Seconds since 1970.
fn now() -> f64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed();
    elapsed.unwrap_or_default().as_secs_f64()
}
