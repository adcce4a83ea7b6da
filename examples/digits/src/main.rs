//! Trains a small convolutional network to read digits: drawn ones, or those of MNIST.
#![forbid(unsafe_code)]

mod drawn;
mod mnist;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use plimsoll::data::{Dataset, Image, Loader, Random};
use plimsoll::nn::{Conv2d, Dropout, Flatten, Linear, MaxPool2d, Sequential};
use plimsoll::program::{self, Run, RunArgs};
use plimsoll::{Step, prelude::*};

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
    /// Where to save the weights after each epoch, as safetensors
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
}

struct Digits {
    digits: Vec<Digit>,
    /// Whether the crop moves about, so that the network learns to ignore position.
    jitters: bool,
}

impl Dataset for Digits {
    type Sample = Digit;

    fn len(&self) -> usize {
        self.digits.len()
    }

    fn sample(&self, index: usize, random: &mut Random) -> Result<Digit> {
        let (picture, digit) = &self.digits[index];
        let [left, top] = match self.jitters {
            true => [(); 2].map(|()| random.below(SIDE - SEEN + 1)),
            false => [(SIDE - SEEN) / 2; 2],
        };
        Ok((picture.crop(left, top, SEEN, SEEN)?, *digit))
    }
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
    run.print(&format!(
        "training on {} digits, with {} held out",
        training.len(),
        held_out.len()
    ));
    // Cropping takes less time than handing it to a worker.
    let loader = |digits, jitters| {
        Loader::new(Digits { digits, jitters }, args.batch_size).map(|loader| loader.workers(0))
    };
    let training = loader(training, true)?.shuffle(true).seed(args.run.seed);
    let held_out = loader(held_out, false)?;

    let model = network(run.device())?;
    let steps = u64::from(args.epochs) * training.batches_per_epoch() as u64;
    let mut trainer = run.trainer()?;
    let optimizer = trainer.optimizer(
        AdamW::new(args.lr).schedule(Schedule::cosine(steps)),
        &model,
    )?;
    let learn = |step: &Step<_>, (pictures, digits): &(Tensor, Tensor)| {
        let loss = loss::cross_entropy(&model.forward(pictures)?, digits)?;
        step.minimize(&optimizer, [("loss", loss)])
    };

    let first = (training.shares(1, 0)?.next()).unwrap_or(Ok(Vec::new().into()))?;
    if args.run.dry_run {
        return run.play(&trainer.dry_run(&first, learn)?, || {
            trainer.step(&first, learn)
        });
    }
    trainer.check_room(&first, learn)?;
    drop(first);
    run.expect_steps(steps);
    for epoch in 1..=args.epochs {
        let (mut batches, mut outcome) = (training.shares(epoch.into(), 0)?, Ok(()));
        while outcome.is_ok()
            && !run.should_stop()
            && let Some(batch) = batches.next()
        {
            outcome = run.step(|| trainer.step(&batch?, learn)).map(drop);
        }
        if let Some(path) = args.save.as_ref().filter(|_| run.is_worth_saving(&outcome)) {
            run.save(path, |path| model.save_weights(path));
        }
        outcome?;
        let accuracy = accuracy(&model, &mut trainer, &held_out)?;
        run.print(&format!("epoch {epoch}: {:.2}% right", 100.0 * accuracy));
        run.summarise("accuracy", accuracy)?;
        if run.should_stop() {
            break;
        }
    }
    Ok(())
}

fn accuracy(model: &Sequential, trainer: &mut Trainer, digits: &Loader<Digits>) -> Result<f64> {
    let mut right = 0.0;
    for batch in digits.epoch(0, 0)? {
        let (hits, _) = trainer.infer(&batch?, |(pictures, digits)| {
            model.forward(pictures)?.argmax(-1)?.eq(digits)?.to_vec()
        })?;
        right += f64::from(hits.iter().flatten().sum::<f32>());
    }
    Ok(right / digits.dataset().len() as f64)
}

fn main() -> ExitCode {
    let args = Args::parse();
    let run_args = args
        .run
        .clone()
        .reading(args.mnist.iter().flat_map(|folder| mnist::files(folder)))
        .writing(&args.save);
    program::main(|| run_args.run(|run| train(&args, run)))
}
