//! pix2pix's two networks and their losses.

use plimsoll::data::Image;
use plimsoll::loss::l1;
use plimsoll::{
    Device, Layer, Module, OptimizerId, Result, Step, Tensor, frozen_statistics, no_grad,
};

use crate::adversarial::gradient_penalty;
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
        let (fake, real) = (beside(&a, fake)?, beside(&a, centred(b)?)?);
        let on_fake = recipe.gan_mode.verdict(&self.critic, &fake, false)?;
        let on_real = recipe.gan_mode.verdict(&self.critic, &real, true)?;
        let mut terms = vec![(CRITIC_LOSS, ((&on_fake + &on_real)? * 0.5)?)];
        if recipe.lambda_gp > 0.0 {
            terms.push((
                "D_gp",
                (gradient_penalty(&self.critic, &real, &fake)? * recipe.lambda_gp)?,
            ));
        }
        drop((a, fake, real));
        step.log([("D_real", on_real), ("D_fake", on_fake)])?;
        step.minimize(optimizer, terms)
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
        let verdict = recipe
            .gan_mode
            .verdict(&self.critic, &beside(&a, fake)?, true)?;
        drop(a);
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
}

/// What the discriminator judges.
fn beside(a: &Tensor, b: Tensor) -> Result<Tensor> {
    Tensor::concat(&[a.clone(), b], 1)
}
