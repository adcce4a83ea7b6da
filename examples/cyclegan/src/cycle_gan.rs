//! CycleGAN's four networks and their losses.

use plimsoll::data::Image;
use plimsoll::loss::l1;
use plimsoll::nn::ImagePool;
use plimsoll::{Device, Error, Layer, Module, OptimizerId, Result, Step, Tensor};

use crate::adversarial::gradient_penalty;
use crate::args::{NetworkArgs, Recipe};
use crate::learner::{centred, translate};
use crate::networks::{GeneratorShape, Network, critic};

/// A picture and what becomes of it on a round trip from side A, and from side B.
pub const CAPTIONS: [[&str; 3]; 2] = [["real_A", "fake_B", "rec_A"], ["real_B", "fake_A", "rec_B"]];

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

impl CycleGan {
    pub fn new(args: &NetworkArgs, recipe: &Recipe, device: &Device) -> Result<Self> {
        let (channels_a, channels_b) = (args.input_nc, args.output_nc);
        if recipe.lambda_identity > 0.0 && channels_a != channels_b {
            return Err(Error::Input(
                "sides with different channels need --lambda-identity 0".into(),
            ));
        }
        Ok(Self {
            g_a: GeneratorShape::from_flags(args, channels_a, channels_b).build(device)?,
            g_b: GeneratorShape::from_flags(args, channels_b, channels_a).build(device)?,
            d_a: critic(args, channels_b, device)?,
            d_b: critic(args, channels_a, device)?,
            fakes_a: ImagePool::new(recipe.pool_size),
            fakes_b: ImagePool::new(recipe.pool_size),
        })
    }

    /// The losses of one micro-batch.
    pub fn minimize<P>(
        &self,
        step: &Step<'_, P>,
        (a, b): &(Tensor, Tensor),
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
            lambda_gp,
            gan_mode,
            ..
        } = *recipe;

        let verdict =
            |critic, pictures: &Tensor, is_real| gan_mode.verdict(critic, pictures, is_real);
        let critic_loss = |critic, real: &Tensor, fake: &Tensor| {
            (verdict(critic, real, true)? + verdict(critic, fake, false))? * 0.5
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
                ("G_A", verdict(d_a, &fake_b, true)?),
                ("G_B", verdict(d_b, &fake_a, true)?),
                ("cycle_A", distance(g_b, &fake_b, a, lambda_a)?),
                ("cycle_B", distance(g_a, &fake_a, b, lambda_b)?),
                ("idt_A", distance(g_a, b, b, lambda_b * lambda_identity)?),
                ("idt_B", distance(g_b, a, a, lambda_a * lambda_identity)?),
            ],
        )?;
        let mut terms = Vec::new();
        for (names, critic, real, pool, fake) in [
            (["D_A", "D_A_gp"], d_a, b, fakes_b, fake_b),
            (["D_B", "D_B_gp"], d_b, a, fakes_a, fake_a),
        ] {
            let fake = pool.exchange(step, &fake)?;
            terms.push((names[0], critic_loss(critic, real, &fake)?));
            if lambda_gp > 0.0 {
                terms.push((
                    names[1],
                    (gradient_penalty(critic, real, &fake)? * lambda_gp)?,
                ));
            }
        }
        step.minimize(critics, terms)
    }

    /// Each network under the name of its weight file.
    pub fn networks(&self) -> Vec<(&str, &Network)> {
        vec![
            ("G_A", &self.g_a),
            ("G_B", &self.g_b),
            ("D_A", &self.d_a),
            ("D_B", &self.d_b),
        ]
    }

    /// Stands in for so many earlier samples like this one, in a dry run.
    pub fn fill_pools(&self, samples: usize, (a, b): (Tensor, Tensor)) -> Result<()> {
        self.fakes_a.fill_with_blanks(samples, &a)?;
        self.fakes_b.fill_with_blanks(samples, &b)
    }

    /// Each picture with its translation and its reconstruction.
    pub fn show(&self, (a, b): &(Tensor, Tensor)) -> Result<Vec<(&'static str, Image)>> {
        let Self { g_a, g_b, .. } = self;
        let stages = [
            Image::unstack(a)?,
            translate(a, &[g_a, g_b])?,
            Image::unstack(b)?,
            translate(b, &[g_b, g_a])?,
        ];
        Ok(CAPTIONS.concat().into_iter().zip(stages.concat()).collect())
    }
}
