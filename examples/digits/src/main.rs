//! Trains a small convolutional network to read digits: drawn ones, or those of MNIST.
#![forbid(unsafe_code)]

mod drawn;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use plimsoll::data::{self, Dataset, Image, Loader, mnist, transforms::Crop};
use plimsoll::nn::{Conv2d, Dropout, Flatten, Linear, MaxPool2d, Sequential};
use plimsoll::prelude::*;
use plimsoll::program::{self, Fit, FitArgs, Metric, Run};

#[global_allocator]
static HEAP: program::ExitWhenExhausted = program::ExitWhenExhausted;

/// The side of a picture, and of the part of it that the network sees.
const SIDE: usize = 28;
const SEEN: usize = 24;

/// A picture and the digit that it shows.
type Digit = (Image, i64);

/// Trains a digit classifier, and reports its accuracy on held-out pictures
#[derive(Parser)]
#[command(name = "digits", version)]
struct Args {
    /// A folder of MNIST's IDX files, gzipped or not. By default the digits are drawn
    #[arg(long, value_name = "DIR")]
    mnist: Option<PathBuf>,
    /// Passes over the training pictures
    #[arg(long, default_value_t = 6, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    epochs: u16,
    /// Pictures in a step
    #[arg(long, default_value_t = 64, value_name = "N")]
    batch_size: usize,
    /// The highest learning rate
    #[arg(long, default_value_t = 0.005)]
    lr: f64,
    #[command(flatten)]
    fit: FitArgs,
}

/// For training the crop moves about, so that the network learns to ignore position.
fn cropped(digits: Vec<Digit>, is_training: bool) -> impl Dataset<Sample = Digit> {
    data::from_fn(digits.len(), move |index, random| {
        let (picture, digit) = &digits[index];
        let crop = match is_training {
            true => Crop::anywhere(picture, [SEEN; 2], random),
            false => Crop::middle(picture, [SEEN; 2], SEEN as f32 / SIDE as f32),
        };
        Ok((crop.picture(picture)?, *digit))
    })
}

fn network(device: &Device) -> Result<Sequential> {
    Ok(Sequential::new()
        .then(Conv2d::new(1, 16, 5, device)?.padding(2).relu())
        .then(MaxPool2d::new(2))
        .then(Conv2d::new(16, 32, 3, device)?.padding(1).relu())
        .then(MaxPool2d::new(2))
        .then(Flatten)
        .then(Dropout(0.25))
        .then(Linear::new(32 * (SEEN / 4).pow(2), 10, device)?))
}

fn train(args: &Args, run: &mut Run) -> Result<()> {
    let [training, held_out] = match &args.mnist {
        Some(folder) => mnist::read(folder)?,
        None => [drawn::digits(0..2000)?, drawn::digits(2000..2500)?],
    };
    let (many, few) = (training.len(), held_out.len());
    run.print(&format!("training on {many} digits, with {few} held out"));
    // Cropping takes less time than handing it to a worker.
    let training = Loader::new(cropped(training, true), args.batch_size)?.workers(0);
    let held_out = Loader::new(cropped(held_out, false), args.batch_size)?.workers(0);

    let model = network(run.device())?;
    let fit = Fit::new(&args.fit, training.shuffle(true), args.epochs.into()).flag("lr", args.lr);
    let adamw = AdamW::new(args.lr).schedule(Schedule::cosine(fit.steps()));
    let mut trainer = run.trainer()?;
    let optimizer = trainer.optimizer(adamw, &model)?;
    let fit = fit.validate(held_out, [Metric::accuracy()], |(pictures, digits)| {
        Ok((model.forward(pictures)?, digits.clone()))
    });
    fit.run(run, &mut trainer, &model, |step, (pictures, digits)| {
        let loss = loss::cross_entropy(&model.forward(pictures)?, digits)?;
        step.minimize(&optimizer, [("loss", loss)])
    })
}

fn main() -> ExitCode {
    let args = Args::parse();
    let inputs = args.mnist.iter().flat_map(mnist::files);
    args.fit.main(inputs, |run| train(&args, run))
}
