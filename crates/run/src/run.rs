use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use plimsoll_nn::write_atomically;
use plimsoll_tensor::{Device, Error, Rank, Result, manual_seed, size};
use serde::Serialize;
use tracing::info;

use crate::claims::Claims;
use crate::console::{BARS, print_events};
use crate::plain_file::check_holds_no_weights;
use crate::run_log::RunLog;
use crate::saving::Saves;
use crate::summary::{Summary, Upkeep};
use crate::{Log, RunArgs, signals};
use plimsoll_trainer::{StepReport, Trainer, ranks, step_number};

/// A program's run on one device: it shows progress, times the steps and knows when to stop.
pub struct Run {
    pub(crate) args: RunArgs,
    device: Device,
    bar: ProgressBar,
    summary: Option<Summary>,
    pub(crate) log: RunLog,
    saves: Saves,
    pub(crate) steps: u64,
    /// The last training step's micro-batch, and its batch.
    pub(crate) last_split: Option<[usize; 2]>,
    stepping_time: Duration,
    is_interrupted: Arc<AtomicBool>,
    /// Whether any rank had been interrupted by the end of the last step.
    is_stopping: bool,
    /// Last, so that all else is written before another run can start.
    pub(crate) claims: Mutex<Claims>,
}

impl RunArgs {
    /// Checks and locks the [outputs](Self::writing), opens the device, seeds this thread, and calls
    /// `body`. However that ends, it then writes the summary and the trace.
    ///
    /// From here on, the first Ctrl-C, termination request or hangup only makes [`Run::should_stop`]
    /// true, and the run ends with an error after `body`. A second Ctrl-C ends the process at once.
    pub fn run(&self, body: impl FnOnce(&mut Run) -> Result<()>) -> Result<()> {
        print_events();
        let mut run = Run::start(self)?;
        let outcome = body(&mut run);
        run.bar.finish_and_clear();
        if outcome.is_ok() {
            run.log.draw_unopened();
            run.describe_memory();
            run.describe_evictions();
        }
        let is_interrupted = run.is_interrupted();
        outcome.and(run.write_files())?;
        if is_interrupted {
            return Err(
                io::Error::new(io::ErrorKind::Interrupted, "interrupted before the end").into(),
            );
        }
        Ok(())
    }
}

impl Run {
    fn start(args: &RunArgs) -> Result<Self> {
        ranks::join()?;
        let claims = Mutex::new(args.claim_outputs()?);
        let device = Device::open(&args.device_options())?;
        let reason = device
            .reason()
            .map(|why| format!(", as {why}"))
            .unwrap_or_default();
        info!(
            "device {device} ({}){reason}; memory limit {}",
            device.description(),
            size(device.allocator().limit())
        );
        if let count @ 2.. = Rank::current().count {
            info!("{count} ranks share each batch; this is the report of rank 0");
        }
        if args.trace.is_some() {
            device.allocator().start_trace();
        }
        manual_seed(args.seed);
        Ok(Self {
            args: args.clone(),
            device,
            bar: ProgressBar::hidden(),
            summary: args.summary.as_deref().map(Summary::new).transpose()?,
            log: RunLog::new(args.log_dir.as_deref().filter(|_| !args.dry_run)),
            saves: Saves::default(),
            steps: 0,
            last_split: None,
            stepping_time: Duration::ZERO,
            is_interrupted: signals::watch()?,
            is_stopping: false,
            claims,
        })
    }

    /// The device that the flags chose.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// A trainer on that device, with the flags' options.
    pub fn trainer(&self) -> Result<Trainer> {
        Trainer::new(&self.device, self.args.trainer_options())
    }

    /// Starts the progress bar for this many steps, or those of `--steps` if they are fewer. It is
    /// drawn only on a terminal.
    pub fn expect_steps(&mut self, steps: u64) {
        if !Rank::current().is_first() {
            return;
        }
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len}  {msg}")
            .expect("the template is valid");
        let steps = steps.min(self.args.steps.unwrap_or(u64::MAX));
        self.bar = BARS.add(ProgressBar::new(steps).with_style(style));
        self.bar.tick();
    }

    /// Puts a few words, such as the epoch, before the progress bar.
    pub fn set_stage(&self, stage: impl Into<String>) {
        self.bar.set_prefix(stage.into());
    }

    /// Times one step, and adds it to the progress bar and the summary, and a training step to the
    /// [log](Log) too. Fetch the batch inside `step`, so that the wait for data counts.
    pub fn step(&mut self, step: impl FnOnce() -> Result<StepReport>) -> Result<StepReport> {
        let (upkeep, start) = (Upkeep::of(&self.device), Instant::now());
        let report = step()?;
        let time = start.elapsed();
        // A rank that has stopped is noticed again in the next step, and this one must still count.
        self.is_stopping =
            ranks::is_so_anywhere("a step's end", self.is_interrupted()).unwrap_or(false);
        self.steps += 1;
        self.stepping_time += time;
        if let Some(summary) = self.summary.as_mut().filter(|_| !self.device.is_dry_run()) {
            summary.add(
                &report,
                time.as_secs_f64(),
                [upkeep, Upkeep::of(&self.device)],
            );
        }
        if let Some(number) = step_number(&report) {
            self.last_split = Some([report.micro_batch, report.samples]);
            self.log
                .write(number.saturating_sub(1), &|log| log.step(number, &report));
        }
        self.bar.inc(1);
        self.bar.set_message(format!(
            "{}  micro-batch {}",
            self.status(),
            report.micro_batch
        ));
        Ok(report)
    }

    /// Adds a point to a curve of your own in `--log-dir`, if that was given. `step` is the
    /// trainer's count of steps.
    pub fn scalar(&mut self, name: &str, step: u64, value: f64) {
        self.log
            .write(step, &|log: &mut Log| log.scalar(name, step, value));
    }

    /// The time left and the memory reserved, as the progress bar shows them.
    pub fn status(&self) -> String {
        let stats = self.device.allocator().stats();
        let steps_left = self.bar.length().unwrap_or(0).saturating_sub(self.steps);
        let seconds_left =
            self.stepping_time.as_secs_f64() * steps_left as f64 / self.steps.max(1) as f64;
        let left = indicatif::FormattedDuration(
            Duration::try_from_secs_f64(seconds_left).unwrap_or(Duration::MAX),
        );
        format!(
            "{left} left  memory {} of {}",
            size(stats.reserved),
            size(stats.limit)
        )
    }

    /// Prints a result on standard output, clear of the progress bar.
    pub fn print(&self, result: &impl Display) {
        if Rank::current().is_first() {
            // A closed pipe is no reason to lose a run.
            let _ = BARS.suspend(|| writeln!(io::stdout(), "{result}"));
        }
    }

    /// Adds a result of your own to the summary, if one was asked for. The summary's own keys are refused.
    pub fn summarise(&mut self, key: &str, value: impl Serialize) -> Result<()> {
        let refused =
            |cause: &dyn Display| Error::Input(format!("cannot put {key} in the summary: {cause}"));
        if Summary::KEYS.contains(&key) {
            return Err(refused(&"the key is taken"));
        }
        let value = serde_json::to_value(value).map_err(|cause| refused(&cause))?;
        if let Some(summary) = &mut self.summary {
            summary.results.insert(key.into(), value);
        }
        Ok(())
    }

    /// Calls `write` to save a file, such as the weights. What an earlier run left at `name.ext` is
    /// kept as `name.earlier-1.ext`.
    ///
    /// A failure is [tolerated](crate::tolerate), and the run ends with it unless a later save of that file succeeds.
    pub fn save(&mut self, path: &Path, mut write: impl FnMut(&Path) -> Result<()>) {
        self.saves.save(path, self.steps, &mut write);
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

    /// Whether to save and stop now, for `--steps` or Ctrl-C. Several [ranks](Rank) all get the
    /// same answer after the same step.
    pub fn should_stop(&self) -> bool {
        let is_alone = Rank::current().count == 1;
        self.args.steps.is_some_and(|steps| self.steps >= steps)
            || self.is_stopping
            || (is_alone && self.is_interrupted())
    }

    /// Whether Ctrl-C, a termination request or a hangup has come.
    pub fn is_interrupted(&self) -> bool {
        self.is_stopping || self.is_interrupted.load(Ordering::Relaxed)
    }

    fn write_files(self) -> Result<()> {
        let summary = self
            .summary
            .map_or(Ok(()), |summary| summary.write(&self.device));
        let trace = self.args.trace.as_deref().map_or(Ok(()), |path| {
            check_holds_no_weights(path)?;
            write_atomically(path, |out| self.device.allocator().write_trace(out))
        });
        let log = self.log.finish();
        self.saves.finish().and(summary).and(trace).and(log)
    }
}
