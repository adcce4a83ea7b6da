//! Fine-tunes ResNet-18 on a folder of pictures for each class, or trains it on drawn ones.
#![forbid(unsafe_code)]

mod network;
mod pictures;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, value_parser};
use plimsoll::data::transforms::{IMAGENET_MEAN, IMAGENET_STD, normalise};
use plimsoll::data::{Dataset, Loader, PixelRange};
use plimsoll::program::{self, Fit, FitArgs, Metric, Run};
use plimsoll::{WeightFile, eval_mode, optim::Group, prelude::*};

use crate::network::ResNet;

#[global_allocator]
static HEAP: program::ExitWhenExhausted = program::ExitWhenExhausted;

/// Fine-tunes ResNet-18, and reports its accuracy on held-out pictures
#[derive(Parser)]
#[command(name = "resnet", version)]
struct Args {
    /// A folder with a subfolder of pictures for each class. By default stripes are drawn
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
    /// The values of black and white in pictures of more than 8 bits, such as 0..4095
    #[arg(long, value_name = "BLACK..WHITE", allow_hyphen_values = true)]
    pixel_range: Option<PixelRange>,
    /// ResNet-18's weights from timm or torchvision. By default they start at random
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Train only the new head
    #[arg(long, requires = "weights")]
    freeze: bool,
    /// The side of what the network sees. By default 224, or 64 for drawn pictures
    #[arg(long, value_name = "PIXELS", value_parser = value_parser!(u16).range(33..=4096))]
    size: Option<u16>,
    /// Passes over the training pictures
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    epochs: u16,
    /// Pictures in a step
    #[arg(long, default_value_t = 16, value_name = "N")]
    batch_size: usize,
    /// The highest learning rate. The head's is ten times this
    #[arg(long, default_value_t = 0.0005)]
    lr: f64,
    #[command(flatten)]
    fit: FitArgs,
}

fn train(args: &Args, run: &mut Run) -> Result<()> {
    let (classes, [training, held_out]) = pictures::open(args)?;
    let (many, kinds, few) = (training.len(), classes.len(), held_out.len());
    run.print(&format!(
        "training on {many} pictures of {kinds} classes, with {few} held out"
    ));
    let model = ResNet::new(kinds, run.device())?;
    if let Some(path) = &args.weights {
        let file = WeightFile::open(path)?.model_with(&["layer1.0.conv1.weight"])?;
        let report = model.load_matching_weights_from(&file)?;
        // A head for another number of classes is left in the file.
        let misshapen = report.misshapen.iter().map(|tensor| &tensor.name);
        let mut strays = misshapen.chain(&report.missing).chain(&report.unused);
        if strays.any(|name| !name.starts_with("fc.")) {
            let cause = format!("these are not ResNet-18's weights: {report}");
            return Err(Error::bad_file(path, cause));
        }
        run.print(&report);
    }
    if args.freeze {
        model.freeze().and_then(|()| model.fc.unfreeze())?;
    }
    let logits = |x: &Tensor| normalise(x, &IMAGENET_MEAN, &IMAGENET_STD).apply(&model);

    let training = Loader::new(training, args.batch_size)?.shuffle(true);
    let held_out = Loader::new(held_out, args.batch_size)?;
    let fit = Fit::new(&args.fit, training, args.epochs.into())
        .flag("lr", args.lr)
        .flag("freeze", args.freeze)
        .labels("classes", &classes)
        .validate(held_out, [Metric::accuracy()], |(x, y)| {
            Ok((logits(x)?, y.clone()))
        });
    let adamw = AdamW::new(args.lr)
        .schedule(Schedule::cosine(fit.steps()))
        .group(Group::of(&model.fc).rate_factor(10.0));
    let mut trainer = run.trainer()?;
    let optimizer = trainer.optimizer(adamw, &model)?;
    fit.run(run, &mut trainer, &model, |step, (x, y)| {
        let logits = match args.freeze {
            // A frozen backbone keeps its batch norms' statistics too.
            true => eval_mode(|| logits(x))?,
            false => logits(x)?,
        };
        step.minimize(&optimizer, [("loss", loss::cross_entropy(&logits, y)?)])
    })
}

fn main() -> ExitCode {
    let args = Args::parse();
    args.fit.main(&args.weights, |run| train(&args, run))
}
