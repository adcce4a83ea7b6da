//! `cyclegan train`.

use std::path::PathBuf;

use plimsoll::data::{Image, Loader};
use plimsoll::program::{Course, Gallery, Run};
use plimsoll::{Error, Module, Result};
use tracing::{info, warn};

use crate::args::{GanMode, ModelKind, TrainArgs};
use crate::demo;
use crate::files::Experiment;
use crate::learner::{Learner, Pairs};
use crate::networks::Sides;
use crate::pictures::{BothSides, Side};
use crate::preprocess::Preprocess;

pub fn train(args: &TrainArgs) -> Result<()> {
    if args.common.model == ModelKind::OneGenerator {
        return Err(Error::Input("--model test is for `cyclegan test`".into()));
    }
    if args.common.model == ModelKind::Pix2Pix && args.recipe.pool_size > 0 {
        info!("pix2pix keeps no earlier fakes, so --pool-size does nothing");
    }
    if args.recipe.gan_mode == GanMode::Wasserstein {
        info!("as in the reference's models, --gan-mode wgangp applies no gradient penalty");
    }
    let loader = open_pictures(args)?;
    let mut run_args = args.common.run_args(&args.run);
    (run_args.log_dir).get_or_insert(Experiment::new(&args.common).folder.join("log"));
    let has_limit =
        run_args.memory_limit.is_some() || std::env::var_os("PLIMSOLL_MEMORY_LIMIT").is_some();
    if args.common.dataroot.is_none() {
        info!("no --dataroot, so this is a demonstration: plain animals become striped");
        if !has_limit && args.common.data.batch_size > 1 {
            info!("the memory limit is too small for the batch on purpose");
            run_args.memory_limit =
                Some(demo::tight_limit(args, &run_args, &first_batch(&loader)?)?);
        }
    }
    run_args.run(|run| {
        let mut learner = run.build(
            |device, trainer| Learner::new(args, device, trainer),
            |learner| learner.dry_run(&first_batch(&loader)?, usize::MAX),
        )?;
        if args.common.verbose {
            for (name, network) in learner.model.networks() {
                run.print(&format_args!("{name}\n{}", network.summary()));
            }
        }
        if run_args.dry_run {
            let batch = first_batch(&loader)?;
            let steps = run_args.steps.unwrap_or(u64::MAX);
            let steps =
                usize::try_from(steps.saturating_sub(Run::PLAYED_STEPS)).unwrap_or(usize::MAX);
            let needs = learner.dry_run(&batch, steps.saturating_mul(batch.len()))?;
            return run.play(&needs, || learner.step(&batch));
        }
        Training::start(args, run, learner, loader)?.run_and_save()
    })
}

fn open_pictures(args: &TrainArgs) -> Result<Loader<BothSides>> {
    let (common, data) = (&args.common, &args.common.data);
    let preprocess =
        |channels| Preprocess::for_training(data, channels, Sides::for_training(&common.networks));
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
        BothSides {
            sides,
            is_serial: data.serial_batches,
        },
        data.batch_size,
    )?;
    Ok(loader
        .shuffle(!data.serial_batches)
        .workers(common.num_threads))
}

fn first_batch(loader: &Loader<BothSides>) -> Result<Pairs> {
    loader.epoch(1, 0)?.next().unwrap_or(Ok(Vec::new()))
}

struct Training<'a> {
    args: &'a TrainArgs,
    run: &'a mut Run,
    learner: Learner<'a>,
    course: Course<BothSides>,
    experiment: Experiment,
    gallery: Gallery,
    /// The latest pair trained on, with its epoch, until the gallery has shown it.
    unshown: Option<(u64, (Image, Image))>,
}

impl<'a> Training<'a> {
    fn start(
        args: &'a TrainArgs,
        run: &'a mut Run,
        mut learner: Learner<'a>,
        loader: Loader<BothSides>,
    ) -> Result<Self> {
        let experiment = Experiment::new(&args.common);
        let (web, title) = (experiment.folder.join("web"), &args.common.name);
        let flags = (&args.common.data, &args.common.networks, &args.recipe);
        let mut course = Course::new(loader, run, &experiment.folder, &flags)?;
        let gallery = if args.progress.continue_train {
            let checkpoint = experiment.checkpoint(&args.common.saved_as());
            if checkpoint.exists() {
                course = course.resume(&checkpoint, &mut learner.trainer, &learner.model)?;
                learner.after_resuming()?;
            } else {
                experiment.load_networks(&args.common.saved_as(), &learner.model)?;
            }
            Gallery::reopen(web, title)
        } else {
            if experiment.checkpoint("latest").exists() {
                warn!(
                    "{} holds an earlier run, which the first save replaces; --continue-train resumes it",
                    experiment.folder.display()
                );
            }
            Gallery::new(web, title)
        };
        if let Some(epoch) = args.progress.epoch_count {
            course = course.starting_in_epoch(epoch.into());
        }
        // This also finds a folder that cannot be written before any work is done.
        let [a, b] = course.dataset().sides.each_ref().map(Side::len);
        course.log(&format!(
            "training on {a} and {b} pictures, in epochs {} to {}",
            course.epoch(),
            args.recipe.last_epoch()
        ))?;
        Ok(Self {
            args,
            run,
            learner,
            course,
            experiment,
            gallery: gallery.newest_first(),
            unshown: None,
        })
    }

    fn run_and_save(mut self) -> Result<()> {
        let outcome = self.train_epochs();
        Side::count_skipped(&self.course.dataset().sides);
        let saved = if self.course.is_worth_saving(self.run, &outcome) {
            self.save("latest")
        } else {
            Ok(())
        };
        if let (Err(_), Err(unsaved)) = (&outcome, &saved) {
            warn!("saving the steps so far failed too: {unsaved}");
        }
        outcome.and(saved)?;
        if let Some(page) = self.show()? {
            info!("sample pictures: {}", page.display());
        }
        Ok(())
    }

    fn train_epochs(&mut self) -> Result<()> {
        let last_epoch = self.args.recipe.last_epoch();
        self.run.expect_steps(self.course.steps_through(last_epoch));
        while self.course.epoch() <= last_epoch && !self.run.should_stop() {
            let epoch = self.course.epoch();
            self.run.set_stage(format!("epoch {epoch}/{last_epoch}"));
            self.learner.set_rate_for(epoch)?;
            self.step()?;
            let period = self.args.progress.save_epoch_freq;
            if self.course.epoch() > epoch
                && passes_multiple(epoch.saturating_sub(1), epoch, period)
            {
                self.save("latest")?;
                self.save(&epoch.to_string())?;
            }
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let (epoch, before) = (self.course.epoch(), self.course.samples());
        let report = self.course.step(self.run, |batch| {
            let report = self.learner.step(&batch)?;
            self.unshown = batch
                .into_held()
                .into_iter()
                .next()
                .map(|pair| (epoch, pair));
            Ok(report)
        })?;
        self.learner
            .track_loss(&report, self.course.epoch() > epoch)?;
        let (now, progress) = (self.course.samples(), &self.args.progress);
        if passes_multiple(before, now, progress.print_freq) {
            let (step, status) = (self.learner.trainer.steps(), self.run.status());
            self.course
                .log(&format!("epoch {epoch}  step {step}  {report}  {status}"))?;
        }
        if passes_multiple(before, now, progress.save_latest_freq) {
            self.save("latest")?;
            if progress.save_by_iter {
                self.save(&format!("iter_{now}"))?;
            }
        }
        if passes_multiple(before, now, progress.display_freq) {
            self.show()?;
        }
        Ok(())
    }

    /// The checkpoint goes first: it alone is enough to resume, wherever the writing stops.
    fn save(&mut self, epoch: &str) -> Result<()> {
        self.learner.before_saving()?;
        let Learner { trainer, model, .. } = &self.learner;
        self.course
            .save(&self.experiment.checkpoint(epoch), trainer, model)?;
        self.experiment.save_networks(epoch, model)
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
        self.gallery.show_curves(self.run);
        self.gallery.save().map(Some)
    }
}

/// Whether a count passed a multiple of `period` on its way from `before` to `now`.
fn passes_multiple(before: u64, now: u64, period: u64) -> bool {
    before.checked_div(period) != now.checked_div(period)
}
