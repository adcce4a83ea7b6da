//! The demonstration: generated pictures of plain and striped animals, under a limit that is too
//! small on purpose.

use std::f32::consts::TAU;
use std::num::NonZeroUsize;

use plimsoll::data::{Image, Random};
use plimsoll::program::RunArgs;
use plimsoll::{MemoryLimit, Result};

use crate::args::TrainArgs;
use crate::learner::{Learner, Pairs};

/// Flags that stand before the user's when there is no `--dataroot`.
pub const FLAGS: &[&str] = &["--name=demo", "--load-size=32", "--crop-size=32"];
/// More of them, for `train`.
pub const TRAIN_FLAGS: &[&str] = &[
    "--batch-size=4",
    "--ngf=16",
    "--ndf=16",
    "--netG=resnet_2blocks",
    "--netD=n_layers",
    "--n-layers-D=2",
    "--lr=0.001",
    "--n-epochs=4",
    "--n-epochs-decay=4",
    "--print-freq=400",
    "--save-epoch-freq=0",
];
/// Those that pix2pix adds.
pub const PIX2PIX_FLAGS: &[&str] = &["--name=demo_pix2pix", "--netG=unet_32"];
/// The batch is large and the U-Net narrow, so that activations outweigh weights and halving helps.
pub const PIX2PIX_TRAIN_FLAGS: &[&str] = &[
    "--batch-size=16",
    "--ngf=8",
    "--lr=0.002",
    "--n-epochs=8",
    "--n-epochs-decay=8",
];
/// Pictures on each side.
pub const PICTURES: usize = 400;

type Colour = [f32; 3];

#[derive(Clone, Copy, Debug)]
pub enum Coat {
    Plain,
    Striped,
}

/// An oval animal in a field under the sky. The same key gives the same scene.
pub fn draw(coat: Coat, side: usize, key: u64) -> Result<Image> {
    let mut random = Random::new(key);
    let mut between = |low, high| random.between(low, high);
    let sky = [between(0.4, 0.6), between(0.65, 0.8), between(0.9, 1.0)];
    let grass = [between(0.2, 0.4), between(0.5, 0.7), between(0.15, 0.3)];
    let brown = [between(0.55, 0.7), between(0.28, 0.36), between(0.08, 0.16)];
    let horizon = between(0.25, 0.6);
    let (centre, radii) = (
        [between(0.35, 0.65), between(0.35, 0.65)],
        [between(0.22, 0.36), between(0.16, 0.3)],
    );

    let colour_at = |x: f32, y: f32| {
        let ground = mix(sky, grass, (y - horizon) * side as f32);
        let distance = ((x - centre[0]) / radii[0]).hypot((y - centre[1]) / radii[1]);
        let body = match coat {
            Coat::Plain => brown,
            Coat::Striped => mix([0.08; 3], [0.95; 3], (x * 8.0 * TAU).sin()),
        };
        mix(ground, body, (1.0 - distance) * radii[1] * side as f32)
    };
    let place = |pixel: usize| (pixel as f32 + 0.5) / side as f32;
    let colours =
        (0..side * side).flat_map(|pixel| colour_at(place(pixel % side), place(pixel / side)));
    Image::from_pixels(
        side,
        side,
        3,
        colours.map(|value| (value * 255.0) as u8).collect(),
    )
}

/// `outside` at a depth of -0.5 or less, `inside` at 0.5 or more, and a blend between.
fn mix(outside: Colour, inside: Colour, depth: f32) -> Colour {
    let share = (depth + 0.5).clamp(0.0, 1.0);
    [0, 1, 2].map(|channel| outside[channel] + (inside[channel] - outside[channel]) * share)
}

/// A limit between what half a batch needs and what a whole one does. Dry runs find both, since
/// the kernels' scratch differs from machine to machine.
pub fn tight_limit(args: &TrainArgs, run: &RunArgs, batch: &Pairs) -> Result<MemoryLimit> {
    let peak = |micro_batch| -> Result<usize> {
        let mut run = run.clone();
        run.micro_batch = NonZeroUsize::new(micro_batch);
        let (device, trainer) = run.without_limit()?;
        let learner = Learner::new(args, &device, trainer)?;
        Ok(learner.dry_run(batch, usize::MAX)?.peak_bytes)
    };
    let half = peak(batch.len().div_ceil(2))?;
    Ok(MemoryLimit::Bytes(
        half.midpoint(peak(batch.len())?).max(half + half / 16),
    ))
}
