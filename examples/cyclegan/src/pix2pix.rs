//! pix2pix's two networks and their losses.

use plimsoll::data::Image;
use plimsoll::loss::l1;
use plimsoll::{
    Device, Layer, Module, OptimizerId, Result, Step, Tensor, frozen_statistics, no_grad,
};

use crate::args::{NetworkArgs, Recipe};
use crate::learner::{centred, translate};
use crate::networks::{GeneratorShape, Network, critic};

pub const CAPTIONS: [&str; 3] = ["real_A", "fake_B", "real_B"];
/// What the discriminator trains on: the mean of the two terms that are reported.
pub const CRITIC_LOSS: &str = "D";

/// The generator turns side A into side B, and the discriminator judges the two together.
#[derive(Module)]
pub struct Pix2Pix {
    #[module(rename = "G")]
    generator: Network,
    #[module(rename = "D")]
    critic: Network,
}

impl Pix2Pix {
    pub fn new(args: &NetworkArgs, device: &Device) -> Result<Self> {
        Ok(Self {
            generator: GeneratorShape::from_flags(args, args.input_nc, args.output_nc)
                .build(device)?,
            critic: critic(args, args.input_nc + args.output_nc, device)?,
        })
    }

    /// The first part of a step.
    pub fn train_critic<P>(
        &self,
        step: &Step<'_, P>,
        (a, b): &(Tensor, Tensor),
        recipe: &Recipe,
        optimizer: &OptimizerId,
    ) -> Result<()> {
        let a = centred(a)?;
        // The second part makes this fake again, with gradients, and moves the statistics then.
        let fake = no_grad(|| frozen_statistics(|| self.generator.forward(&a)))?;
        let on_fake = self.verdict(recipe, [a.clone(), fake], false)?;
        let on_real = self.verdict(recipe, [a, centred(b)?], true)?;
        let loss = ((&on_fake + &on_real)? * 0.5)?;
        step.log([("D_real", on_real), ("D_fake", on_fake)])?;
        step.minimize(optimizer, [(CRITIC_LOSS, loss)])
    }

    /// The second part, against the discriminator that the first has left.
    pub fn train_generator<P>(
        &self,
        step: &Step<'_, P>,
        (a, b): &(Tensor, Tensor),
        recipe: &Recipe,
        optimizer: &OptimizerId,
    ) -> Result<()> {
        let a = centred(a)?;
        let fake = self.generator.forward(&a)?;
        let distance = (l1(&fake, &centred(b)?)? * recipe.lambda_l1)?;
        let verdict = self.verdict(recipe, [a, fake], true)?;
        step.minimize(optimizer, [("G_GAN", verdict), ("G_L1", distance)])
    }

    /// Each network under the name of its weight file.
    pub fn networks(&self) -> Vec<(&str, &Network)> {
        vec![("G", &self.generator), ("D", &self.critic)]
    }

    /// A picture, its translation, and what that should be.
    pub fn show(&self, (a, b): &(Tensor, Tensor)) -> Result<Vec<(&'static str, Image)>> {
        let stages = [
            Image::unstack(a)?,
            translate(a, &[&self.generator])?,
            Image::unstack(b)?,
        ];
        Ok(CAPTIONS.into_iter().zip(stages.concat()).collect())
    }

    fn verdict(&self, recipe: &Recipe, pair: [Tensor; 2], is_real: bool) -> Result<Tensor> {
        (recipe.gan_mode).verdict(&self.critic, &Tensor::concat(&pair, 1)?, is_real)
    }
}
