//! A user's own program, with only a device and a trainer. Each test runs itself as the ranks.

use std::time::Duration;

use plimsoll::data::{Dataset, Loader, Random};
use plimsoll::nn::{BatchNorm2d, Dropout, Linear};
use plimsoll::{
    Device, DeviceKind, DeviceOptions, Error, Layer, Module, Optimizer, OptimizerId, Precision,
    Rank, Result, Sgd, Tensor, Trainer, TrainerOptions, WeightFile, manual_seed, wait_for_ranks,
};

use crate::cyclegan::DIFFER;
use crate::launch::{Site, ranks_match_one, rerun_on};

pub fn cpu() -> DeviceOptions {
    DeviceOptions::new(DeviceKind::Cpu).threads(1)
}

pub fn rank() -> usize {
    Rank::current().number
}

pub fn trainer_for(model: impl Module, device: &Device) -> Result<(Trainer, OptimizerId)> {
    let mut trainer = Trainer::new(device, TrainerOptions::default())?;
    let optimizer = trainer.optimizer(Sgd::new(0.1).momentum(0.5).clip_norm(0.5), model)?;
    Ok((trainer, optimizer))
}

pub fn weights(model: &impl Module) -> Result<Vec<f32>> {
    let parameters = model.parameters().into_iter();
    let values = parameters.map(|(_, parameter)| parameter.tensor().to_vec());
    Ok(values.collect::<Result<Vec<_>>>()?.concat())
}

/// A number, and whether it counts.
struct Numbers;

impl Dataset for Numbers {
    type Sample = (f32, f32);

    fn len(&self) -> usize {
        16
    }

    fn sample(&self, index: usize, random: &mut Random) -> Result<Self::Sample> {
        let number = random.below(100) as f32 / 50.0;
        Ok((number, f32::from(!index.is_multiple_of(3))))
    }
}

#[test]
fn masked_means_are_the_whole_batchs_through_retries_empty_shares_and_any_order_of_calls() {
    ranks_match_one(3, || {
        let device = Device::open(&cpu())?;
        let model = Linear::new(1, 4, &device)?;
        // With shares, only this lets the ranks' closures differ.
        let mut trainer = Trainer::new(&device, TrainerOptions::default().exact(false))?;
        let optimizer = trainer.optimizer(Sgd::new(0.1), &model)?;
        let (loader, mut results) = (Loader::new(Numbers, 7)?.shuffle(true), Vec::new());
        for share in loader.shares(0, 0)? {
            let share = share?;
            assert_eq!(
                share.held().len(),
                Rank::current().share_of(share.batch_size()).len()
            );
            let body = |step: &plimsoll::Step<'_, (Tensor, Tensor)>,
                        (x, counts): &(Tensor, Tensor)| {
                let column = |values: &Tensor| values.reshape(&[values.shape()[0], 1]);
                let output = Dropout(0.25).forward(&model.forward(&column(x)?)?)?;
                let values = (output.square()? * column(counts)?)?;
                let counted = || step.masked_mean(&values, |(_, counts)| Ok(counts.clone()));
                let by_size = || step.masked_mean(&values, |(x, _)| Ok(x.clone()));
                let (counted, by_size) = match rank() {
                    1 => by_size().and_then(|second| Ok((counted()?, second)))?,
                    _ => (counted()?, by_size()?),
                };
                let is_refused = rank() == 1 && step.places().len() > 1;
                device.allocator().refuse_from(is_refused.then_some(0));
                step.minimize(&optimizer, [("counted", counted), ("by size", by_size)])
            };
            let report = trainer.step(&share, body)?;
            assert!(rank() != 1 || report.micro_batch == 1);
            let losses = [report.losses, trainer.evaluate(&share, body)?.losses].concat();
            results.extend(losses.iter().map(|(_, value)| *value as f32));
        }
        assert_eq!(results.len(), 12);
        Ok([results, weights(&model)?].concat())
    });
}

#[test]
fn ranks_start_from_rank_0_and_may_reach_other_parameters_and_log_other_terms() {
    let text = ranks_match_one(2, || {
        let device = Device::open(&cpu())?;
        let batch = Tensor::uniform(-1.0, 1.0, &[2, 3], &device)?;
        manual_seed(rank() as u64);
        let heads = (Linear::new(3, 2, &device)?, Linear::new(3, 2, &device)?);
        let options = TrainerOptions::default().micro_batch(1).seed(rank() as u64);
        let mut trainer = Trainer::new(&device, options)?;
        let optimizer = trainer.optimizer(Sgd::new(0.1), &heads)?;
        let mut results = Vec::new();
        for _ in 0..3 {
            let report = trainer.step(&batch, |step, x| {
                let (name, head) = [("first", &heads.0), ("second", &heads.1)][step.places().start];
                let noise = Tensor::uniform(0.0, 1.0, &[1, 2], &device)?;
                step.minimize(
                    &optimizer,
                    [(name, (head.forward(x)? * noise)?.square()?.mean()?)],
                )
            })?;
            results.extend(["first", "second"].map(|name| report.loss(name).unwrap() as f32));
        }
        Ok([results, weights(&heads)?].concat())
    });
    text.inspect(|text| assert_eq!(text.matches(DIFFER).count(), 1, "{text}"));
}

#[test]
fn running_statistics_are_the_whole_batchs_even_where_each_rank_normalises_alone() {
    let text = ranks_match_one(3, || {
        let device = Device::open(&cpu())?;
        let norm = BatchNorm2d::new(2, &device)?;
        let mut trainer = Trainer::new(&device, TrainerOptions::default().exact(false))?;
        let optimizer = trainer.optimizer(Sgd::new(0.0), &norm)?;
        let batches = [2, 7].map(|samples| Tensor::uniform(3.0, 9.0, &[samples, 2, 2, 2], &device));
        for batch in batches {
            let batch = batch?;
            trainer.step(&batch, |step, x| {
                let twice = (norm.forward(x)? + norm.forward(&x.square()?))?;
                step.minimize(&optimizer, [("loss", twice.mean()?)])
            })?;
        }
        norm.save_weights("norm.safetensors")?;
        wait_for_ranks()?;
        assert_eq!(
            WeightFile::open("norm.safetensors")?.read("num_batches_tracked")?,
            [4.0]
        );
        let probe = Tensor::uniform(0.0, 50.0, &[2, 2, 1, 1], &device)?;
        Ok(trainer
            .infer(&probe, |x| norm.forward(x)?.to_vec())?
            .0
            .concat())
    });
    text.inspect(|text| assert_eq!(text.matches("couples the samples").count(), 1, "{text}"));
}

#[test]
fn one_ranks_overflow_lowers_the_loss_scale_of_all_and_its_nan_changes_nothing_anywhere() {
    ranks_match_one(2, || {
        let device = Device::open(&cpu().precision(Precision::F16))?;
        let model = Linear::new(1, 1, &device)?;
        let mut trainer = Trainer::new(&device, TrainerOptions::default().micro_batch(1))?;
        let optimizer = trainer.optimizer(Sgd::new(0.001), &model)?;
        let mut step = |factors: [f32; 2]| {
            trainer.step(
                &Tensor::from_slice(&factors, &[2, 1], &device)?,
                |step, factor| {
                    let output = model.forward(&Tensor::ones(&[1, 1], &device)?)?;
                    step.minimize(&optimizer, [("loss", (output * factor)?.mean()?)])
                },
            )
        };
        let scale = step([0.5, 100.0])?.loss_scale;
        assert!(scale < 2048.0);
        let before = weights(&model)?;
        assert!(matches!(
            step([1.0, f32::NAN]).unwrap_err().root(),
            Error::NonFinite(_)
        ));
        assert_eq!(weights(&model)?, before);
        let later = step([1.0, 1.0])?.loss_scale;
        Ok([vec![scale as f32, later as f32], weights(&model)?].concat())
    });
}

#[test]
fn a_refusal_at_any_allocation_of_one_rank_leaves_all_ranks_alike() {
    ranks_match_one(2, || {
        let device = Device::open(&cpu())?;
        let model = Linear::new(3, 2, &device)?;
        let (mut trainer, optimizer) = trainer_for(&model, &device)?;
        let batch = Tensor::uniform(-1.0, 1.0, &[2, 3], &device)?;
        let (mut allowed, mut failures) = (0, 0);
        while trainer.steps() < 40 {
            device
                .allocator()
                .refuse_from(Some(allowed).filter(|_| rank() == 1));
            let outcome = trainer.step(&batch, |step, x| {
                step.minimize(&optimizer, [("loss", model.forward(x)?.square()?.mean()?)])
            });
            failures += usize::from(outcome.is_err());
            assert!(
                outcome
                    .err()
                    .is_none_or(|error| error.out_of_memory().is_some())
            );
            allowed += 1;
        }
        // A refusal in the attempt is met by a retry, and a later one fails the step everywhere.
        assert_eq!(failures > 0, Rank::current().count > 1);
        device.allocator().refuse_from(None);
        weights(&model)
    });
}

#[test]
fn a_slow_rank_is_awaited_and_one_that_panics_is_not() {
    let mut site = Site::new();
    site.variables.push(("PLIMSOLL_RANK_TIMEOUT", "4".into()));
    if let Some(ending) = rerun_on(&site, 2) {
        assert_eq!(ending.status, Some(101), "{}", ending.text);
        return assert!(
            ending
                .text
                .contains("heard: rank 1 ended or panicked before step 2"),
            "{}",
            ending.text
        );
    }
    let device = Device::open(&cpu()).unwrap();
    let model = Linear::new(1, 1, &device).unwrap();
    let (mut trainer, optimizer) = trainer_for(&model, &device).unwrap();
    let batch = Tensor::ones(&[2, 1], &device).unwrap();
    let mut plain = Optimizer::new(Sgd::new(0.1), &model).unwrap();
    assert!(
        plain
            .step(&Default::default())
            .unwrap_err()
            .to_string()
            .contains("only a Trainer")
    );
    if rank() == 0 {
        std::thread::sleep(Duration::from_secs(5));
    }
    for number in 1..=2 {
        let outcome = trainer.step(&batch, |step, x| {
            assert_ne!((number, rank()), (2, 1));
            step.minimize(&optimizer, [("loss", model.forward(x)?.mean()?)])
        });
        outcome
            .inspect_err(|error| eprintln!("heard: {error}"))
            .ok();
    }
}

#[test]
fn ranks_on_one_machine_share_its_cores_and_its_memory() {
    let site = Site::new();
    let Some(ending) = rerun_on(&site, 2) else {
        let device = Device::cpu().unwrap();
        Trainer::new(&device, TrainerOptions::default()).unwrap();
        let cores = std::thread::available_parallelism().unwrap();
        // One write, so that the ranks' lines do not mix.
        let line = format!(
            "got {} {cores} {}\n",
            device.allocator().limit(),
            device.description()
        );
        return eprint!("{line}");
    };
    let (text, cores) = (
        ending.succeeds(),
        std::thread::available_parallelism().unwrap().get(),
    );
    let lines = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("got ")));
    assert_eq!(lines.len(), 2, "{text}");
    // Free memory changes from moment to moment, but never passes the total.
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: usize = memory.split_whitespace().nth(1).unwrap().parse().unwrap();
    for line in lines {
        let [limit, allowed, threads] = [0, 1, 2].map(|place| {
            line.split(' ')
                .nth(place)
                .unwrap()
                .parse::<usize>()
                .unwrap()
        });
        assert!(limit <= total_kib * 1024 / 2);
        assert_eq!([allowed, threads], [cores, (cores / 2).max(1)]);
    }
}
