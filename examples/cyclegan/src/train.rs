//! `cyclegan train`.

use std::path::PathBuf;

use plimsoll::data::{Image, Loader};
use plimsoll::program::{Course, Gallery, Run, check_writable, tolerate};
use plimsoll::{Error, Module, Result};
use tracing::{info, warn};

use crate::args::{GanMode, ModelKind, ProgressArgs, TrainArgs};
use crate::demo;
use crate::files::{Experiment, LATEST};
use crate::learner::{Learner, Pairs};
use crate::networks::Sides;
use crate::pictures::{BothSides, Side};
use crate::preprocess::Preprocess;

const WEB: &str = "web";
const LOSS_LOG: &str = "loss_log.txt";

pub fn train(args: &TrainArgs) -> Result<()> {
    if args.common.model == ModelKind::OneGenerator {
        return Err(Error::Input("--model test is for `cyclegan test`".into()));
    }
    if args.common.model == ModelKind::Pix2Pix && args.recipe.pool_size > 0 {
        info!("pix2pix keeps no earlier fakes, so --pool-size does nothing");
    }
    match (
        args.recipe.gan_mode == GanMode::Wasserstein,
        args.recipe.lambda_gp > 0.0,
    ) {
        (true, false) => info!(
            "as in the reference's models, --gan-mode wgangp applies no gradient penalty; --lambda-gp 10 adds one"
        ),
        (false, true) => return Err(Error::Input("--lambda-gp needs --gan-mode wgangp".into())),
        _ => {}
    }
    let loader = open_pictures(args)?;
    let folder = Experiment::new(&args.common).folder;
    let mut run_args = args.common.run_args(&args.run).writing_in([&folder]);
    (run_args.log_dir).get_or_insert(folder.join("log"));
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
        check_writable(&experiment.checkpoint(LATEST))?;
        let flags = (&args.common.data, &args.common.networks, &args.recipe);
        let data = loader.dataset().provenance();
        let mut course = Course::new(loader, run, &experiment.folder, &flags)?.provenance(data);
        let (progress, saved_as) = (&args.progress, args.common.saved_as());
        let checkpoint = experiment.checkpoint(&saved_as);
        let is_resumed = progress.continue_train && checkpoint.exists();
        if is_resumed {
            course = course.resume(&checkpoint, &mut learner.trainer, &learner.model)?;
            learner.after_resuming()?;
        } else if progress.continue_train {
            experiment.load_networks(&saved_as, &learner.model)?;
        }
        let is_latest = is_resumed && experiment.is_latest(&saved_as);
        if is_latest {
            course.export_again(|course| experiment.export(&learner.model, &due(progress, course)));
        }
        let saved_epoch = course.epoch();
        if let Some(epoch) = progress.epoch_count {
            course = course.starting_in_epoch(epoch.into());
        }

        let mut earlier = experiment.saves(|epoch| {
            !is_resumed || (epoch == LATEST && !is_latest) || is_still_to_come(epoch, &course)
        })?;
        let goes_back = !is_resumed || !earlier.is_empty() || course.epoch() < saved_epoch;
        if !earlier.is_empty() {
            let hint = ["; --continue-train resumes it", ""][usize::from(progress.continue_train)];
            let folder = experiment.folder.display();
            warn!(
                "{folder} holds an earlier run, which the first save or picture moves aside{hint}"
            );
        }
        let (web, title) = (experiment.folder.join(WEB), &args.common.name);
        let gallery = if goes_back {
            earlier.extend([WEB, LOSS_LOG].map(String::from));
            Gallery::new(web, title)
        } else {
            Gallery::reopen(web, title)
        };
        course.keep_earlier(run, &earlier)?;
        let [a, b] = course.dataset().sides.each_ref().map(Side::len);
        let (first, last) = (course.epoch(), args.recipe.last_epoch());
        if first <= last {
            course.log(&format!(
                "training on {a} and {b} pictures, in epochs {first} to {last}"
            ))?;
        } else {
            info!(
                "all {last} epochs are done; raise --n-epochs or --n-epochs-decay to train further"
            );
        }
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
        // What is shown comes before the save, so that a resumed run owes no picture.
        let page = outcome.is_ok().then(|| self.show()).flatten();
        let saved = if self.course.is_worth_saving(self.run, &outcome) {
            self.save().or_else(|_| self.save())
        } else {
            Ok(())
        };
        if let (Err(_), Err(unsaved)) = (&outcome, &saved) {
            warn!("saving the steps so far failed too: {unsaved}");
        }
        outcome.and(saved)?;
        if let Some(page) = page {
            info!("sample pictures: {}", page.display());
        }
        Ok(())
    }

    fn train_epochs(&mut self) -> Result<()> {
        let last_epoch = self.args.recipe.last_epoch();
        self.run.expect_steps(self.course.steps_through(last_epoch));
        while !self.is_over() {
            let epoch = self.course.epoch();
            self.run.set_stage(format!("epoch {epoch}/{last_epoch}"));
            self.learner.set_rate_for(epoch)?;
            self.step()?;
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.course.epoch() > self.args.recipe.last_epoch() || self.run.should_stop()
    }

    fn step(&mut self) -> Result<()> {
        let epoch = self.course.epoch();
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
        let progress = &self.args.progress;
        if self.course.has_passed(progress.print_freq) {
            let (step, status) = (self.learner.trainer.steps(), self.run.status());
            self.course
                .log(&format!("epoch {epoch}  step {step}  {report}  {status}"))?;
        }
        // The end has its own picture and save.
        if self.is_over() {
            return Ok(());
        }
        if self.course.has_passed(progress.display_freq) {
            self.show();
        }
        if self.course.has_passed(progress.save_latest_freq)
            || !due(progress, &self.course).is_empty()
            || self.course.is_save_overdue()
        {
            tolerate(|| self.save());
        }
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        self.learner.before_saving()?;
        let (Learner { trainer, model, .. }, experiment) = (&self.learner, &self.experiment);
        let export = |course: &_| experiment.export(model, &due(&self.args.progress, course));
        (self.course).save_and_export(&experiment.checkpoint(LATEST), trainer, model, export)
    }

    /// Brings the gallery up to date, and returns its page if there is one.
    fn show(&mut self) -> Option<PathBuf> {
        if self.args.progress.no_html || (self.unshown.is_none() && self.course.holds_earlier()) {
            return None;
        }
        let row = self
            .unshown
            .take()
            .and_then(|(epoch, pair)| Some((epoch, tolerate(|| self.learner.show(&pair))?)));
        self.gallery.show_curves(self.run);
        tolerate(|| {
            self.course.move_earlier()?;
            if let Some((epoch, pictures)) = &row {
                let heading = format!("epoch {epoch}, step {}", self.learner.trainer.steps());
                (self.gallery).add(&format!("epoch{epoch:03}"), &heading, pictures)?;
            }
            self.gallery.save()
        })
    }
}

/// The names besides `latest` under which the last step is to be saved.
fn due(progress: &ProgressArgs, course: &Course<BothSides>) -> Vec<String> {
    let period = progress.save_epoch_freq;
    let epoch = (course.ended_epoch()).filter(|&epoch| epoch > 0 && epoch.is_multiple_of(period));
    let samples = (progress.save_by_iter && course.has_passed(progress.save_latest_freq))
        .then(|| format!("iter_{}", course.samples()));
    Vec::from_iter(epoch.iter().map(u64::to_string).chain(samples))
}

/// Whether the course may yet make a save of this name.
fn is_still_to_come(name: &str, course: &Course<BothSides>) -> bool {
    match name.strip_prefix("iter_") {
        Some(samples) => samples
            .parse()
            .is_ok_and(|samples: u64| samples > course.samples()),
        None => name.parse().is_ok_and(|epoch: u64| epoch >= course.epoch()),
    }
}
