//! `llm train`.

use std::path::{Path, PathBuf};

use plimsoll::data::{Dataset, Loader};
use plimsoll::nn::Lora;
use plimsoll::prelude::*;
use plimsoll::program::{Course, Run, check_writable, tolerate};
use plimsoll::{DryRun, OptimizerId, StepReport};
use tracing::{info, warn};

use crate::adapter::{self, Adapter};
use crate::args::{Decay, LoraArgs, Recipe, TrainArgs};
use crate::data::{self, Data, Row, Tally};
use crate::demo::{self, Demo};
use crate::eval::{LOSS, mean_loss, validate};
use crate::model::{IGNORED, Model};
use crate::pretrained::{self, Pretrained};

pub const CHECKPOINT: &str = "checkpoint.safetensors";
const LOG: &str = "loss_log.txt";

pub fn train(args: &TrainArgs) -> Result<()> {
    let (recipe, out) = (&args.recipe, args.out()?);
    let demo = recipe.model.is_none().then(Demo::new).transpose()?;
    let (pretrained, data_path) = match (&recipe.model, &recipe.data, &demo) {
        (Some(model), Some(data), _) => (Pretrained::find(model)?, data.into()),
        (None, None, Some(demo)) if args.adapter.is_none() && args.lora == LoraArgs::default() => {
            (demo.pretrained()?, demo.data())
        }
        (None, ..) => {
            return Err(Error::Input(
                "--data, --adapter and the LoRA flags need a --model".into(),
            ));
        }
        _ => return Err(Error::Input("--model needs --data to train on".into())),
    };
    let adapter = match (&args.adapter, recipe.full) {
        (None, true) if args.lora == LoraArgs::default() => None,
        (_, true) => return Err(Error::Input("--full takes neither --adapter nor the LoRA flags; `llm merge` adds an adapter into its model".into())),
        (Some(folder), _) if !args.resume => Some(Adapter::read_with(folder, &args.lora)?),
        _ => Some(Adapter::new(&args.lora)?),
    };
    let run_args = pretrained
        .guard(&args.run, Some(&out))?
        .reading(adapter::files(args.adapter.as_deref()));
    let mut run_args = run_args.reading(recipe.data.iter().chain(&recipe.val_data));
    run_args.log_dir.get_or_insert(out.join("log"));
    run_args.run(|run| {
        let length = pretrained.length(recipe.batches.length);
        let loader = |path: &Path| {
            Loader::new(
                Data::open(path, &pretrained.tokenizer, length, &args.run)?,
                recipe.batches.batch_size,
            )
        };
        let training = loader(&data_path)?
            .shuffle_lazily()
            .whole_batches()
            .seed(args.run.seed);
        let validation = recipe
            .val_data
            .as_ref()
            .map(|path| loader(path.as_ref()))
            .transpose()?;
        let first_batch = data::rows(
            &training
                .epoch(1, 0)?
                .next()
                .transpose()?
                .unwrap_or_default(),
        );
        let steps = recipe
            .epochs
            .saturating_mul(training.batches_per_epoch() as u64);
        let setup = Setup {
            args,
            out,
            pretrained,
            adapter,
            validation,
        };
        let mut learner = run.build(
            |device, trainer| setup.learner(device, trainer, steps),
            |learner| learner.dry_run(&first_batch),
        )?;
        if args.run.dry_run {
            return run.play(&learner.dry_run(&first_batch)?, || {
                learner.step(&first_batch)
            });
        }
        let course = setup.course(run, training, &mut learner)?;
        let mut training = Training {
            setup: &setup,
            run,
            learner,
            course,
            tally: Tally::default(),
            validated_step: None,
        };
        training.run_and_save()?;
        match demo.is_some() && !training.run.is_interrupted() {
            true => demo::show_answers(training.run, &setup.pretrained, &training.learner.model),
            false => Ok(()),
        }
    })
}

struct Setup<'a> {
    args: &'a TrainArgs,
    out: PathBuf,
    pretrained: Pretrained,
    /// With `--full` there is none.
    adapter: Option<Adapter>,
    validation: Option<Loader<Data>>,
}

struct Learner {
    model: Model,
    lora: Option<Lora>,
    trainer: Trainer,
    optimizer: OptimizerId,
}

impl Recipe {
    fn rate(&self) -> f64 {
        self.lr.unwrap_or(if self.full { 2e-5 } else { 2e-4 })
    }
}

impl Setup<'_> {
    fn learner(&self, device: &Device, mut trainer: Trainer, steps: u64) -> Result<Learner> {
        let (recipe, model) = (&self.args.recipe, self.pretrained.model(device)?);
        let schedule = match recipe.lr_schedule {
            Decay::Constant => Schedule::constant(),
            Decay::Cosine => Schedule::cosine(steps.saturating_sub(recipe.warmup_steps).max(1)),
        };
        let mut adamw = AdamW::new(recipe.rate())
            .weight_decay(0.0)
            .schedule(schedule.warm_up(recipe.warmup_steps));
        if recipe.clip_norm != 0.0 {
            adamw = adamw.clip_norm(recipe.clip_norm);
        }
        let lora = self
            .adapter
            .as_ref()
            .map(|adapter| adapter.attach(&model))
            .transpose()?;
        let optimizer = match &lora {
            Some(lora) => trainer.optimizer(adamw, lora)?,
            None => model
                .unfreeze()
                .and_then(|()| trainer.optimizer(adamw, &model))?,
        };
        model.name_layers();
        trainer.refer_to_frozen_weights();
        Ok(Learner {
            model,
            lora,
            trainer,
            optimizer,
        })
    }

    fn course(
        &self,
        run: &Run,
        loader: Loader<Data>,
        learner: &mut Learner,
    ) -> Result<Course<Data>> {
        let (args, checkpoint) = (self.args, self.out.join(CHECKPOINT));
        check_writable(&checkpoint)?;
        let provenance = loader.dataset().provenance().samples(
            "the model's config or tokenizer",
            self.pretrained.settings(),
        );
        let lora = self.adapter.as_ref().map(Adapter::flags);
        let mut course =
            Course::new(loader, run, &self.out, &(&args.recipe, lora))?.provenance(provenance);
        let mut earlier = Vec::new();
        if args.resume {
            course = course.resume(&checkpoint, &mut learner.trainer, &learner.model)?;
            learner
                .trainer
                .set_learning_rate(&learner.optimizer, args.recipe.rate())?;
        } else {
            earlier.extend([CHECKPOINT, LOG, adapter::CONFIG, adapter::WEIGHTS]);
            let holds_model = [pretrained::WEIGHTS, pretrained::INDEX]
                .iter()
                .any(|name| self.out.join(name).exists());
            if holds_model && !args.recipe.full && !checkpoint.exists() {
                // transformers would put the adapter on that one.
                return Err(Error::bad_file(
                    &self.out,
                    "holds another model; --out needs a folder of its own",
                ));
            }
            if args.recipe.full || holds_model {
                earlier.extend(
                    [pretrained::CONFIG, pretrained::WEIGHTS]
                        .into_iter()
                        .chain(pretrained::COMPANIONS),
                );
            }
        }
        course.keep_earlier(run, &earlier)?;
        if course.holds_earlier() {
            warn!(
                "{} holds an earlier run, which the first save moves aside; --resume goes on with it instead",
                self.out.display()
            );
        }
        Ok(course)
    }

    /// The adapter, or the whole model.
    fn export(&self, learner: &Learner) -> Result<()> {
        if let Some((adapter, lora)) = self.adapter.as_ref().zip(learner.lora.as_ref()) {
            return adapter.write(
                lora,
                self.args.recipe.model.as_deref().unwrap_or_default(),
                &self.out,
            );
        }
        learner
            .model
            .save_weights(self.out.join(pretrained::WEIGHTS))?;
        (self.pretrained.companions())
            .try_for_each(|name| self.pretrained.write_companion(name, &self.out.join(name)))
    }
}

impl Learner {
    /// A batch in which nothing counts has no loss, and moves no weight.
    fn step(&mut self, batch: &Vec<Row>) -> Result<StepReport> {
        if batch
            .iter()
            .flat_map(|(_, targets)| targets)
            .all(|&target| target == IGNORED)
        {
            return self.trainer.evaluate(batch, |_, _| Ok(()));
        }
        (self.trainer).step(batch, |step, piece| {
            step.minimize(&self.optimizer, mean_loss(&self.model, step, piece)?)
        })
    }

    fn dry_run(&self, batch: &Vec<Row>) -> Result<DryRun> {
        (self.trainer).dry_run(batch, |step, piece| {
            step.minimize(&self.optimizer, mean_loss(&self.model, step, piece)?)
        })
    }
}

struct Training<'a> {
    setup: &'a Setup<'a>,
    run: &'a mut Run,
    learner: Learner,
    course: Course<Data>,
    tally: Tally,
    validated_step: Option<u64>,
}

impl Training<'_> {
    fn run_and_save(&mut self) -> Result<()> {
        let steps = self.course.steps_through(self.setup.args.recipe.epochs);
        let trained = self
            .learner
            .model
            .parameters()
            .into_iter()
            .filter(|(_, it)| !it.is_frozen());
        let trained: usize = trained
            .map(|(_, it)| it.shape().iter().product::<usize>())
            .sum();
        info!(
            "training {trained} weights on {} samples; {steps} steps remain",
            self.course.dataset().len()
        );
        self.run.expect_steps(steps);
        let outcome = self.train_steps();
        self.log_loss()?;
        self.tally.warn_of_cuts(self.course.dataset());
        self.run.summarise("truncated", self.tally.cut)?;
        if self.course.is_worth_saving(self.run, &outcome) {
            let saved = self.save().or_else(|_| self.save());
            if let (Err(_), Err(unsaved)) = (&outcome, &saved) {
                warn!("saving the steps so far failed too: {unsaved}");
            }
            return outcome.and(saved).and_then(|()| self.validate());
        }
        outcome.and_then(|()| self.validate())
    }

    fn train_steps(&mut self) -> Result<()> {
        let args = self.setup.args;
        if args.resume {
            // The last run may have been killed before it had done all that follows its checkpoint.
            self.course
                .export_again(|_| self.setup.export(&self.learner));
            self.end_epoch()?;
        }
        while !self.is_over() {
            self.run.set_stage(format!("epoch {}", self.course.epoch()));
            let had_cuts = self.tally.cut > 0;
            let report = self.course.step(self.run, |samples| {
                let report = self.learner.step(&data::rows(samples.held()))?;
                self.tally.add(samples.held());
                Ok(report)
            })?;
            if !had_cuts && !self.is_over() {
                self.tally.warn_of_cuts(self.course.dataset());
            }
            let (steps, has_learnt) = (self.learner.trainer.steps(), report.loss(LOSS).is_some());
            if steps == 0 && self.course.ended_epoch().is_some() {
                return Err(Error::Input(
                    "the data has no token that counts within --length".into(),
                ));
            }
            if has_learnt && steps.is_multiple_of(args.print_freq) {
                self.log_loss()?;
            }
            // The end has its own save.
            let is_due = has_learnt && steps.is_multiple_of(args.save_freq);
            if (is_due || self.course.is_save_overdue()) && !self.is_over() {
                tolerate(|| self.save());
            }
            self.end_epoch()?;
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.course.epoch() > self.setup.args.recipe.epochs || self.run.should_stop()
    }

    fn end_epoch(&mut self) -> Result<()> {
        match self.course.ended_epoch().is_some() && !self.is_over() {
            true => self.validate(),
            false => Ok(()),
        }
    }

    fn log_loss(&mut self) -> Result<()> {
        let Some(mean) = self.course.take_mean_loss(LOSS) else {
            return Ok(());
        };
        self.course.log(&format!(
            "step {}  {LOSS} {mean:.6}  {}",
            self.learner.trainer.steps(),
            self.run.status()
        ))
    }

    fn save(&mut self) -> Result<()> {
        let (setup, learner) = (self.setup, &self.learner);
        (self.course).save_and_export(
            &setup.out.join(CHECKPOINT),
            &learner.trainer,
            &learner.model,
            |_| setup.export(learner),
        )
    }

    fn validate(&mut self) -> Result<()> {
        let Learner { trainer, model, .. } = &mut self.learner;
        let step = trainer.steps();
        let Some(loader) = self
            .setup
            .validation
            .as_ref()
            .filter(|_| self.validated_step.replace(step) != Some(step))
        else {
            return Ok(());
        };
        self.run.set_stage("scoring");
        let Some(loss) = validate(self.run, trainer, model, loader)? else {
            return Ok(());
        };
        self.run.scalar("val_loss", step, loss);
        self.run.summarise("val_loss", loss)?;
        self.course.log(&format!("step {step}  val_loss {loss:.6}"))
    }
}
