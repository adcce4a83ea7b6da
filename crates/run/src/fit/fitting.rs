//! The fit loop as it runs.

use plimsoll_data::{Dataset, Sample};
use plimsoll_nn::Module;
use plimsoll_tensor::{Error, Result};
use plimsoll_trainer::{Step, Trainer};
use tracing::{info, warn};

use super::{Piece, Plan};
use crate::tolerate::try_twice;
use crate::{Course, Run, tolerate};

pub(super) const LATEST: &str = "latest.safetensors";
pub(super) const BEST: &str = "best.safetensors";

type Learn<'a, D> = &'a dyn Fn(&Step<'_, Piece<D>>, &Piece<D>) -> Result<()>;

pub(super) struct Fitting<'a, 'p, D: Dataset, M> {
    plan: Plan<'p>,
    course: Course<D>,
    run: &'a mut Run,
    trainer: &'a mut Trainer,
    model: &'a M,
    /// The steps after which the weights were last exported, and scored.
    exported: Option<u64>,
    scored: Option<u64>,
    /// Why the last epoch that beat the best checkpoint did not replace it.
    unsaved_best: Option<Error>,
}

impl<'a, 'p, D: Dataset<Sample: Sample>, M: Module> Fitting<'a, 'p, D, M> {
    pub(super) fn new(
        plan: Plan<'p>,
        course: Course<D>,
        run: &'a mut Run,
        trainer: &'a mut Trainer,
        model: &'a M,
    ) -> Self {
        Self {
            plan,
            course,
            run,
            trainer,
            model,
            exported: None,
            scored: None,
            unsaved_best: None,
        }
    }

    pub(super) fn train_and_save(mut self, learn: Learn<D>) -> Result<()> {
        let left = self.plan.last_step.saturating_sub(self.trainer.steps());
        let left = left.min(self.course.steps_through(self.plan.epochs));
        if left == 0 && self.plan.args.resume {
            info!("this run has taken all its steps already");
        }
        self.run.expect_steps(left);
        if !self.is_over() {
            self.trainer.check_room(&self.course.next_batch()?, learn)?;
        }
        let outcome = self.train(learn);
        if self.run.is_worth_saving(&outcome) {
            self.export();
        }
        let saved = match self.course.is_worth_saving(self.run, &outcome) {
            true => self.save(LATEST).or_else(|_| self.save(LATEST)),
            false => Ok(()),
        };
        if let (Err(_), Err(unsaved)) = (&outcome, &saved) {
            warn!("saving the steps so far failed too: {unsaved}");
        }
        outcome.and(saved)?;
        if self.scored != Some(self.trainer.steps()) {
            self.score()?;
        }
        if let Some(best) = self.course.standing().best.clone() {
            self.run.summarise("best_epoch", best.epoch)?;
            self.run.summarise("best_score", best.value)?;
        }
        self.unsaved_best.map_or(Ok(()), Err)
    }

    fn train(&mut self, learn: Learn<D>) -> Result<()> {
        // A run may have been stopped between an epoch's last step and its score.
        while self.end_epoch()? && !self.is_over() {
            self.run.set_stage(format!("epoch {}", self.course.epoch()));
            let report = self
                .course
                .step(self.run, |batch| self.trainer.step(&batch, learn))?;
            let steps = self.trainer.steps();
            if steps.is_multiple_of(self.plan.print_every) {
                let line = format!("step {steps}  {report}");
                self.run.print(&line);
                self.course.log_silently(&line);
            }
            let is_due = (self.plan.args.save_every).is_some_and(|every| steps % every == 0);
            // The ends of an epoch and of the run have their own saves.
            if (is_due || self.course.is_save_overdue())
                && self.course.ended_epoch().is_none()
                && !self.is_over()
            {
                tolerate(|| self.save(LATEST));
            }
        }
        if self.is_out_of_patience() {
            info!("stopping early, as the score has stopped improving");
        }
        Ok(())
    }

    fn is_over(&mut self) -> bool {
        self.course.epoch() > self.plan.epochs
            || self.trainer.steps() >= self.plan.last_step
            || self.is_out_of_patience()
            || self.run.should_stop()
    }

    fn is_out_of_patience(&mut self) -> bool {
        let waited = self.course.standing().epochs_without_gain();
        (self.plan.args.patience).is_some_and(|patience| waited >= patience.get())
    }

    /// Deals with an epoch that has just ended. Returns false if Ctrl-C left that for the next run.
    fn end_epoch(&mut self) -> Result<bool> {
        let judged = self.course.standing().judged;
        let Some(epoch) = self.course.ended_epoch().filter(|&epoch| epoch > judged) else {
            return Ok(true);
        };
        self.export();
        let Some(scores) = self.score()? else {
            return Ok(false);
        };
        if let Some(hook) = &mut self.plan.after_epoch {
            hook(self.trainer, &scores)?;
        }
        self.log(epoch, &scores)?;
        let (standing, first) = (
            self.course.standing(),
            self.plan.metrics.iter().zip(scores).next(),
        );
        standing.judged = epoch;
        let unbeaten = standing.best.clone();
        // The best goes first, so that no latest checkpoint names one that a kill has kept from being written.
        if first.is_some_and(|(metric, value)| standing.enter(metric, value)) {
            self.unsaved_best = try_twice(|| self.save(BEST)).err();
            if self.unsaved_best.is_some() {
                self.course.standing().best = unbeaten;
            }
        }
        tolerate(|| self.save(LATEST));
        Ok(true)
    }

    fn log(&mut self, epoch: u64, scores: &[f64]) -> Result<()> {
        let (steps, mut figures) = (self.trainer.steps(), self.course.take_mean_losses());
        for (metric, &score) in self.plan.metrics.iter().zip(scores) {
            let name = format!("held_out_{}", metric.name);
            self.run.scalar(&name, steps, score);
            figures.push((name, score));
        }
        let figures = figures
            .iter()
            .map(|(name, value)| format!("  {name} {value:.4}"));
        self.course.log(&format!(
            "epoch {epoch}  step {steps}{}",
            String::from_iter(figures)
        ))
    }

    /// Prints and summarises the scores of the weights as they are. Ctrl-C gives `None`.
    fn score(&mut self) -> Result<Option<Vec<f64>>> {
        self.scored = Some(self.trainer.steps());
        let Some(validate) = &self.plan.validate else {
            return Ok(Some(Vec::new()));
        };
        self.run.set_stage("scoring");
        let Some(scores) = validate(self.run, self.trainer, &self.plan.metrics)? else {
            return Ok(None);
        };
        let mut words = Vec::new();
        for (metric, &score) in self.plan.metrics.iter().zip(&scores) {
            self.run.summarise(&metric.name, score)?;
            words.push(metric.in_words(score));
        }
        let within = || {
            format!(
                "{}, after step {}",
                self.course.epoch(),
                self.trainer.steps()
            )
        };
        let epoch = self
            .course
            .ended_epoch()
            .map_or_else(within, |epoch| epoch.to_string());
        self.run
            .print(&format!("epoch {epoch}: {}", words.join(", ")));
        Ok(Some(scores))
    }

    fn export(&mut self) {
        let steps = Some(self.trainer.steps());
        if let Some(path) = self
            .plan
            .args
            .save
            .as_ref()
            .filter(|_| self.exported != steps)
        {
            self.run.save(path, |path| {
                self.model
                    .save_weights_with_metadata(path, &self.plan.metadata)
            });
        }
        self.exported = steps;
    }

    fn save(&mut self, name: &str) -> Result<()> {
        let Some(out) = &self.plan.args.out else {
            return Ok(());
        };
        self.course.save(&out.join(name), self.trainer, self.model)
    }
}
