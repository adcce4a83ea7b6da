//! Which steps are split, that each gives the whole batch's update, and what the user is told.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use plimsoll::data::Image;
use plimsoll::nn::{BatchNorm1d, Embedding, ImagePool, MultiheadAttention};
use plimsoll::ops::{Arrays, Axes, Kernel};
use plimsoll::{
    Device, Layer, Result, Stash, Step, Tensor, Trainer, TrainerOptions, loss, manual_seed, no_grad,
};

use crate::op_table::numbers;
use crate::support::{device, device_with, events, tensor, values};
use crate::updates::{Update, Weights, if_safe};

const SAMPLES: usize = 15;

/// A micro-batch, with the model's output and its weight.
struct Seen<'a> {
    step: &'a Step<'a, (Tensor, Tensor)>,
    y: Tensor,
    target: &'a Tensor,
    weight: Tensor,
    n: usize,
}

impl Seen<'_> {
    fn errors(&self) -> Result<Tensor> {
        (&self.y - self.target)?.square()
    }

    fn mask(&self) -> Result<Tensor> {
        self.target.gt(0.4)
    }
}

type Loss<'a> = &'a dyn Fn(&Seen<'_>) -> Result<Tensor>;

/// The targets rise along the batch, so that no micro-batch is like the whole.
fn update(options: TrainerOptions, loss: Loss<'_>, device: &Device) -> Result<Update> {
    let weights = Weights::new(&[[3, 4]], device)?;
    let targets = Tensor::linspace(0.0, 1.0, SAMPLES * 4, device)?.reshape(&[SAMPLES, 4])?;
    weights.update(
        options,
        &(tensor(9, &[SAMPLES, 3], device), targets),
        |step, (x, target)| {
            let weight = weights.get(0)?;
            let y = x.matmul(&weight)?.sigmoid()?;
            loss(&Seen {
                step,
                y,
                target,
                weight,
                n: x.shape()[0],
            })
        },
    )
}

/// Checks a loss at several sizes. `keeper` is the op that must keep the batch whole, if one must.
#[track_caller]
fn check(name: &str, keeper: Option<&str>, loss: Loss<'_>) {
    let device = device();
    let whole = update(TrainerOptions::default(), loss, &device).unwrap();
    for size in [7, 2, 1] {
        let mut found = None;
        let lines = events(|| found = Some(update(if_safe(size), loss, &device).unwrap()));
        let found = found.unwrap();
        assert!(
            found.error_against(&whole) < 1e-5,
            "{name} at {size}: {}",
            found.error_against(&whole)
        );
        match (keeper, &lines[..]) {
            (None, []) => assert_eq!(found.report.micro_batch, size, "{name}"),
            (Some(op), [line])
                if line.starts_with(&format!("step 1: {op} couples the samples")) =>
            {
                assert_eq!(found.gradients, whole.gradients, "{name}");
            }
            _ => panic!("{name} at {size}: {lines:?}"),
        }
    }
}

#[test]
#[rustfmt::skip]
fn means_sums_and_their_mixtures_are_split() {
    let losses: &[(&str, Loss<'_>)] = &[
        ("a mean", &|s| s.errors()?.mean()),
        ("a sum", &|s| s.errors()?.sum()),
        ("a sum over a constant", &|s| s.errors()?.sum()? / 1500.0),
        ("a sum over n", &|s| s.errors()?.sum()? / s.n as f64),
        ("a sum over a whole n", &|s| s.errors()?.sum()? / s.n as i64),
        ("a sum of parts over n", &|s| (s.errors()? / s.n as f64)?.sum()),
        ("a mean times n", &|s| s.errors()?.mean()? * s.n as f64),
        ("a mean and a summed penalty", &|s| s.errors()?.mean()? + s.y.square()?.sum()? * 0.01),
        ("a weight penalty", &|s| s.errors()?.sum()? + s.weight.norm()),
        ("a learnt weighting", &|s| (s.errors()?.sum()? / s.weight.mean()?.exp())? + 1.0),
        ("a masked mean", &|s| s.step.masked_mean(&(s.errors()? * s.mask())?, |(_, target)| target.gt(0.4))? + s.y.sum()),
        ("a logged count", &|s| s.step.log([("count", s.mask()?.sum()?)]).and(s.errors()?.mean())),
        ("a squeezed column", &|s| s.errors()?.narrow(1, 0, 1)?.squeeze(1)?.squeeze(0)?.unsqueeze(1)?.softplus()?.mean()),
        ("a batched product", &|s| s.y.unsqueeze(1)?.matmul(&s.y.unsqueeze(2)?)?.mean()),
        ("host data by places", &|s| (s.errors()? * Tensor::from_slice(&numbers(1, SAMPLES)[s.step.places()], &[s.n, 1], s.y.device()))?.sum()),
        ("host numbers for each sample", &|s| {
            let drawn = Vec::from_iter(s.step.random().iter_mut().map(|random| random.uniform()));
            (s.errors()? * Tensor::from_slice(&drawn, &[s.n, 1], s.y.device()))?.sum()
        }),
        ("labels for a joined batch", &|s| {
            let labels = Tensor::concat(&[s.y.ones_like()?, s.y.zeros_like()?], 0)?;
            loss::bce_with_logits(&Tensor::concat(&[s.y.clone(), s.errors()?], 0)?, &labels)
        }),
    ];
    losses.iter().for_each(|(name, loss)| check(name, None, loss));
}

#[test]
#[rustfmt::skip]
fn random_numbers_are_the_whole_batchs_in_any_order_of_axes() {
    let losses: &[(&str, Loss<'_>)] = &[
        ("samples last", &|s| s.errors()?.transpose(0, 1)?.dropout(0.5)?.sum()),
        ("samples as channels", &|s| s.errors()?.reshape(&[1, s.n, 2, 2])?.dropout(0.5)?.sum()),
        ("a joined batch", &|s| Tensor::concat(&[s.errors()?, s.y.clone()], 0)?.dropout(0.5)?.sum()),
        ("noise with samples last", &|s| (s.y.transpose(0, 1)? * Tensor::normal(0.0, 1.0, &[4, s.n], s.y.device()))?.sum()),
        ("noise on a joined batch", &|s| (Tensor::concat(&[s.errors()?, s.y.clone()], 0)? * Tensor::normal(0.0, 1.0, &[2 * s.n, 4], s.y.device()))?.sum()),
        ("whole numbers", &|s| (s.y.transpose(0, 1)? * Tensor::randint(0..9, &[4, s.n], s.y.device()))?.sum()),
        ("dropout on a weight", &|s| s.y.linear(&s.weight.dropout(0.5)?, None)?.square()?.sum()),
        ("a seed set inside", &|s| { manual_seed(3); s.errors()?.dropout(0.5)?.sum() }),
    ];
    losses.iter().for_each(|(name, loss)| check(name, None, loss));
}

#[test]
#[rustfmt::skip]
fn any_other_step_is_kept_whole_by_an_op_that_is_named() {
    let losses: &[(&str, &str, Loss<'_>)] = &[
        ("Dice", "div", &|s| 1.0 - ((&s.y * s.target)?.sum()? / (s.y.sum()? + s.target.sum()))?),
        ("a ratio of sums", "div", &|s| (s.errors()? * s.mask())?.sum()? / s.mask()?.sum()),
        ("a root of a mean", "sqrt", &|s| s.errors()?.mean()?.sqrt()),
        ("CLIP", "matmul", &|s| s.y.matmul(&s.target.transpose(0, 1)?)?.log_softmax(1)?.mean()),
        ("centring", "sub", &|s| (&s.y - s.y.mean_over(&[0]))?.square()?.mean()),
        ("a greatest error", "max", &|s| s.errors()?.max()),
        ("mixing with the reversed batch", "flip", &|s| (s.y.flip(&[0])? * s.target)?.mean()),
        ("the first sample", "narrow", &|s| s.errors()?.select(0, 0)?.mean()),
        ("a value on the host", "item", &|s| s.errors()?.mean()? / s.y.mean()?.item()?),
        ("an unwrapped value", "to_vec", &|s| s.errors()?.mean()? * f64::from(values(&s.y)[0])),
        ("a capped count", "division by a number", &|s| s.errors()?.sum()? / s.n.min(10) as f64),
        ("a branch on the size", "sum", &|s| if s.n == 1 { s.y.sum() } else { s.y.exp()?.sum() }),
        ("a gradient for only some sizes", "sin", &|s| if s.n == 1 { no_grad(|| s.y.sin()) } else { s.y.sin() }?.sum()? + s.y.sum()),
        ("host data by position", "from_slice", &|s| (s.errors()? * Tensor::from_slice(&numbers(1, s.n), &[s.n, 1], s.y.device()))?.sum()),
        ("a fixed size", "the closure", &|s| { assert_eq!(s.n, SAMPLES); s.errors()?.mean() }),
        ("a mask from outside masked_mean", "masked_mean", &|s| s.step.masked_mean(&s.errors()?, |_| s.mask())),
        ("a rule of one's own", "with_gradient", &|s| s.y.detach().with_gradient(&s.y, |g| g / g.norm()).square()?.mean()),
        ("a stash", "setting a stash", &|s| Stash::default().set(std::slice::from_ref(&s.y)).and(s.y.mean())),
    ];
    losses.iter().for_each(|(name, keeper, loss)| check(name, Some(keeper), loss));
}

#[test]
fn a_micro_batch_that_differs_only_when_it_runs_undoes_the_split() {
    let loss: Loss<'_> = &|s| match s.step.places().start {
        5 => s.y.sum(),
        _ => s.errors()?.sum(),
    };
    let [whole, found] = [TrainerOptions::default(), if_safe(5)]
        .map(|options| update(options, loss, &device()).unwrap());
    assert_eq!(
        (found.report.micro_batch, found.gradients),
        (SAMPLES, whole.gradients)
    );
}

#[test]
fn a_coupled_step_that_is_split_on_request_still_weights_its_sums() {
    let loss: Loss<'_> = &|s| {
        plimsoll::couple_samples("a test");
        s.errors()?.sum()
    };
    let options = [
        TrainerOptions::default(),
        TrainerOptions::default().micro_batch(4),
    ];
    let [whole, found] = options.map(|options| update(options, loss, &device()).unwrap());
    assert!(found.is_split() && found.error_against(&whole) < 1e-5);
}

#[test]
fn masked_means_in_a_loop_over_the_tasks_present_count_each_task() -> Result<()> {
    let (device, tasks) = (device(), [0_i64, 0, 0, 1]);
    for options in [
        TrainerOptions::default(),
        TrainerOptions::default().micro_batch(1),
        if_safe(1),
    ] {
        let report =
            Trainer::new(&device, options)?.evaluate(&tasks.to_vec(), |step, of_samples| {
                for task in (0..2).filter(|task| tasks[step.places()].contains(task)) {
                    let mean = step.masked_mean(&of_samples.eq(task)?, |tasks| tasks.eq(task))?;
                    step.log([(["first", "second"][task as usize], mean)])?;
                }
                Ok(())
            })?;
        for (name, mean) in report.losses {
            assert!((mean - 1.0).abs() < 1e-6, "{name} is {mean}");
        }
    }
    Ok(())
}

#[derive(Debug)]
struct Cube {
    is_declared: bool,
}

impl Kernel for Cube {
    fn name(&self) -> &'static str {
        "cube"
    }

    fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>> {
        Ok(shapes[0].to_vec())
    }

    fn axes(&self, shapes: &[&[usize]]) -> Axes {
        if self.is_declared {
            Axes::elementwise(shapes)
        } else {
            Axes::whole()
        }
    }

    fn run(&self, arrays: Arrays<'_>) {
        (arrays.output.iter_mut().zip(arrays.inputs[0])).for_each(|(y, x)| *y = x.powi(3));
    }
}

#[test]
fn a_users_op_is_split_only_if_it_declares_its_axes() {
    let cpu = Device::cpu().unwrap();
    for (is_declared, keeper) in [(true, None), (false, Some("cube"))] {
        check("a kernel", keeper, &|s| {
            let x = s.y.detach();
            let y = Tensor::from_kernel(Cube { is_declared }, &[&x.to_device(&cpu)?])?
                .to_device(x.device())?;
            y.with_gradient_along(&s.y, Axes::elementwise, move |g| (g * x.square())? * 3.0)
                .sum()
        });
    }
}

#[test]
fn tokens_folded_into_the_batch_are_split() -> Result<()> {
    let device = device();
    let (table, attention) = (
        Embedding::new(4, 4, &device)?,
        MultiheadAttention::new(4, 2, &device)?.batch_first(true),
    );
    let weights = Weights::new(&[[4, 4]], &device)?;
    let batch = Vec::from_iter(
        (0..5).map(|first| Vec::from_iter((first..first + 3).map(|n: i64| n * n % 4))),
    );
    let [whole, split] = [TrainerOptions::default(), if_safe(1)].map(|options| {
        weights.update(options, &batch, |_, tokens| {
            let logits = attention
                .forward(&table.forward(tokens)?)?
                .flatten(0, 1)?
                .matmul(&weights.get(0)?)?;
            loss::cross_entropy(&logits, &tokens.flatten(0, 1)?)
        })
    });
    let split = split?;
    assert!(split.is_split() && split.error_against(&whole?) < 1e-5);
    Ok(())
}

#[test]
fn a_pool_takes_the_samples_in_order_however_they_are_split_and_only_once() -> Result<()> {
    let device = device();
    let run = |options, rounds| -> Result<_> {
        let (pool, mut trainer) = (ImagePool::new(4), Trainer::new(&device, options)?);
        let step = |seed| {
            trainer.step(&tensor(seed, &[6, 2], &device), |step, x| {
                let shown = (0..rounds).try_fold(x.clone(), |x, _| pool.exchange(step, &x))?;
                step.log([
                    ("agreement", (&shown * x)?.sum()?),
                    ("moved", (shown - x)?.abs()?.sum()?),
                ])
            })
        };
        (1..=4).map(step).collect::<Result<Vec<_>>>()
    };
    for (rounds, size, expected) in [(1, 4, 4), (1, 1, 1), (2, 1, 6)] {
        let (whole, split) = (
            run(TrainerOptions::default(), rounds)?,
            run(if_safe(size), rounds)?,
        );
        assert!(whole[3].loss("moved") > Some(0.0));
        for (whole, split) in whole.iter().zip(split) {
            assert_eq!(split.micro_batch, expected);
            assert!(
                whole
                    .losses
                    .iter()
                    .zip(split.losses)
                    .all(|(a, b)| (a.1 - b.1).abs() < 1e-5)
            );
        }
    }
    Ok(())
}

#[test]
fn a_table_that_the_closure_caches_holds_real_values() {
    let (device, by_size, learnt) = (device(), RefCell::new(HashMap::new()), OnceCell::new());
    let table = |n| (Tensor::arange(4, &device)? * Tensor::ones(&[n, 1], &device))?.cos();
    let losses: [Loss<'_>; 2] = [
        &|s| {
            let make =
                || (s.weight.detach().sum()? * Tensor::normal(0.0, 1.0, &[4], &device))?.cos();
            (s.errors()? * learnt.get_or_init(|| make().unwrap()))?.mean()
        },
        &|s| {
            (s.errors()?
                * &*by_size
                    .borrow_mut()
                    .entry(s.n)
                    .or_insert_with(|| table(s.n).unwrap()))?
                .mean()
        },
    ];
    for (loss, is_split) in losses.into_iter().zip([true, false]) {
        let found = update(if_safe(4), loss, &device).unwrap();
        let whole = update(TrainerOptions::default(), loss, &device).unwrap();
        assert!(found.is_split() == is_split && found.error_against(&whole) < 1e-5);
    }
}

#[test]
fn batch_norm_of_a_weight_moves_its_statistics_as_in_a_whole_step() {
    let device = device();
    let [whole, split] = [TrainerOptions::default(), if_safe(1)].map(|options| {
        let norm = BatchNorm1d::new(4, &device).unwrap();
        let found = update(
            options,
            &|s| s.errors()?.mean()? + norm.forward(&s.weight)?.exp()?.mean(),
            &device,
        );
        (
            found.unwrap().is_split(),
            values(&norm.running_var.tensor()),
        )
    });
    assert_eq!(split, (true, whole.1));
}

#[test]
fn an_evaluation_under_a_limit_reports_the_whole_batchs_overlap_and_reads_no_made_up_value()
-> Result<()> {
    let run = |limit| -> Result<_> {
        let device = device_with(limit);
        let batch = Vec::from_iter((1..=32).map(|n: u8| f32::from(n) / 32.0));
        let read = RefCell::new(Vec::new());
        let report =
            Trainer::new(&device, TrainerOptions::default())?.evaluate(&batch, |step, x| {
                let wide = x.unsqueeze(1)?.broadcast_to(&[x.numel(), 1 << 14])?;
                let layers = (1..8)
                    .map(|power| wide.pow(power)?.tanh())
                    .collect::<Result<Vec<_>>>()?;
                let (guess, truth) = (layers[1].gt(0.3)?, layers[0].gt(0.3)?);
                step.log([(
                    "IoU",
                    (guess.logical_and(&truth)?.sum()? / guess.logical_or(&truth)?.sum())?,
                )])?;
                read.borrow_mut().extend(x.to_vec::<f32>()?);
                Ok(())
            })?;
        assert_eq!(read.into_inner(), batch);
        Ok(report)
    };
    let (whole, tight) = (run(64 << 20)?, run(10 << 20)?);
    assert!(tight.retries > 0);
    assert_eq!(tight.losses, whole.losses);
    Ok(())
}

#[test]
#[rustfmt::skip]
fn inference_is_split_only_where_each_sample_has_its_own_result() -> Result<()> {
    let device = device();
    let batch = Vec::from_iter((0..6).map(|n| Image::from_pixels(2, 1, 1, vec![n, 9]).unwrap()));
    type Body<'a> = &'a dyn Fn(&Tensor) -> Result<Vec<f32>>;
    let bodies: &[(usize, Body<'_>)] = &[
        (3, &|x| x.exp()?.to_vec()),
        (3, &|x| x.exp()?.to_vec::<f32>().and(x.to_vec())),
        (3, &|x| Ok(Image::unstack(x)?.iter().map(|image| image.pixels()[0].into()).collect())),
        (1, &|x| x.softmax(0)?.to_vec()),
        (1, &|x| x.mean()?.to_vec()),
        (1, &|x| (x / x.shape()[0] as f64)?.to_vec()),
        (1, &|x| x.transpose(0, 3)?.to_vec()),
        (1, &|x| (x - f64::from(x.to_vec::<f32>()?[0]))?.to_vec()),
    ];
    for (place, (pieces, body)) in bodies.iter().enumerate() {
        let whole = Trainer::new(&device, TrainerOptions::default())?.infer(&batch, body)?.0;
        let found = Trainer::new(&device, if_safe(2))?.infer(&batch, body)?.0;
        assert_eq!((found.len(), found.concat()), (*pieces, whole.concat()), "body {place}");
    }
    Ok(())
}
