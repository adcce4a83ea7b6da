//! `cyclegan train`.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use plimsoll::data::{Image, Loader};
use plimsoll::program::{Gallery, Run};
use plimsoll::{Error, Result, Schedule, StepReport};
use tracing::{info, warn};

use crate::args::{ModelKind, RatePolicy, Recipe, TrainArgs};
use crate::files::{Experiment, Position};
use crate::model::{Learner, Pairs};
use crate::networks::smallest_training_side;
use crate::pictures::{Side, Unaligned};
use crate::preprocess::Preprocess;
use crate::{demo, estimate};

pub fn train(args: &TrainArgs) -> Result<()> {
    if args.common.model != ModelKind::CycleGan {
        return Err(Error::Input("--model test is for `cyclegan test`".into()));
    }
    let loader = open_pictures(args)?;
    let mut run_args = args.common.run_args(&args.run);
    let has_limit =
        run_args.memory_limit.is_some() || std::env::var_os("PLIMSOLL_MEMORY_LIMIT").is_some();
    if args.common.dataroot.is_none() {
        info!("no --dataroot, so this is a demonstration: plain animals become striped, and back");
        if !has_limit && args.common.data.batch_size > 1 {
            info!("the memory limit is too small for the batch on purpose");
            run_args.memory_limit =
                Some(demo::tight_limit(args, &run_args, &first_batch(&loader)?)?);
        }
    }
    run_args.run(|run| {
        let needs = || estimate::without_limit(args, &run_args, &first_batch(&loader)?, 1);
        let mut learner = Learner::new(
            &args.common.networks,
            &args.recipe,
            run.device(),
            run.trainer()?,
        )
        .map_err(|error| estimate::add_smallest_limit(error, needs))?;
        if run_args.dry_run {
            return estimate::dry_run(args, run, &mut learner, &first_batch(&loader)?);
        }
        Training::start(args, run, learner, loader)?.run_and_save()
    })
}

impl Recipe {
    fn last_epoch(&self) -> u64 {
        u64::from(self.n_epochs) + u64::from(self.n_epochs_decay)
    }

    fn rate_in(&self, epoch: u64) -> f64 {
        let schedule = match self.lr_policy {
            RatePolicy::Linear => {
                Schedule::linear_decay(self.n_epochs.into(), self.n_epochs_decay.into())
            }
            RatePolicy::Step => Schedule::step_decay(self.lr_decay_iters, 0.1),
            RatePolicy::Cosine => Schedule::cosine(self.n_epochs.into()),
        };
        self.lr * schedule.factor(epoch.saturating_sub(1))
    }
}

fn open_pictures(args: &TrainArgs) -> Result<Loader<Unaligned>> {
    let (common, data) = (&args.common, &args.common.data);
    let preprocess = |channels| {
        Preprocess::for_training(data, channels, smallest_training_side(&common.networks))
    };
    let preprocess = [
        preprocess(common.networks.input_nc)?,
        preprocess(common.networks.output_nc)?,
    ];
    let sides = Side::both(
        common,
        common.phase.as_deref().unwrap_or("train"),
        preprocess,
    )?;
    let loader = Loader::new(
        Unaligned {
            sides,
            is_serial: data.serial_batches,
        },
        data.batch_size,
    )?;
    Ok(loader
        .shuffle(!data.serial_batches)
        .workers(common.num_threads))
}

fn first_batch(loader: &Loader<Unaligned>) -> Result<Pairs> {
    loader.epoch(1, 0)?.next().unwrap_or(Ok(Vec::new()))
}

struct Training<'a> {
    args: &'a TrainArgs,
    run: &'a mut Run,
    learner: Learner<'a>,
    loader: Loader<Unaligned>,
    experiment: Experiment,
    gallery: Gallery,
    position: Position,
    saved_position: Position,
    /// The latest pair trained on, with its epoch, until the gallery has shown it.
    unshown: Option<(u64, (Image, Image))>,
}

impl<'a> Training<'a> {
    fn start(
        args: &'a TrainArgs,
        run: &'a mut Run,
        mut learner: Learner<'a>,
        loader: Loader<Unaligned>,
    ) -> Result<Self> {
        let experiment = Experiment::new(&args.common);
        let (web, title) = (experiment.folder.join("web"), &args.common.name);
        let (resumed, gallery) = if args.progress.continue_train {
            (
                experiment.resume(args, &mut learner)?,
                Gallery::reopen(web, title),
            )
        } else {
            if experiment.checkpoint("latest").exists() {
                warn!(
                    "{} holds an earlier run, which the first save replaces; --continue-train resumes it",
                    experiment.folder.display()
                );
            }
            (None, Gallery::new(web, title))
        };
        let mut position = resumed.unwrap_or(Position {
            epoch: 1,
            samples_in_epoch: 0,
            samples: 0,
        });
        if let Some(epoch) = args
            .progress
            .epoch_count
            .map(u64::from)
            .filter(|&epoch| epoch != position.epoch)
        {
            position = Position {
                epoch,
                samples_in_epoch: 0,
                ..position
            };
        }
        let loader = loader.seed(learner.trainer.seed());
        let training = Self {
            args,
            run,
            learner,
            loader,
            experiment,
            gallery: gallery.newest_first(),
            position,
            saved_position: position,
            unshown: None,
        };
        // This also finds a folder that cannot be written before any work is done.
        let [a, b] = training.loader.dataset().sides.each_ref().map(Side::len);
        training.log(&format!(
            "training on {a} and {b} pictures, in epochs {} to {}",
            position.epoch,
            args.recipe.last_epoch()
        ))?;
        Ok(training)
    }

    fn run_and_save(mut self) -> Result<()> {
        let outcome = self.train_epochs();
        self.loader
            .dataset()
            .sides
            .iter()
            .for_each(Side::count_skipped);
        // A failed step changed nothing, so what came before it is worth saving, unless those
        // weights gave a non-finite loss.
        let is_worth_saving = match outcome.as_ref().map_err(Error::root) {
            Ok(()) => self.position != self.saved_position || self.args.run.steps == Some(0),
            Err(Error::NonFinite(_)) => false,
            Err(_) => self.position != self.saved_position,
        };
        let saved = if is_worth_saving {
            self.save("latest")
        } else {
            Ok(())
        };
        outcome.and(saved)?;
        if let Some(page) = self.show()? {
            info!("sample pictures: {}", page.display());
        }
        Ok(())
    }

    fn train_epochs(&mut self) -> Result<()> {
        let (last_epoch, per_epoch) = (
            self.args.recipe.last_epoch(),
            self.loader.batches_per_epoch(),
        );
        let steps_left = (last_epoch + 1)
            .saturating_sub(self.position.epoch)
            .saturating_mul(per_epoch as u64);
        self.run
            .expect_steps(steps_left.saturating_sub(self.batches_done() as u64));
        while self.position.epoch <= last_epoch && !self.run.should_stop() {
            let epoch = self.position.epoch;
            self.run.set_stage(format!("epoch {epoch}/{last_epoch}"));
            self.learner
                .set_learning_rate(self.args.recipe.rate_in(epoch))?;
            self.train_rest_of_epoch()?;
            if self.batches_done() >= per_epoch {
                self.position = Position {
                    epoch: epoch + 1,
                    samples_in_epoch: 0,
                    ..self.position
                };
                if passes_multiple(
                    epoch.saturating_sub(1),
                    epoch,
                    self.args.progress.save_epoch_freq,
                ) {
                    self.save("latest")?;
                    self.save(&epoch.to_string())?;
                }
            }
        }
        Ok(())
    }

    fn train_rest_of_epoch(&mut self) -> Result<()> {
        let mut batches = self
            .loader
            .epoch(self.position.epoch, self.batches_done())?;
        while self.batches_done() < self.loader.batches_per_epoch() && !self.run.should_stop() {
            let report = self.run.step(|| {
                let batch = batches.next().unwrap_or(Ok(Vec::new()))?;
                let report = self.learner.step(&batch)?;
                self.unshown = batch
                    .into_iter()
                    .next()
                    .map(|pair| (self.position.epoch, pair));
                Ok(report)
            })?;
            self.after_step(&report)?;
        }
        Ok(())
    }

    fn after_step(&mut self, report: &StepReport) -> Result<()> {
        let (before, now) = (
            self.position.samples,
            self.position.samples + report.samples as u64,
        );
        self.position.samples = now;
        self.position.samples_in_epoch += report.samples;
        let progress = &self.args.progress;
        if passes_multiple(before, now, progress.print_freq) {
            let (epoch, step) = (self.position.epoch, self.learner.trainer.steps());
            self.log(&format!(
                "epoch {epoch}  step {step}  {report}  {}",
                self.run.status()
            ))?;
        }
        if passes_multiple(before, now, progress.save_latest_freq) {
            self.save("latest")?;
        }
        if passes_multiple(before, now, progress.display_freq) {
            self.show()?;
        }
        Ok(())
    }

    fn batches_done(&self) -> usize {
        self.position
            .samples_in_epoch
            .div_ceil(self.args.common.data.batch_size)
    }

    fn save(&mut self, epoch: &str) -> Result<()> {
        // Set first, so that a save which fails is not tried again on the way out.
        self.saved_position = self.position;
        self.experiment
            .save(epoch, self.args, &self.learner, self.position)?;
        info!(
            "saved {} after step {}",
            self.experiment.checkpoint(epoch).display(),
            self.learner.trainer.steps()
        );
        Ok(())
    }

    /// Brings the gallery up to date, and returns its page if there is one.
    fn show(&mut self) -> Result<Option<PathBuf>> {
        if self.args.progress.no_html {
            return Ok(None);
        }
        if let Some((epoch, pair)) = self.unshown.take() {
            let heading = format!("epoch {epoch}, step {}", self.learner.trainer.steps());
            self.gallery.add(
                &format!("epoch{epoch:03}"),
                &heading,
                &self.learner.show(&pair)?,
            )?;
        }
        self.gallery.save().map(Some)
    }

    /// Prints a line, and adds it to `loss_log.txt`.
    fn log(&self, line: &str) -> Result<()> {
        info!("{line}");
        let path = self.experiment.folder.join("loss_log.txt");
        fs::create_dir_all(&self.experiment.folder)
            .and_then(|()| {
                writeln!(
                    File::options().create(true).append(true).open(&path)?,
                    "{line}"
                )
            })
            .map_err(|cause| Error::cannot_write(&path, cause))
    }
}

/// Whether a count passed a multiple of `period` on its way from `before` to `now`.
fn passes_multiple(before: u64, now: u64, period: u64) -> bool {
    before.checked_div(period) != now.checked_div(period)
}
