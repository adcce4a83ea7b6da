//! Trains a 3-D U-Net to find an organ and its lesions in generated scans.
#![forbid(unsafe_code)]

mod network;
mod scans;

use std::{path::Path, process::ExitCode};

use clap::{Parser, value_parser};
use plimsoll::data::{self, Loader};
use plimsoll::prelude::*;
use plimsoll::program::{self, Fit, FitArgs, Metric, Run};

use crate::network::UNet;

#[global_allocator]
static HEAP: program::ExitWhenExhausted = program::ExitWhenExhausted;

/// Those of the background, the organ and the lesions, which are ever rarer.
const CLASS_WEIGHTS: [f32; 3] = [0.5, 1.0, 4.0];

/// Trains a 3-D U-Net on generated scans, and reports its Dice score on held-out ones
#[derive(Parser)]
#[command(name = "unet3d", version)]
struct Args {
    /// The side of a volume, a multiple of 8
    #[arg(long, default_value_t = 32, value_name = "VOXELS", value_parser = value_parser!(u16).range(16..=480))]
    size: u16,
    /// Channels at full size. Each of three halvings doubles them
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    channels: u16,
    /// Passes over 32 new volumes each
    #[arg(long, default_value_t = 6, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    epochs: u16,
    /// Volumes in a step
    #[arg(long, default_value_t = 2, value_name = "N")]
    batch_size: usize,
    /// The highest learning rate
    #[arg(long, default_value_t = 0.01)]
    lr: f64,
    #[command(flatten)]
    fit: FitArgs,
}

/// One less the mean soft Dice score of the classes but the background. As in nnU-Net it is taken
/// over the whole batch, since a volume may lack a class, so the trainer keeps the batch whole.
fn dice_loss(logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
    let chances = logits.permute(&[0, 2, 3, 4, 1])?.softmax(-1)?;
    let truth = classes.one_hot(CLASS_WEIGHTS.len())?;
    let total = |voxels: &Tensor| voxels.sum_axes(&[0, 1, 2, 3])?.index(1..);
    let overlap = total(&(&chances * &truth)?)?;
    math!(1.0 - ((2.0 * overlap + 1.0) / (total(&chances) + total(&truth) + 1.0)).mean())
}

fn train(args: &Args, run: &mut Run) -> Result<()> {
    let side = usize::from(args.size);
    if !side.is_multiple_of(8) {
        return Err(Error::Input(format!("--size {side} is no multiple of 8")));
    }
    let scans = |count| {
        let scans = data::from_fn(count, move |_, random| scans::generate(side, random));
        Loader::new(scans, args.batch_size).map(|loader| loader.workers(1))
    };
    let model = UNet::new(args.channels.into(), CLASS_WEIGHTS.len(), run.device())?;
    let volumes = |scans: &Tensor| scans.reshape(&[INFER, 1, side, side, side]);
    let labels = |classes: &Tensor| classes.reshape(&[INFER, side, side, side]);

    let metrics = [Metric::dice(1), Metric::iou(1)];
    let fit = Fit::new(&args.fit, scans(32)?, args.epochs.into());
    let fit = fit.flag("lr", args.lr).flag("size", side);
    let fit = fit.validate(scans(4)?, metrics, |(scans, classes)| {
        Ok((volumes(scans).apply(&model)?, labels(classes)?))
    });
    let mut trainer = run.trainer()?;
    let adam = Adam::new(args.lr).schedule(Schedule::cosine(fit.steps()));
    let optimizer = trainer.optimizer(adam, &model)?;
    let weights = Tensor::from_slice(&CLASS_WEIGHTS, &[3], run.device())?;
    let weighted = loss::CrossEntropy::new().axis(1).weights(&weights);
    fit.run(run, &mut trainer, &model, |step, (scans, classes)| {
        let (logits, classes) = (volumes(scans).apply(&model)?, labels(classes)?);
        let dice = ("dice", dice_loss(&logits, &classes)?);
        let entropy = ("cross_entropy", weighted.mean(&logits, &classes)?);
        step.minimize(&optimizer, [dice, entropy])
    })
}

fn main() -> ExitCode {
    let args = Args::parse();
    args.fit.main(None::<&Path>, |run| train(&args, run))
}
