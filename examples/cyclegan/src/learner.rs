//! Either model, with all that trains it.

use plimsoll::data::{Batch, Image};
use plimsoll::optim::Plateau;
use plimsoll::{
    Adam, Device, DryRun, Layer, Module, OptimizerId, Result, Schedule, Stash, StepReport, Tensor,
    Trainer, Walk, train_mode,
};

use crate::args::{ModelKind, RatePolicy, Recipe, TrainArgs};
use crate::cycle_gan::CycleGan;
use crate::networks::{Network, initialise};
use crate::pix2pix::{CRITIC_LOSS, Pix2Pix};

/// A batch: a picture of each side for each sample.
pub type Pairs = Vec<(Image, Image)>;

enum Gan {
    Cycle(Box<CycleGan>),
    Pix2Pix(Pix2Pix),
}

/// What a checkpoint holds beside the trainer's state.
pub struct Model {
    gan: Gan,
    /// [`Learner::epoch_loss`] as last saved. Empty unless the plateau schedule needs it.
    epoch_loss: Stash,
}

impl Module for Model {
    fn visit(&self, walk: &mut Walk) {
        match &self.gan {
            Gan::Cycle(gan) => gan.visit(walk),
            Gan::Pix2Pix(gan) => gan.visit(walk),
        }
        walk.child("epoch_loss", &self.epoch_loss);
    }
}

impl Model {
    fn new(args: &TrainArgs, device: &Device) -> Result<Self> {
        let networks = &args.common.networks;
        let gan = match args.common.model {
            ModelKind::Pix2Pix => Gan::Pix2Pix(Pix2Pix::new(networks, device)?),
            _ => Gan::Cycle(Box::new(CycleGan::new(networks, &args.recipe, device)?)),
        };
        let model = Self {
            gan,
            epoch_loss: Stash::default(),
        };
        model.name_layers();
        initialise(&model, networks)?;
        Ok(model)
    }

    /// Each network under the name of its weight file: the generators, then as many discriminators.
    pub fn networks(&self) -> Vec<(&str, &Network)> {
        match &self.gan {
            Gan::Cycle(gan) => gan.networks(),
            Gan::Pix2Pix(gan) => gan.networks(),
        }
    }
}

pub struct Learner<'a> {
    pub model: Model,
    pub trainer: Trainer,
    recipe: &'a Recipe,
    device: Device,
    /// The generators', then the discriminators'.
    optimizers: [OptimizerId; 2],
    /// The sum of the generators' losses in this epoch so far, and their count.
    epoch_loss: [f32; 2],
}

impl<'a> Learner<'a> {
    pub fn new(args: &'a TrainArgs, device: &Device, mut trainer: Trainer) -> Result<Self> {
        let recipe = &args.recipe;
        let model =
            Model::new(args, device).map_err(|error| error.context("building the model"))?;
        let mut adam = Adam::new(recipe.lr).betas(recipe.beta1, 0.999);
        if recipe.lr_policy == RatePolicy::Plateau {
            adam = adam.plateau(Plateau::new(0.2, 5).threshold(0.01));
        }
        let networks = Vec::from_iter(model.networks().into_iter().map(|(_, network)| network));
        let (generators, critics) = networks.split_at(networks.len() / 2);
        let optimizers = [
            trainer.optimizer(adam.clone(), generators.to_vec())?,
            trainer.optimizer(adam, critics.to_vec())?,
        ];
        Ok(Self {
            model,
            trainer,
            recipe,
            device: device.clone(),
            optimizers,
            epoch_loss: [0.0; 2],
        })
    }

    pub fn step(&mut self, batch: &impl Batch<Piece = (Tensor, Tensor)>) -> Result<StepReport> {
        let (recipe, [generators, critics]) = (self.recipe, &self.optimizers);
        let gan = match &self.model.gan {
            Gan::Pix2Pix(gan) => gan,
            Gan::Cycle(gan) => {
                return (self.trainer).step(batch, |step, pair| {
                    gan.minimize(step, pair, recipe, &self.optimizers)
                });
            }
        };
        let second_part = |trainer: &mut Trainer| {
            trainer.extend_step(batch, |step, pair| {
                gan.train_generator(step, pair, recipe, generators)
            })
        };
        // The run that saved the checkpoint failed between the parts of this step.
        if self.trainer.optimizer_steps(generators)? < self.trainer.optimizer_steps(critics)? {
            return second_part(&mut self.trainer);
        }
        let earlier = self.device.evictions();
        let first = (self.trainer).step(batch, |step, pair| {
            gan.train_critic(step, pair, recipe, critics)
        })?;
        let mut report = second_part(&mut self.trainer)?;
        report.losses.extend(
            first
                .losses
                .into_iter()
                .filter(|(name, _)| name != CRITIC_LOSS),
        );
        report.micro_batch = report.micro_batch.min(first.micro_batch);
        report.retries += first.retries;
        report.evictions = self.device.evictions() - earlier;
        Ok(report)
    }

    /// The memory that a step needs once `earlier` samples have gone into the pools.
    pub fn dry_run(
        &self,
        batch: &impl Batch<Piece = (Tensor, Tensor)>,
        earlier: usize,
    ) -> Result<DryRun> {
        let (trainer, recipe, [generators, critics]) =
            (&self.trainer, self.recipe, &self.optimizers);
        match &self.model.gan {
            Gan::Cycle(gan) => {
                gan.fill_pools(earlier, batch.piece(0..1, &self.device)?)?;
                trainer.dry_run(batch, |step, pair| {
                    gan.minimize(step, pair, recipe, &self.optimizers)
                })
            }
            Gan::Pix2Pix(gan) => Ok(std::cmp::max_by_key(
                trainer.dry_run(batch, |step, pair| {
                    gan.train_critic(step, pair, recipe, critics)
                })?,
                trainer.dry_run(batch, |step, pair| {
                    gan.train_generator(step, pair, recipe, generators)
                })?,
                |needs| (needs.check().is_err(), needs.peak_bytes),
            )),
        }
    }

    /// A pair of pictures and what the generators make of them, in training mode as in the reference.
    pub fn show(&mut self, pair: &(Image, Image)) -> Result<Vec<(&'static str, Image)>> {
        let (pictures, _) = self.trainer.infer(&vec![pair.clone()], |pair| {
            train_mode(|| match &self.model.gan {
                Gan::Cycle(gan) => gan.show(pair),
                Gan::Pix2Pix(gan) => gan.show(pair),
            })
        })?;
        Ok(pictures.concat())
    }

    pub fn set_rate_for(&mut self, epoch: u64) -> Result<()> {
        let rate = self.recipe.rate_in(epoch);
        (self.optimizers.iter())
            .try_for_each(|optimizer| self.trainer.set_learning_rate(optimizer, rate))
    }

    /// Under the plateau schedule, gathers the generators' loss, and reports each epoch's mean.
    pub fn track_loss(&mut self, report: &StepReport, ends_epoch: bool) -> Result<()> {
        if self.recipe.lr_policy != RatePolicy::Plateau {
            return Ok(());
        }
        let terms = report
            .losses
            .iter()
            .filter(|(name, _)| !name.starts_with("D_"));
        let [sum, count] = &mut self.epoch_loss;
        *sum += terms.map(|&(_, value)| value as f32).sum::<f32>();
        *count += 1.0;
        if !ends_epoch {
            return Ok(());
        }
        let [sum, count] = std::mem::take(&mut self.epoch_loss);
        (self.optimizers.iter())
            .try_for_each(|optimizer| self.trainer.report_metric(optimizer, (sum / count).into()))
    }

    pub fn before_saving(&self) -> Result<()> {
        match self.epoch_loss {
            [_, 0.0] => self.model.epoch_loss.set(&[]),
            loss => (self.model.epoch_loss).set(&[Tensor::from_slice(&loss, &[2], &self.device)?]),
        }
    }

    pub fn after_resuming(&mut self) -> Result<()> {
        if let Some(saved) = self.model.epoch_loss.get().first() {
            self.epoch_loss = saved.to_vec()?.try_into().unwrap_or_default();
        }
        Ok(())
    }
}

impl Recipe {
    pub fn last_epoch(&self) -> u64 {
        u64::from(self.n_epochs) + u64::from(self.n_epochs_decay)
    }

    fn rate_in(&self, epoch: u64) -> f64 {
        let schedule = match self.lr_policy {
            RatePolicy::Linear => {
                Schedule::linear_decay(self.n_epochs.into(), self.n_epochs_decay.into())
            }
            RatePolicy::Step => Schedule::step_decay(self.lr_decay_iters, 0.1),
            RatePolicy::Cosine => Schedule::cosine(self.n_epochs.into()),
            // The optimizers scale it themselves.
            RatePolicy::Plateau => return self.lr,
        };
        self.lr * schedule.factor(epoch.saturating_sub(1))
    }
}

/// The pictures after each generator in turn.
pub fn translate(pictures: &Tensor, generators: &[&Network]) -> Result<Vec<Image>> {
    let (mut stages, mut latest) = (Vec::new(), centred(pictures)?);
    for generator in generators {
        latest = generator.forward(&latest)?;
        stages.extend(Image::unstack(&latest.affine(0.5, 0.5)?)?);
    }
    Ok(stages)
}

/// The networks work on values from -1 to 1.
pub fn centred(pictures: &Tensor) -> Result<Tensor> {
    pictures.affine(2.0, -1.0)
}
