//! Fine-tunes ResNet-18 on a folder of pictures for each class, or trains it on drawn ones.
#![forbid(unsafe_code)]

mod network;
mod pictures;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, value_parser};
use plimsoll::WeightFile;
use plimsoll::data::PixelRange;
use plimsoll::data::{Dataset, Loader};
use plimsoll::optim::Group;
use plimsoll::program::{self, Run, RunArgs};
use plimsoll::{Step, eval_mode, prelude::*};

use crate::network::ResNet;
use crate::pictures::Pictures;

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
    /// Where to save the weights after each epoch, as safetensors
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
}

fn train(args: &Args, run: &mut Run) -> Result<()> {
    let size = args
        .size
        .unwrap_or(if args.images.is_some() { 224 } else { 64 });
    let [training, held_out] =
        Pictures::open(args.images.as_deref(), args.pixel_range, size.into())?;
    let (classes, counts) = (training.classes(), [training.len(), held_out.len()]);
    run.print(&format!(
        "training on {} pictures of {} classes, with {} held out",
        counts[0],
        classes.len(),
        counts[1]
    ));
    let training = Loader::new(training, args.batch_size)?
        .shuffle(true)
        .seed(args.run.seed);
    let held_out = Loader::new(held_out, args.batch_size)?;

    let model = ResNet::new(classes.len(), run.device())?;
    if let Some(path) = &args.weights {
        load_backbone(&model, path, run)?;
    }
    if args.freeze {
        model.freeze()?;
        model.fc.unfreeze()?;
    }
    let steps = u64::from(args.epochs) * training.batches_per_epoch() as u64;
    let adamw = AdamW::new(args.lr)
        .schedule(Schedule::cosine(steps))
        .group(Group::of(&model.fc).rate_factor(10.0));
    let mut trainer = run.trainer()?;
    let optimizer = trainer.optimizer(adamw, &model)?;
    let learn = |step: &Step<_>, (pictures, classes): &(Tensor, Tensor)| {
        let forward = || model.forward(&normalised(pictures)?);
        // A frozen backbone keeps its batch norms' statistics too.
        let logits = if args.freeze {
            eval_mode(forward)
        } else {
            forward()
        }?;
        step.minimize(
            &optimizer,
            [("loss", loss::cross_entropy(&logits, classes)?)],
        )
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
    let metadata = [("classes".into(), classes.join("\n"))].into();
    for epoch in 1..=args.epochs {
        let (mut batches, mut outcome) = (training.shares(epoch.into(), 0)?, Ok(()));
        while outcome.is_ok()
            && !run.should_stop()
            && let Some(batch) = batches.next()
        {
            outcome = run.step(|| trainer.step(&batch?, learn)).map(drop);
        }
        if let Some(path) = args.save.as_ref().filter(|_| run.is_worth_saving(&outcome)) {
            run.save(path, |path| {
                model.save_weights_with_metadata(path, &metadata)
            });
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

/// A head for another number of classes is left in the file. Anything else that differs is an error.
fn load_backbone(model: &ResNet, path: &Path, run: &Run) -> Result<()> {
    let report = model.load_matching_weights_from(
        &WeightFile::open(path)?.model_with(&["layer1.0.conv1.weight"])?,
    )?;
    let misshapen = report.misshapen.iter().map(|tensor| &tensor.name);
    let mut strays = misshapen.chain(&report.missing).chain(&report.unused);
    if strays.any(|name| !name.starts_with("fc.")) {
        return Err(Error::bad_file(
            path,
            format!("these are not ResNet-18's weights: {report}"),
        ));
    }
    run.print(&report);
    Ok(())
}

/// By ImageNet's mean and deviation of each colour, as the pretrained weights expect.
fn normalised(pictures: &Tensor) -> Result<Tensor> {
    let colours = |values: [f32; 3]| Tensor::from_slice(&values, &[3, 1, 1], pictures.device());
    (pictures - colours([0.485, 0.456, 0.406])?) / colours([0.229, 0.224, 0.225])?
}

fn accuracy(model: &ResNet, trainer: &mut Trainer, pictures: &Loader<Pictures>) -> Result<f64> {
    let mut right = 0.0;
    for batch in pictures.epoch(0, 0)? {
        let (hits, _) = trainer.infer(&batch?, |(pictures, classes)| {
            let guesses = model.forward(&normalised(pictures)?)?.argmax(-1)?;
            guesses.eq(classes)?.to_vec()
        })?;
        right += f64::from(hits.iter().flatten().sum::<f32>());
    }
    Ok(right / pictures.dataset().len() as f64)
}

fn main() -> ExitCode {
    let args = Args::parse();
    let run_args = args.run.clone().reading(&args.weights).writing(&args.save);
    program::main(|| run_args.run(|run| train(&args, run)))
}
