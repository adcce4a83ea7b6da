//! The whole loop of a supervised program.

mod args;
mod fitting;
mod metric;
mod standing;
mod validation;

use std::collections::BTreeMap;
use std::fmt::Display;

use plimsoll_data::{Dataset, Loader, Sample};
use plimsoll_nn::Module;
use plimsoll_tensor::{Error, Result, Tensor};
use plimsoll_trainer::{Step, Trainer};

use crate::epoch_loop::loss_log;
use crate::{Course, Provenance, Run};
pub use args::FitArgs;
use fitting::{BEST, Fitting, LATEST};
pub use metric::Metric;
pub(crate) use standing::Standing;

/// What it writes in `--out`, beside the curves.
const FILES: [&str; 3] = [LATEST, BEST, loss_log::NAME];

type Piece<D> = <<D as Dataset>::Sample as Sample>::Stacked;
type Validate<'a> = Box<dyn Fn(&Run, &mut Trainer, &[Metric]) -> Result<Option<Vec<f64>>> + 'a>;
type Hook<'a> = Box<dyn FnMut(&mut Trainer, &[f64]) -> Result<()> + 'a>;

/// Trains for some epochs, with validation, the best and the latest checkpoint, early stopping, exact
/// resuming, logs, dry runs and ranks, as its [flags](FitArgs) ask. The guide has a whole program.
#[must_use]
pub struct Fit<'a, D> {
    training: Loader<D>,
    flags: BTreeMap<String, String>,
    provenance: Provenance,
    plan: Plan<'a>,
}

/// What the loop needs once it has started.
struct Plan<'a> {
    args: &'a FitArgs,
    epochs: u64,
    last_step: u64,
    metrics: Vec<Metric<'a>>,
    validate: Option<Validate<'a>>,
    after_epoch: Option<Hook<'a>>,
    metadata: BTreeMap<String, String>,
    print_every: u64,
}

impl<'a, D: Dataset<Sample: Sample>> Fit<'a, D> {
    /// So many passes over the `training` data. The loader takes the run's seed.
    pub fn new(args: &'a FitArgs, training: Loader<D>, epochs: u64) -> Self {
        let plan = Plan {
            args,
            epochs,
            last_step: u64::MAX,
            metrics: Vec::new(),
            validate: None,
            after_epoch: None,
            metadata: BTreeMap::new(),
            print_every: 0,
        };
        let batch_size = training.batch_size();
        let fit = Self {
            training,
            flags: BTreeMap::new(),
            provenance: Provenance::default(),
            plan,
        };
        fit.flag("epochs", epochs).flag("batch-size", batch_size)
    }

    /// The steps of the whole run, for a schedule.
    pub fn steps(&self) -> u64 {
        self.plan
            .epochs
            .saturating_mul(self.training.batches_per_epoch() as u64)
            .min(self.plan.last_step)
    }

    /// Scores the model after each epoch, and wherever `--steps` stops it. `predict` gives the outputs and the targets for
    /// a piece of the `held_out` data, in evaluation mode. The first metric decides which epoch is best.
    pub fn validate<V: Dataset<Sample: Sample>>(
        mut self,
        held_out: Loader<V>,
        metrics: impl IntoIterator<Item = Metric<'a>>,
        predict: impl Fn(&Piece<V>) -> Result<(Tensor, Tensor)> + 'a,
    ) -> Self {
        self.plan.metrics = metrics.into_iter().collect();
        self.plan.validate = Some(Box::new(move |run, trainer, metrics| {
            validation::validate(run, trainer, &held_out, metrics, &predict)
        }));
        self
    }

    /// Calls `hook` with each epoch's scores, before its checkpoint: to tell a plateau, say, or to draw samples.
    pub fn after_epoch(
        mut self,
        hook: impl FnMut(&mut Trainer, &[f64]) -> Result<()> + 'a,
    ) -> Self {
        self.plan.after_epoch = Some(Box::new(hook));
        self
    }

    /// Records a flag that decides what is learnt, such as `"lr"`. Resuming warns if it differs, as it does for the epochs and the batch size.
    pub fn flag(mut self, name: &str, value: impl Display) -> Self {
        self.flags.insert(name.into(), value.to_string());
        self
    }

    /// Ends the run once the trainer has taken so many `steps`, even within an epoch.
    pub fn until(mut self, steps: u64) -> Self {
        self.plan.last_step = steps;
        self
    }

    /// What the data is, as for [`Course::provenance`].
    pub fn provenance(self, provenance: Provenance) -> Self {
        Self { provenance, ..self }
    }

    /// Names what the model's outputs stand for, such as its `"classes"`. The file of `--save` lists them in its
    /// metadata, one a line, and resuming with others is refused. Call it after any [`provenance`](Self::provenance).
    pub fn labels(mut self, kind: &str, labels: &[String]) -> Self {
        self.plan.metadata.insert(kind.into(), labels.join("\n"));
        Self {
            provenance: self.provenance.labels(kind, labels),
            ..self
        }
    }

    /// Prints and logs a step's losses every so many `steps`.
    pub fn print_every(mut self, steps: u64) -> Self {
        self.plan.print_every = steps;
        self
    }

    /// Trains with `learn`, the closure of a [step](Trainer::step). However that ends, what is worth keeping is saved.
    /// The model is left with its last weights.
    pub fn run(
        self,
        run: &mut Run,
        trainer: &mut Trainer,
        model: &impl Module,
        learn: impl Fn(&Step<'_, Piece<D>>, &Piece<D>) -> Result<()>,
    ) -> Result<()> {
        let (args, plan) = (self.plan.args, self.plan);
        if args.patience.is_some() && plan.metrics.is_empty() {
            return Err(Error::Input(
                "--patience needs a score on held-out data, and this program has none".into(),
            ));
        }
        let mut course = Course::within(args.out.as_deref(), self.training, run, &self.flags)?
            .provenance(self.provenance);
        if run.args.dry_run {
            let batch = course.next_batch()?;
            return run.play(&trainer.dry_run(&batch, &learn)?, || {
                trainer.step(&batch, &learn)
            });
        }
        if let Some(out) = &args.out {
            let mut overwritten = &FILES[..];
            if args.resume {
                (course, overwritten) = (course.resume(&out.join(LATEST), trainer, model)?, &[]);
            }
            course.keep_earlier(run, overwritten)?;
            if course.holds_earlier() {
                tracing::warn!(
                    "{} holds an earlier run, which the first save moves aside; --resume goes on with it instead",
                    out.display()
                );
            }
        }
        Fitting::new(plan, course, run, trainer, model).train_and_save(&learn)
    }
}
