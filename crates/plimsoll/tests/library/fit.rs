//! The fit loop and its metrics.

use std::cell::RefCell;
use std::fs;
use std::path::Path;

use plimsoll::data::{self, Loader};
use plimsoll::prelude::*;
use plimsoll::program::{Fit, FitArgs, Metric};
use plimsoll::{DeviceKind, WeightFile};

use crate::support::message;

fn args() -> FitArgs {
    let mut args = FitArgs::default();
    (args.run.device, args.run.threads) = (DeviceKind::Cpu, Some(1));
    args
}

/// Each epoch of two steps moves a number up by 1, and it is scored by its distance from 3. Returns the scores.
fn climb(args: &FitArgs) -> Result<Vec<f64>> {
    let scores = RefCell::new(Vec::new());
    args.run.run(|run| {
        let (x, mut trainer) = (
            Parameter::new(&Tensor::zeros(&[1], run.device())?)?,
            run.trainer()?,
        );
        let sgd = trainer.optimizer(Sgd::new(0.5), &x)?;
        let threes = || Loader::new(data::from_fn(2, |_, _| Ok(3.0_f32)), 1);
        Fit::new(args, threes()?, 9)
            .validate(
                threes()?,
                [Metric::loss("distance", loss::each::l1)],
                |goal| Ok((x.tensor(), goal.clone())),
            )
            .after_epoch(|_, new| {
                scores.borrow_mut().push(new[0]);
                Ok(())
            })
            .run(run, &mut trainer, &x, |step, _| {
                step.minimize(&sgd, [("loss", (-x.tensor())?)])
            })
    })?;
    Ok(scores.into_inner())
}

fn saved(path: &Path) -> f32 {
    let file = WeightFile::open(path).unwrap();
    file.read(file.names().next().unwrap()).unwrap()[0]
}

#[test]
fn it_keeps_the_best_and_stops_early_at_the_same_epoch_however_often_it_is_resumed() -> Result<()> {
    let (folder, mut args) = (tempfile::tempdir()?, args());
    let file = |name| folder.path().join(name);
    (args.out, args.patience) = (Some(folder.path().into()), 2.try_into().ok());
    assert_eq!(climb(&args)?, [2.0, 1.0, 0.0, 1.0, 2.0]);
    let log = fs::read_to_string(file("loss_log.txt"))?;
    assert!(
        log.ends_with("epoch 5  step 10  loss -4.2500  held_out_distance 2.0000\n"),
        "{log}"
    );

    args.run.steps = Some(3);
    let mut scores = climb(&args)?;
    assert_eq!(saved(&file("earlier-1/best.safetensors")), 3.0);
    args.resume = true;
    for _ in 0..4 {
        scores.extend(climb(&args)?);
    }
    assert_eq!(scores, [2.0, 1.0, 0.0, 1.0, 2.0]);
    assert_eq!(
        [
            saved(&file("best.safetensors")),
            saved(&file("latest.safetensors"))
        ],
        [3.0, 5.0]
    );
    assert_eq!(fs::read_to_string(file("loss_log.txt"))?, log);
    Ok(())
}

#[test]
fn a_best_epoch_that_could_not_be_saved_is_not_the_one_to_beat() -> Result<()> {
    let (folder, mut args) = (tempfile::tempdir()?, args());
    let best = folder.path().join("best.safetensors");
    (args.out, args.run.steps) = (Some(folder.path().into()), Some(2));
    climb(&args)?;
    fs::remove_file(&best)?;
    fs::create_dir(&best)?;
    (args.resume, args.run.steps) = (true, Some(4));
    assert!(message(climb(&args)).contains("best.safetensors"));
    fs::remove_dir(&best)?;
    climb(&args)?;
    assert_eq!(saved(&best), 4.0);
    Ok(())
}

/// Scores logits `[samples, 3 classes, 2 pixels]` that rank the guess first, and the class after it second.
fn scores(metrics: Vec<Metric>, batch_size: usize, micro_batch: usize) -> Result<Vec<f64>> {
    const GUESSES_AND_TARGETS: [[[i64; 2]; 2]; 4] = [
        [[0, 0], [0, 0]],
        [[0, 1], [1, 1]],
        [[1, 1], [0, 255]],
        [[0, 1], [0, -100]],
    ];
    let (mut args, scores) = (args(), RefCell::new(Vec::new()));
    args.run.micro_batch = micro_batch.try_into().ok();
    args.run.run(|run| {
        let (x, mut trainer) = (
            Parameter::new(&Tensor::zeros(&[], run.device())?)?,
            run.trainer()?,
        );
        let sgd = trainer.optimizer(Sgd::new(0.0), &x)?;
        let pair =
            |index: usize, _: &mut _| Ok(<(_, _)>::from(GUESSES_AND_TARGETS[index].map(Vec::from)));
        let loader = || Loader::new(data::from_fn(4, pair), batch_size);
        let logits = |guesses: &Tensor| {
            math!((2 * guesses.one_hot(3) + (guesses + 1).remainder(3).one_hot(3)).transpose(1, 2))
        };
        Fit::new(&args, loader()?, 1)
            .validate(loader()?, metrics, |(guesses, targets)| {
                Ok((logits(guesses)?, targets.clone()))
            })
            .after_epoch(|_, new| {
                scores.replace(new.into());
                Ok(())
            })
            .run(run, &mut trainer, &x, |step, _| {
                step.minimize(&sgd, [("loss", x.tensor())])
            })
    })?;
    Ok(scores.into_inner())
}

#[test]
fn metrics_are_over_all_the_data_however_it_is_batched() -> Result<()> {
    // Class 0 has 3 hits of 4 guesses and 4 targets, class 1 has 1 of 2 and 2, and class 2 never occurs.
    let expected = [
        4.0 / 6.0,
        5.0 / 6.0,
        (3.0 / 5.0 + 1.0 / 3.0) / 2.0,
        (0.75 + 0.5) / 2.0,
        0.5,
    ];
    for (batch_size, micro_batch) in [(4, 4), (3, 1)] {
        let metrics = vec![
            Metric::accuracy(),
            Metric::top_k(2),
            Metric::iou(0),
            Metric::dice(0),
            Metric::dice(1),
        ];
        assert_eq!(scores(metrics, batch_size, micro_batch)?, expected);
    }
    let averaged = Metric::score("mine", |logits, _| logits.mean());
    assert!(
        message(scores(vec![averaged], 4, 4))
            .contains("the metric mine: it needs values for each sample")
    );
    Ok(())
}
