//! The four networks and their training step.

use plimsoll::data::{Batch, Image, Share};
use plimsoll::loss::{bce_with_logits_to, l1, mse_to};
use plimsoll::{
    Adam, Device, DryRun, Error, Layer, Module, OptimizerId, Result, Step, StepReport, Tensor,
    Trainer,
};

use crate::args::{GanMode, NetworkArgs, Recipe};
use crate::networks::{GeneratorShape, Network, critic, initialise};
use crate::pool::ImagePool;

/// A batch: a picture of each side for each sample.
pub type Pairs = Vec<(Image, Image)>;

/// `g_a` turns side A into side B, and `d_a` judges the result; `g_b` and `d_b` go the other way.
#[derive(Module)]
pub struct CycleGan {
    #[module(rename = "G_A")]
    g_a: Network,
    #[module(rename = "G_B")]
    g_b: Network,
    #[module(rename = "D_A")]
    d_a: Network,
    #[module(rename = "D_B")]
    d_b: Network,
    fakes_a: ImagePool,
    fakes_b: ImagePool,
}

/// A model with all that trains it.
pub struct Learner<'a> {
    pub model: CycleGan,
    pub trainer: Trainer,
    recipe: &'a Recipe,
    device: Device,
    /// The generators', then the discriminators'.
    optimizers: [OptimizerId; 2],
}

impl CycleGan {
    fn new(args: &NetworkArgs, pool_size: usize, device: &Device) -> Result<Self> {
        let (channels_a, channels_b) = (args.input_nc, args.output_nc);
        let model = Self {
            g_a: GeneratorShape::from_flags(args, channels_a, channels_b).build(device)?,
            g_b: GeneratorShape::from_flags(args, channels_b, channels_a).build(device)?,
            d_a: critic(args, channels_b, device)?,
            d_b: critic(args, channels_a, device)?,
            fakes_a: ImagePool::new(pool_size),
            fakes_b: ImagePool::new(pool_size),
        };
        model.name_layers();
        initialise(&model, args, device)?;
        Ok(model)
    }

    /// The losses of one micro-batch.
    fn minimize<P>(
        &self,
        step: &Step<'_, P>,
        a: &Tensor,
        b: &Tensor,
        recipe: &Recipe,
        [generators, critics]: &[OptimizerId; 2],
    ) -> Result<()> {
        let Self {
            g_a,
            g_b,
            d_a,
            d_b,
            fakes_a,
            fakes_b,
        } = self;
        let Recipe {
            lambda_a,
            lambda_b,
            lambda_identity,
            gan_mode,
            ..
        } = *recipe;

        // How far a discriminator is from calling these pictures real (1) or fake (0).
        let verdict = |critic: &Network, pictures: &Tensor, label: f64| match gan_mode {
            GanMode::LeastSquares => mse_to(&critic.forward(pictures)?, label),
            GanMode::Vanilla => bce_with_logits_to(&critic.forward(pictures)?, label),
        };
        let critic_loss = |critic, real: &Tensor, fake: &Tensor| {
            (verdict(critic, real, 1.0)? + verdict(critic, fake, 0.0))? * 0.5
        };
        let distance = |generator: &Network, from: &Tensor, to: &Tensor, weight: f64| match weight {
            0.0 => Tensor::zeros(&[], from.device()),
            _ => l1(&generator.forward(from)?, to)? * weight,
        };

        let (a, b) = (&centred(a)?, &centred(b)?);
        let (fake_b, fake_a) = (g_a.forward(a)?, g_b.forward(b)?);
        step.minimize(
            generators,
            [
                ("G_A", verdict(d_a, &fake_b, 1.0)?),
                ("G_B", verdict(d_b, &fake_a, 1.0)?),
                ("cycle_A", distance(g_b, &fake_b, a, lambda_a)?),
                ("cycle_B", distance(g_a, &fake_a, b, lambda_b)?),
                ("idt_A", distance(g_a, b, b, lambda_b * lambda_identity)?),
                ("idt_B", distance(g_b, a, a, lambda_a * lambda_identity)?),
            ],
        )?;
        step.minimize(
            critics,
            [
                (
                    "D_A",
                    critic_loss(d_a, b, &fakes_b.exchange(step, &fake_b)?)?,
                ),
                (
                    "D_B",
                    critic_loss(d_b, a, &fakes_a.exchange(step, &fake_a)?)?,
                ),
            ],
        )
    }

    /// Each network under the name of its weight file.
    pub fn networks(&self) -> [(&str, &Network); 4] {
        [
            ("G_A", &self.g_a),
            ("G_B", &self.g_b),
            ("D_A", &self.d_a),
            ("D_B", &self.d_b),
        ]
    }
}

impl<'a> Learner<'a> {
    pub fn new(
        networks: &NetworkArgs,
        recipe: &'a Recipe,
        device: &Device,
        mut trainer: Trainer,
    ) -> Result<Self> {
        if recipe.lambda_identity > 0.0 && networks.input_nc != networks.output_nc {
            return Err(Error::Input(
                "sides with different channels need --lambda-identity 0".into(),
            ));
        }
        let model = CycleGan::new(networks, recipe.pool_size, device)
            .map_err(|error| error.context("building the model"))?;
        let adam = Adam::new(recipe.lr).betas(recipe.beta1, 0.999);
        let generators = trainer.optimizer(adam.clone(), (&model.g_a, &model.g_b))?;
        let critics = trainer.optimizer(adam, (&model.d_a, &model.d_b))?;
        Ok(Self {
            model,
            trainer,
            recipe,
            device: device.clone(),
            optimizers: [generators, critics],
        })
    }

    pub fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        self.optimizers
            .iter()
            .try_for_each(|optimizer| self.trainer.set_learning_rate(optimizer, rate))
    }

    pub fn step(&mut self, batch: &Share<(Image, Image)>) -> Result<StepReport> {
        self.trainer.step(batch, |step, (a, b)| {
            self.model
                .minimize(step, a, b, self.recipe, &self.optimizers)
        })
    }

    /// The memory that a step needs once `earlier` samples have gone into the pools.
    pub fn dry_run(&self, batch: &Pairs, earlier: usize) -> Result<DryRun> {
        let (a, b) = batch.piece(0..1, &self.device)?;
        self.model.fakes_a.fill_with_blanks(earlier, &a)?;
        self.model.fakes_b.fill_with_blanks(earlier, &b)?;
        drop((a, b));
        self.trainer.dry_run(batch, |step, (a, b)| {
            self.model
                .minimize(step, a, b, self.recipe, &self.optimizers)
        })
    }

    /// A pair of pictures, each with its translation and its reconstruction.
    pub fn show(&mut self, pair: &(Image, Image)) -> Result<Vec<(&'static str, Image)>> {
        let CycleGan { g_a, g_b, .. } = &self.model;
        let (pictures, _) = self.trainer.infer(&vec![pair.clone()], |(a, b)| {
            Ok([
                Image::unstack(a)?,
                translate(a, &[g_a, g_b])?,
                Image::unstack(b)?,
                translate(b, &[g_b, g_a])?,
            ]
            .concat())
        })?;
        Ok(CAPTIONS
            .concat()
            .into_iter()
            .zip(pictures.concat())
            .collect())
    }
}

/// A picture and what [`translate`] makes of it, on a round trip from side A, and from side B.
pub const CAPTIONS: [[&str; 3]; 2] = [["real_A", "fake_B", "rec_A"], ["real_B", "fake_A", "rec_B"]];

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
fn centred(pictures: &Tensor) -> Result<Tensor> {
    pictures.affine(2.0, -1.0)
}
