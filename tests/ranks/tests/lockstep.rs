//! Steps whose samples meet in sums, which the ranks add up as they go.

use plimsoll::data::{Dataset, Loader, Random};
use plimsoll::nn::{BatchNorm1d, Linear, Sequential, Tanh};
use plimsoll::{
    Device, Error, GradOptions, Layer, Precision, Rank, Result, Sgd, Step, Tensor, Trainer,
    TrainerOptions, WeightFile, grad,
};
use plimsoll_test_support::relative_error;

use crate::cyclegan::DIFFER;
use crate::launch::{Site, ranks_match_one, rerun_on};
use crate::library::{cpu, rank, trainer_for, weights};

/// Rows that grow along the data set, so that no share is like the whole.
struct Rows(usize);

impl Dataset for Rows {
    type Sample = Vec<f32>;

    fn len(&self) -> usize {
        self.0
    }

    fn sample(&self, index: usize, random: &mut Random) -> Result<Vec<f32>> {
        Ok((0..3)
            .map(|_| random.between(-1.0, 1.0) + index as f32 * 0.3)
            .collect())
    }
}

fn normed(device: &Device) -> Result<Sequential> {
    let first = Linear::new(3, 4, device)?.with_bias(false);
    let norm = BatchNorm1d::new(4, device)?.epsilon(0.1);
    Ok(Sequential::new()
        .then(first)
        .then(norm)
        .then(Tanh)
        .then(Linear::new(4, 3, device)?))
}

type Loss = fn(&Step<'_, Tensor>, &Tensor, &Tensor) -> Result<Tensor>;

#[rustfmt::skip]
const LOSSES: &[Loss] = &[
    |_, y, x| 1.0 - ((y.sigmoid()? * x.sigmoid())?.sum()? / (y.sigmoid()?.sum()? + x.sigmoid()?.sum()))?,
    |_, y, x| (y - x)?.square()?.mean()?.sqrt()? + y.var(),
    |_, y, x| ((y - x)?.square()? * x.gt(0)?)?.sum()? / x.gt(0)?.sum(),
    |step, y, x| step.masked_mean(&((y - x)?.square()? * x.gt(0)?)?, |x| x.gt(0)),
    |_, y, x| {
        let centred = ((y + x)?.dropout(0.3)? - y.mean_over(&[0]))?;
        (centred.transpose(0, 1)?.matmul(&centred)? / (x.shape()[0] as f64 - 0.5))?.square()?.mean()
    },
    |_, y, x| Tensor::zeros(&[3, 3], x.device())?.index_add(0, &x.argmax(1)?, y)?.square()?.sum(),
];

#[test]
fn sums_that_feed_arithmetic_are_the_whole_batchs_with_uneven_lone_and_empty_shares() {
    let text = ranks_match_one(3, || {
        let (device, mut results) = (Device::open(&cpu())?, Vec::new());
        for loss in LOSSES {
            let model = normed(&device)?;
            let (mut trainer, optimizer) = trainer_for(&model, &device)?;
            // Shares of 3, 2 and 2, and then of 1, 1 and none.
            for share in Loader::new(Rows(9), 7)?.shares(0, 0)? {
                let share = share?;
                let body = |step: &Step<'_, Tensor>, x: &Tensor| {
                    step.minimize(&optimizer, [("loss", loss(step, &model.forward(x)?, x)?)])
                };
                trainer.dry_run(&share, body)?;
                let reports = [trainer.step(&share, body)?, trainer.evaluate(&share, body)?];
                results.extend(reports.map(|report| report.losses[0].1 as f32));
            }
            results.extend(weights(&model)?);
        }
        Ok(results)
    });
    text.inspect(|text| {
        assert!(
            !text.contains("couples") && !text.contains(DIFFER),
            "{text}"
        )
    });
}

#[test]
fn a_gradient_penalty_through_batch_norm_is_the_whole_batchs() {
    ranks_match_one(2, || {
        let device = Device::open(&cpu())?;
        let model = normed(&device)?;
        let (mut trainer, optimizer) = trainer_for(&model, &device)?;
        for share in Loader::new(Rows(10), 5)?.shares(0, 0)? {
            trainer.step(&share?, |step, x| {
                let x = x.requires_grad()?;
                let loss = model.forward(&x)?.square()?.mean()?.sqrt()?;
                let penalty = grad(&loss, &[&x], GradOptions::new().create_graph())?[0]
                    .square()?
                    .sum()?;
                step.minimize(&optimizer, [("loss", loss), ("penalty", (penalty * 10.0)?)])
            })?;
        }
        weights(&model)
    });
}

#[test]
fn a_plain_sum_needs_no_lockstep_so_a_rank_may_halve() {
    ranks_match_one(2, || {
        let device = Device::open(&cpu())?;
        let model = Linear::new(3, 2, &device)?;
        let (mut trainer, optimizer) = trainer_for(&model, &device)?;
        let report = trainer.step(&Tensor::uniform(-1.0, 1.0, &[7, 3], &device)?, |step, x| {
            let is_refused = rank() == 1 && step.places().len() > 1;
            device.allocator().refuse_from(is_refused.then_some(0));
            let y = model.forward(x)?;
            step.minimize(&optimizer, [("loss", (y.square()?.sum()? + y.mean())?)])
        })?;
        assert!(rank() != 1 || report.micro_batch == 1);
        Ok([vec![report.losses[0].1 as f32], weights(&model)?].concat())
    });
}

/// The tasks of four samples.
struct Tasks;

impl Dataset for Tasks {
    type Sample = i64;

    fn len(&self) -> usize {
        4
    }

    fn sample(&self, index: usize, _: &mut Random) -> Result<i64> {
        Ok(index as i64 / 2)
    }
}

#[test]
fn masked_means_count_each_mask_over_all_ranks_or_are_refused() {
    ranks_match_one(2, || {
        let (device, mut results) = (Device::open(&cpu())?, Vec::new());
        let share = Loader::new(Tasks, 4)?.shares(0, 0)?.next().unwrap()?;
        let default = || Trainer::new(&device, TrainerOptions::default());
        let by_task = |step: &Step<'_, Tensor>, tasks: &Tensor| {
            for task in (0..2).filter(|task| share.held().contains(task)) {
                let mean = step.masked_mean(&tasks.eq(task)?, |tasks| tasks.eq(task))?;
                step.log([(["first", "second"][task as usize], mean)])?;
            }
            Ok(())
        };
        let refusal = default()?
            .evaluate(&share, by_task)
            .err()
            .map(|error| error.to_string());
        assert_eq!(
            refusal.is_some_and(|text| text.contains("full couples the samples")),
            Rank::current().count > 1
        );
        let inexact = Trainer::new(&device, TrainerOptions::default().exact(false))?
            .evaluate(&share, by_task)?;
        results.extend(inexact.losses);

        let later = |step: &Step<'_, Tensor>, tasks: &Tensor| {
            step.log([(
                "later",
                step.masked_mean(&tasks.eq(1)?, |tasks| tasks.eq(1))?,
            )])
        };
        results.extend(default()?.evaluate(&share, later)?.losses);
        let captured = default()?.evaluate(&vec![0.0_f32, 1.0, 2.0, 3.0, 4.0, 5.0], |step, x| {
            let mask = x.gt(1.5)?;
            step.log([(
                "captured",
                step.masked_mean(&(x * &mask)?, |_| Ok(mask.clone()))?,
            )])
        });
        results.extend(captured?.losses);
        let results = Vec::from_iter(results.into_iter().map(|(_, mean)| mean as f32));
        assert_eq!(results, [1.0, 1.0, 1.0, 3.5]);
        Ok(results)
    });
}

#[test]
fn one_ranks_overflow_repeats_the_attempt_of_all() -> Result<()> {
    if let Some(ending) = rerun_on(&Site::new(), 3) {
        ending.succeeds();
        return Ok(());
    }
    let device = Device::open(&cpu().precision(Precision::F16))?;
    let model = Linear::new(1, 1, &device)?;
    let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
    let optimizer = trainer.optimizer(Sgd::new(0.001), &model)?;
    let report = trainer.step(&vec![vec![0.5_f32], vec![100.0]], |step, factor| {
        let output = model.forward(&factor.ones_like()?)?;
        step.minimize(&optimizer, [("loss", (output * factor)?.mean()?.abs()?)])
    })?;
    assert_eq!(report.loss_scale, 1024.0);
    Ok(())
}

#[test]
fn a_refusal_at_any_allocation_of_one_rank_fails_the_step_on_all_and_changes_nothing() {
    ranks_match_one(3, || {
        let device = Device::open(&cpu())?;
        let model = normed(&device)?;
        let (mut trainer, optimizer) = trainer_for(&model, &device)?;
        let (batch, mut allowed) = (Tensor::uniform(-1.0, 1.0, &[2, 3], &device)?, 0);
        while trainer.steps() == 0 {
            device
                .allocator()
                .refuse_from(Some(allowed).filter(|_| rank() == 1));
            let outcome = trainer.step(&batch, |step, x| {
                step.minimize(
                    &optimizer,
                    [("loss", LOSSES[1](step, &model.forward(x)?, x)?)],
                )
            });
            assert!(
                outcome
                    .err()
                    .is_none_or(|error| error.out_of_memory().is_some())
            );
            allowed += 1;
        }
        assert!(allowed > 30 || Rank::current().count == 1);
        device.allocator().refuse_from(None);
        weights(&model)
    });
}

#[test]
fn any_other_coupling_is_an_error_that_names_the_op_unless_it_is_allowed() -> Result<()> {
    if let Some(ending) = rerun_on(&Site::new(), 2) {
        let text = ending.succeeds();
        assert_eq!(text.matches("the results differ").count(), 1, "{text}");
        return Ok(());
    }
    let device = Device::open(&cpu())?;
    let batch = Tensor::uniform(-1.0, 1.0, &[4, 3], &device)?;
    let contrastive = |step: &Step<'_, Tensor>, x: &Tensor| {
        step.log([(
            "loss",
            x.matmul(&x.transpose(0, 1)?)?.log_softmax(1)?.mean()?,
        )])
    };
    let error = Trainer::new(&device, TrainerOptions::default())?
        .step(&batch, contrastive)
        .unwrap_err();
    let facts = ["matmul couples the samples", "2 ranks", "--no-exact"];
    assert!(
        matches!(error.root(), Error::Input(text) if facts.iter().all(|fact| text.contains(fact))),
        "{error}"
    );
    Trainer::new(&device, TrainerOptions::default().exact(false))?.step(&batch, contrastive)?;

    let uneven = Trainer::new(&device, TrainerOptions::default())?.step(&batch, |step, x| {
        let spread = (0..=rank()).try_fold(x.clone(), |x, _| &x - x.mean())?;
        step.log([("loss", spread.square()?.mean()?)])
    });
    assert!(
        uneven
            .unwrap_err()
            .to_string()
            .contains("the ranks must run the same ops")
    );
    Ok(())
}

#[test]
fn two_and_three_ranks_give_one_processs_first_hourglass_step() {
    let train = |own: &[&str]| {
        let flags = "train --stacks 2 --channels 16 --input-size 128 --batch-size 7 --steps 1 --no-html --threads 1 \
                     --device cpu --memory-limit 256MiB --out out --summary summary.json";
        let site = Site::new();
        let text = site
            .run(&Vec::from_iter(
                own.iter().map(|own| format!("hourglass {flags} {own}")),
            ))
            .succeeds();
        let file = WeightFile::open(site.path("out/model.safetensors")).unwrap();
        let statistics = ["running_mean", "running_var"].map(|kind| {
            let names = file.names().filter(|name| name.ends_with(kind));
            Vec::from_iter(names.flat_map(|name| file.read(name).unwrap()))
        });
        (
            site.summary()["steps"][0]["losses"]["heatmap"]
                .as_f64()
                .unwrap(),
            statistics,
            text,
        )
    };
    let (tight, (loss, statistics, _)) = ("--memory-limit 16MiB", train(&[""]));
    for own in [&["", tight][..], &[tight, "", ""]] {
        let (found, found_statistics, text) = train(own);
        let errors = [0, 1].map(|kind| relative_error(&found_statistics[kind], &statistics[kind]));
        let errors = [(found / loss - 1.0).abs() as f32, errors[0], errors[1]];
        println!("{} ranks: {errors:?}", own.len());
        assert!(errors.iter().all(|&error| error < 1e-4), "{errors:?}");
        assert!(
            text.contains("recomputed, or offloaded") && !text.contains("couples"),
            "{text}"
        );
    }
}
