//! `hourglass train`.

use plimsoll::Result;
use plimsoll::program::{Course, Gallery, Run, check_writable, tolerate};
use tracing::{info, warn};

use crate::args::{Recipe, TrainArgs};
use crate::augment::Augmented;
use crate::folder::{RUN_FILES, RunFolder};
use crate::model::{LOSS, Learner, Model};
use crate::score::Score;
use crate::setup::Setup;
use crate::{demo, eval, weights};

/// What `--lr-drop-step` leaves of the rate.
const DROPPED_RATE: f64 = 0.2;
/// The page follows the same few people through the run.
const SHOWN_PEOPLE: usize = 4;

pub fn train(args: &TrainArgs) -> Result<()> {
    let setup = Setup::new(args)?;
    let first_batch = || {
        setup
            .loader()?
            .epoch(1, 0)?
            .next()
            .unwrap_or(Ok(Vec::new()))
            .map(Into::into)
    };
    let inputs = [
        &args.recipe.annotations,
        &args.recipe.val_annotations,
        &args.weights,
    ];
    let run_args = args.run.clone().reading(inputs.into_iter().flatten());
    let mut run_args = run_args.writing_in([&args.out]);
    (run_args.log_dir).get_or_insert(RunFolder::new(&args.out).curves());
    run_args.run(|run| {
        let mut learner = run.build(
            |device, trainer| setup.learner(device, trainer),
            |learner| learner.dry_run(&first_batch()?),
        )?;
        if args.run.dry_run {
            let batch = first_batch()?;
            return run.play(&learner.dry_run(&batch)?, || {
                learner.step(&batch, args.recipe.lr)
            });
        }
        Training::start(&setup, run, learner)?.run_and_save()
    })
}

impl Recipe {
    fn rate_after(&self, steps: u64) -> f64 {
        self.lr
            * if steps < self.lr_drop_step {
                1.0
            } else {
                DROPPED_RATE
            }
    }
}

struct Training<'a> {
    setup: &'a Setup<'a>,
    run: &'a mut Run,
    learner: Learner,
    course: Course<Augmented>,
    folder: RunFolder,
    gallery: Gallery,
    shown_step: Option<u64>,
}

impl<'a> Training<'a> {
    fn start(setup: &'a Setup<'a>, run: &'a mut Run, mut learner: Learner) -> Result<Self> {
        let (
            args,
            Model {
                network, trainer, ..
            },
        ) = (setup.args, &mut learner.model);
        let (folder, title) = (RunFolder::new(&args.out), args.out.to_string_lossy());
        check_writable(&folder.checkpoint())?;
        check_writable(&folder.weights())?;
        let mut course = Course::new(
            setup.loader()?,
            run,
            &args.out,
            &(setup.recipe(), args.augmentation),
        )?
        .provenance(setup.training.provenance());
        let gallery = if args.resume {
            course = course.resume(&folder.checkpoint(), trainer, network)?;
            Gallery::reopen(folder.web(), title)
        } else {
            Gallery::new(folder.web(), title)
        };
        let has_earlier_run = !args.resume && folder.holds_a_run();
        course.keep_earlier(run, if has_earlier_run { &RUN_FILES } else { &[] })?;
        if has_earlier_run {
            warn!(
                "{} holds an earlier run, which the first save moves aside; --resume goes on with it instead",
                args.out.display()
            );
        }
        if !args.resume && !has_earlier_run {
            folder.remove_log();
        }
        let last_step = (trainer
            .steps()
            .saturating_add(args.run.steps.unwrap_or(u64::MAX)))
        .min(args.recipe.total_steps);
        course.log(&format!(
            "training on {} people with --stacks {} --channels {} --input-size {} --batch-size {}, from step {} to {last_step}",
            setup.training.len(),
            setup.shape.stacks,
            setup.shape.channels,
            setup.input_size,
            args.recipe.batch_size,
            trainer.steps()
        ))?;
        Ok(Self {
            setup,
            run,
            learner,
            course,
            folder,
            gallery: gallery.newest_first(),
            shown_step: None,
        })
    }

    fn run_and_save(mut self) -> Result<()> {
        let first_step = self.steps();
        self.run.expect_steps(
            self.setup
                .args
                .recipe
                .total_steps
                .saturating_sub(first_step),
        );
        let outcome = self.train_steps();
        self.setup.training.count_unreadable();
        self.log_loss()?;
        let saved = if self.course.is_worth_saving(self.run, &outcome) {
            self.save().or_else(|_| self.save())
        } else {
            Ok(())
        };
        if let (Err(_), Err(unsaved)) = (&outcome, &saved) {
            warn!("saving the steps so far failed too: {unsaved}");
        }
        outcome.and(saved)?;
        // Stopped before the first step, so there is nothing of this run to show.
        if self.course.holds_earlier() || !self.folder.weights().exists() {
            return Ok(());
        }
        self.show();
        if let Some(score) = self.validate()? {
            self.run.print(&score);
            score.summarise(self.run)?;
        }
        info!("weights: {}", self.folder.weights().display());
        if !self.setup.args.progress.no_html {
            self.gallery.show_curves(self.run);
            if let Some(page) = tolerate(|| self.gallery.save()) {
                info!("sample pictures: {}", page.display());
            }
        }
        Ok(())
    }

    fn train_steps(&mut self) -> Result<()> {
        let TrainArgs {
            recipe, progress, ..
        } = self.setup.args;
        if self.setup.args.resume {
            // The last run may have been killed before it had done all that follows its checkpoint.
            (self.course).export_again(|_| save_weights(&self.learner.model, &self.folder));
            self.report()?;
        }
        while !self.is_over() {
            self.run.set_stage(format!("epoch {}", self.course.epoch()));
            let rate = recipe.rate_after(self.steps());
            self.course
                .step(self.run, |batch| self.learner.step(&batch, rate))?;
            if self.steps().is_multiple_of(progress.print_freq) {
                self.log_loss()?;
            }
            // The end has its own save.
            let is_due = self.steps().is_multiple_of(progress.save_freq);
            if (is_due || self.course.is_save_overdue()) && !self.is_over() {
                tolerate(|| self.save());
            }
            self.report()?;
        }
        Ok(())
    }

    /// The pictures and the score that are due after this step, unless the end will give them.
    fn report(&mut self) -> Result<()> {
        let (progress, steps) = (&self.setup.args.progress, self.steps());
        if steps == 0 || self.is_over() {
            return Ok(());
        }
        if steps.is_multiple_of(progress.save_freq) {
            self.show();
        }
        if steps.is_multiple_of(progress.eval_freq) {
            self.validate()?;
        }
        Ok(())
    }

    fn steps(&self) -> u64 {
        self.learner.model.trainer.steps()
    }

    fn is_over(&self) -> bool {
        self.steps() >= self.setup.args.recipe.total_steps || self.run.should_stop()
    }

    fn log_loss(&mut self) -> Result<()> {
        let Some(mean) = self.course.take_mean_loss(LOSS) else {
            return Ok(());
        };
        self.course.log(&format!(
            "step {}  {LOSS} {mean:.6}  {}",
            self.steps(),
            self.run.status()
        ))
    }

    fn save(&mut self) -> Result<()> {
        let (model, folder) = (&self.learner.model, &self.folder);
        let export = |_: &_| save_weights(model, folder);
        (self.course).save_and_export(&folder.checkpoint(), &model.trainer, &model.network, export)
    }

    fn validate(&mut self) -> Result<Option<Score<'a>>> {
        let recipe = &self.setup.args.recipe;
        let is_worth_it =
            recipe.annotations.is_some() || self.steps() >= demo::STEPS_BEFORE_SCORING;
        let Some(people) = self.setup.validation.as_ref().filter(|_| is_worth_it) else {
            return Ok(None);
        };
        self.run.set_stage("scoring");
        // The mirrored pass doubles the batch.
        let score = eval::validate(
            self.run,
            &mut self.learner.model,
            people,
            recipe.batch_size.div_ceil(2),
        )?;
        if let Some((score, pck)) = score.as_ref().and_then(|score| Some((score, score.pck()?))) {
            self.run.scalar(&score.metric(), self.steps(), pck);
            self.course.log(&format!(
                "step {}  {} {pck:.4}",
                self.steps(),
                score.metric()
            ))?;
        }
        if let Some((name, figure)) = score.iter().flat_map(Score::precisions).next() {
            self.run.scalar(name, self.steps(), figure);
        }
        Ok(score)
    }

    fn show(&mut self) {
        let step = Some(self.steps());
        if !self.setup.args.progress.no_html
            && self.shown_step != step
            && tolerate(|| self.add_row()).is_some()
        {
            self.shown_step = step;
        }
    }

    /// Adds a row to the page. The first row has the labels.
    fn add_row(&mut self) -> Result<()> {
        self.course.move_earlier()?;
        let step = self.steps();
        let people = self
            .setup
            .validation
            .as_ref()
            .unwrap_or(&self.setup.training);
        let mut found = Vec::new();
        for batch in eval::crops(people, SHOWN_PEOPLE, self.setup.input_size, 1)? {
            found.extend(eval::find(&mut self.learner.model, people, batch?)?.0);
        }
        let mut add_row = |name: &str, heading: &str, is_labels: bool| {
            let captions = Vec::from_iter((1..=found.len()).map(|number| number.to_string()));
            let pictures = captions
                .iter()
                .zip(&found)
                .map(|(caption, (index, keypoints))| {
                    let keypoints = Some(&keypoints[..]).filter(|_| !is_labels);
                    Ok((caption.as_str(), eval::drawing(people, *index, keypoints)?))
                });
            self.gallery
                .add(name, heading, &pictures.collect::<Result<Vec<_>>>()?)
        };
        if self.shown_step.is_none() {
            add_row("labels", "labels", true)?;
        }
        add_row(&format!("step{step:06}"), &format!("step {step}"), false)?;
        self.gallery.show_curves(self.run);
        self.gallery.save().map(drop)
    }
}

fn save_weights(model: &Model, folder: &RunFolder) -> Result<()> {
    weights::save(
        &model.network,
        &model.skeleton,
        model.input_size,
        &folder.weights(),
    )
}
