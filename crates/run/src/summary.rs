use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use plimsoll_nn::write_atomically;
use plimsoll_tensor::{Device, Error, Memory, Result, Usage};
use serde_json::{Map, Value, json};

use crate::plain_file::check_holds_no_weights;
use plimsoll_trainer::StepReport;

/// Counts that a steady step leaves as they were.
#[derive(Clone, Copy)]
pub(crate) struct Upkeep {
    source_calls: u64,
    layout_conversions: u64,
}

impl Upkeep {
    pub(crate) fn of(device: &Device) -> Self {
        Self {
            source_calls: device.allocator().stats().source_calls,
            layout_conversions: Memory(device).layout_conversions(),
        }
    }
}

/// The JSON that `--summary` asks for. Steps wait in a nameless file, since a long run has many.
pub(crate) struct Summary {
    path: PathBuf,
    /// A failure waits for the end, since the step that it comes after has been taken.
    steps: io::Result<File>,
    separator: &'static str,
    pub(crate) results: Map<String, Value>,
}

impl Summary {
    /// Those that [`write`](Self::write) writes.
    pub(crate) const KEYS: [&str; 7] = [
        "device",
        "limit_bytes",
        "peak_live_bytes",
        "peak_reserved_bytes",
        "peak_activation_bytes",
        "peak_offloaded_bytes",
        "steps",
    ];

    pub(crate) fn new(path: &Path) -> Result<Self> {
        let steps = tempfile::tempfile()
            .map_err(|cause| Error::cannot_write(&std::env::temp_dir(), cause))?;
        Ok(Self {
            path: path.into(),
            steps: Ok(steps),
            separator: "",
            results: Map::new(),
        })
    }

    pub(crate) fn add(&mut self, report: &StepReport, seconds: f64, [before, after]: [Upkeep; 2]) {
        let losses: Map<_, _> = report
            .losses
            .iter()
            .map(|(name, value)| (name.clone(), Value::from(*value)))
            .collect();
        let step = json!({
            "seconds": seconds,
            "losses": losses,
            "micro_batch": report.micro_batch,
            "retries": report.retries,
            "recomputed_bytes": report.evictions.recomputed_bytes,
            "offloaded_bytes": report.evictions.offloaded_bytes,
            "fetched_bytes": report.evictions.fetched_bytes,
            "tiles": report.evictions.tiles,
            "leaner_algorithms": report.evictions.leaner_algorithms,
            "source_calls": after.source_calls - before.source_calls,
            "layout_conversions": after.layout_conversions - before.layout_conversions,
        });
        let entry = format!("{}\n  {step}", std::mem::replace(&mut self.separator, ","));
        if let Ok(steps) = &mut self.steps
            && let Err(cause) = steps.write_all(entry.as_bytes())
        {
            self.steps = Err(cause);
        }
    }

    pub(crate) fn write(self, device: &Device) -> Result<()> {
        check_holds_no_weights(&self.path)?;
        let stats = device.allocator().stats();
        write_atomically(&self.path, |out| {
            write!(
                out,
                r#"{{"device": "{device}", "limit_bytes": {}, "peak_live_bytes": {}, "peak_reserved_bytes": {}, "peak_activation_bytes": {}, "peak_offloaded_bytes": {}, "#,
                Memory(device).highest_limit(),
                stats.peak_live,
                stats.peak_reserved,
                stats.at_peak_by(Usage::Activations),
                Memory(device).most_offloaded()
            )?;
            for (key, value) in &self.results {
                write!(out, "{}: {value}, ", json!(key))?;
            }
            write!(out, r#""steps": ["#)?;
            let mut steps = self.steps?;
            steps.rewind()?;
            io::copy(&mut steps, out)?;
            writeln!(out, "]}}")
        })
    }
}
