//! Lines ported from PyTorch give its result, or a clear error.

use plimsoll::data::{Dataset, Loader, Random};
use plimsoll::loss::{CrossEntropy, cross_entropy};
use plimsoll::nn::{Linear, MultiheadAttention};
use plimsoll::optim::{Group, Plateau};
use plimsoll::{
    AttentionOptions, DType, Device, Layer, Module, Optimizer, Parameter, Result, Schedule, Sgd,
    Tensor, Trainer, TrainerOptions, WeightFile, no_grad,
};

use crate::support::{device, events, message, tensor, values};

fn number(value: f64, device: &Device) -> Result<Parameter> {
    Parameter::new(&Tensor::full(value, &[], device)?)
}

#[test]
fn a_gradient_penalty_without_a_graph_is_refused_however_it_is_minimized() -> Result<()> {
    let device = device();
    let (w, x) = (number(3.0, &device)?, number(2.0, &device)?);
    let loss = || (w.tensor() * x.tensor())?.square();
    let slope = || -> Result<_> { Ok(loss()?.backward()?.get(&x).unwrap()) };
    let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
    let optimizer = trainer.optimizer(Sgd::new(1.0), &w)?;
    let batch = vec![0.0_f32];
    let refusals = [
        message(trainer.step(&batch, |step, _| {
            step.minimize(
                &optimizer,
                [("loss", loss()?), ("penalty", slope()?.square()?)],
            )
        })),
        message(trainer.step(&batch, |step, _| {
            step.minimize(&optimizer, [("both", (loss()? + slope()?.square())?)])
        })),
        message((loss()? + slope()?.square())?.backward()),
    ];
    assert!(
        refusals.iter().all(|text| text.contains("create_graph")),
        "{refusals:?}"
    );
    assert_eq!(w.tensor().item()?, 3.0);

    // PyTorch's values, as no second derivative flows through these.
    for (constant, expected) in [
        (slope()?.detach(), 36.0),
        (slope()?.sign()?, 1.0),
        (slope()?.ne(0)?, 1.0),
    ] {
        assert_eq!(
            (w.tensor() * constant)?
                .backward()?
                .get(&w)
                .unwrap()
                .item()?,
            expected
        );
    }
    Ok(())
}

#[test]
fn a_minimized_term_must_reach_a_parameter_or_be_a_literal() -> Result<()> {
    let device = device();
    let w = number(3.0, &device)?;
    let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
    let optimizer = trainer.optimizer(Sgd::new(0.0), &w)?;
    let mut beside = |term: &dyn Fn(&Tensor) -> Result<Tensor>| {
        trainer.step(&vec![1.0_f32], |step, x| {
            step.minimize(&optimizer, [("loss", w.tensor()), ("other", term(x)?)])
        })
    };
    for refused in [
        beside(&|x| x.mean()),
        beside(&|_| w.tensor().detach().square()),
        beside(&|_| no_grad(|| w.tensor().exp())),
        beside(&|_| w.tensor().gt(0)?.mean()),
    ] {
        assert!(message(refused).contains("the term other reaches no parameter"));
    }
    assert_eq!(
        beside(&|x| (x.zeros_like()?.sum()? * 5.0)? + 1_i64)?.loss("other"),
        Some(1.0)
    );
    Ok(())
}

/// How far each step moves a weight and one in a group of ten times the rate, at a gradient of 1.
fn rates(settings: Sgd, steps: usize) -> Result<Vec<[f64; 2]>> {
    let device = device();
    let weights = [number(0.0, &device)?, number(0.0, &device)?];
    let mut optimizer = Optimizer::new(
        settings.group(Group::of(&weights[1]).rate_factor(10.0)),
        &weights,
    )?;
    let step = |_| {
        optimizer.step(&(weights[0].tensor() + weights[1].tensor())?.backward()?)?;
        let _ = optimizer.report_metric(1.0);
        let moved = weights
            .each_ref()
            .map(|weight| -weight.tensor().item().unwrap());
        (weights.iter()).try_for_each(|weight| weight.set(&Tensor::zeros(&[], &device)?))?;
        Ok(moved)
    };
    (0..steps).map(step).collect()
}

#[track_caller]
fn assert_close(found: [f64; 2], expected: [f64; 2]) {
    assert!(
        (0..2).all(|at| (found[at] / expected[at] - 1.0).abs() < 1e-6),
        "{found:?}"
    );
}

#[test]
fn a_least_rate_is_a_rate_in_every_group_and_a_factor_is_a_share() -> Result<()> {
    let (sgd, plateau) = (Sgd::new(1e-3), Plateau::new(0.1, 0));
    let cosine = rates(
        sgd.clone().schedule(Schedule::cosine(4).down_to_rate(1e-5)),
        5,
    )?;
    assert_close(cosine[2], [5.05e-4, 5.005e-3]);
    assert_close(cosine[4], [1e-5, 1e-5]);
    assert_close(
        rates(
            sgd.clone()
                .schedule(Schedule::cosine(4).down_to_factor(0.01)),
            5,
        )?[4],
        [1e-5, 1e-4],
    );
    assert_close(
        rates(sgd.clone().plateau(plateau.clone().least_rate(1e-5)), 7)?[6],
        [1e-5, 1e-5],
    );
    assert_close(
        rates(sgd.plateau(plateau.least_factor(0.01)), 7)?[6],
        [1e-5, 1e-4],
    );
    Ok(())
}

#[test]
fn a_schedule_can_count_epochs_and_one_that_runs_out_is_reported() {
    let last_rate = |schedule, steps| {
        let mut found = Vec::new();
        let lines = events(|| found = rates(Sgd::new(1.0).schedule(schedule), steps).unwrap());
        (found[steps - 1][0], lines)
    };
    let (rate, lines) = last_rate(Schedule::step_decay(30, 0.1).in_epochs(10), 301);
    assert!((rate - 0.1).abs() < 1e-7 && lines.is_empty());
    for (schedule, end) in [
        (Schedule::step_decay(30, 0.1), 150),
        (Schedule::cosine(4).warm_up(2), 6),
    ] {
        let lines = last_rate(schedule.clone(), 300).1;
        assert!(
            matches!(&lines[..], [line] if line.contains(&format!("after {end} steps")) && line.contains("in_epochs")),
            "{lines:?}"
        );
        assert!(last_rate(schedule, end + 1).1.is_empty());
    }
}

#[test]
fn a_boolean_mask_for_the_layer_must_say_whether_it_allows_or_blocks() -> Result<()> {
    let device = device();
    let (layer, x) = (
        MultiheadAttention::new(4, 2, &device)?.batch_first(true),
        tensor(1, &[2, 3, 4], &device),
    );
    let future = Tensor::ones(&[3, 3], &device)?.triu(1)?.ne(0)?;
    let attend = |options: AttentionOptions| layer.attend(&x, &x, &x, &options);
    let refusal = message(attend(AttentionOptions::new().mask(&future)));
    assert!(
        refusal.contains("block(") && refusal.contains("allow("),
        "{refusal}"
    );
    let causal = values(&attend(AttentionOptions::new().causal())?);
    assert_eq!(
        values(&attend(AttentionOptions::new().block(&future))?),
        causal
    );
    assert_eq!(
        values(&attend(
            AttentionOptions::new().allow(&future.logical_not()?)
        )?),
        causal
    );
    assert_ne!(values(&layer.forward(&x)?), causal);

    // As many samples as queries, so that the padding could be taken for a mask of the scores.
    let x = tensor(1, &[3, 3, 4], &device);
    let attend = |options: AttentionOptions| layer.attend(&x, &x, &x, &options).map(|y| values(&y));
    let padding = Tensor::from_slice(&[0, 0, 1, 0, 1, 1, 0, 0, 0], &[3, 3], &device)?.ne(0)?;
    let by_hand = attend(
        AttentionOptions::new()
            .causal()
            .block(&padding.reshape(&[3, 1, 1, 3])?),
    )?;
    let padded = || AttentionOptions::new().key_padding_mask(&padding);
    assert_eq!(attend(padded().block(&future))?, by_hand);
    let added = future.if_else(f64::NEG_INFINITY, 0.0)?;
    assert_eq!(attend(padded().mask(&added))?, by_hand);
    assert!(message(attend(padded().mask(&added).mask(&added))).contains("twice"));
    assert!(message(attend(AttentionOptions::new().block(&x))).contains("must be Bool"));
    Ok(())
}

#[test]
fn attention_must_be_told_where_its_batch_is() -> Result<()> {
    let device = device();
    let (layer, x) = (
        MultiheadAttention::new(4, 2, &device)?,
        tensor(1, &[2, 3, 4], &device),
    );
    assert!(message(layer.forward(&x)).contains("batch_first(false)"));
    let layer = layer.batch_first(true);
    let expected = layer.forward(&x)?.transpose(0, 1)?;
    let found = layer.batch_first(false).forward(&x.transpose(0, 1)?)?;
    assert_eq!(found.shape(), [3, 2, 4]);
    assert!((found - expected)?.abs()?.max()?.item()? < 1e-6);
    Ok(())
}

#[test]
fn cross_entropy_of_images_needs_its_axis_where_there_are_two_readings() -> Result<()> {
    let device = device();
    let classes = |shape: &[usize]| Tensor::zeros(shape, &device)?.to_dtype(DType::I64);
    let (cube, images) = (
        tensor(1, &[2, 3, 3, 3], &device),
        tensor(1, &[2, 3, 4, 5], &device),
    );
    for (logits, shape) in [
        (&cube, &[2, 3, 3][..]),
        (&images, &[2, 4, 5]),
        (&tensor(1, &[2, 3, 4], &device), &[2, 4]),
        (&tensor(1, &[2, 3, 3], &device).transpose(1, 2)?, &[2, 3]),
    ] {
        let refusal = message(cross_entropy(logits, &classes(shape)?));
        assert!(refusal.contains(".axis(1)"), "{refusal}");
    }
    let by_channel = CrossEntropy::new()
        .axis(1)
        .mean(&cube, &classes(&[2, 3, 3])?)?
        .item()?;
    assert!((by_channel + cube.log_softmax(1)?.select(1, 0)?.mean()?.item()?).abs() < 1e-6);
    CrossEntropy::new()
        .axis(-1)
        .mean(&cube, &classes(&[2, 3, 3])?)?;
    cross_entropy(&tensor(1, &[2, 3, 3], &device), &classes(&[2, 3])?)?;
    cross_entropy(&images, &classes(&[2, 3, 4])?).map(drop)
}

#[test]
fn reductions_can_drop_their_axes() -> Result<()> {
    let x = Tensor::arange(6, &device())?
        .reshape(&[2, 1, 3])?
        .to_dtype(DType::F32)?;
    let product = (x.sum_axes(&[1, -1])? * x.max_axes(&[2, 1]))?;
    assert_eq!(
        (product.shape(), values(&product)),
        (&[2][..], vec![6.0, 60.0])
    );
    assert_eq!(x.var_axes(&[0], 0)?.shape(), [1, 3]);
    assert!(message(x.sum_axes(&[0; 0])).contains("no axes"));
    Ok(())
}

#[test]
fn quotients_means_and_logarithms_that_are_whole_come_out_whole() -> Result<()> {
    let device = device();
    for n in 1..200 {
        let whole = Tensor::full(n as f64, &[n], &device)?;
        let ones = [
            (&whole / n as f64)?.floor()?,
            (whole.to_dtype(DType::I64)? / n as f64)?,
            whole.ones_like()?.mean()?,
        ];
        assert!(ones.iter().flat_map(values).all(|one| one == 1.0), "{n}");
    }
    let powers = |base: f32, count| {
        Tensor::from_slice(
            &Vec::from_iter((0..count).map(|n| base.powi(n))),
            &[count as usize],
            &device,
        )
    };
    assert_eq!(
        values(&powers(2.0, 100)?.log2()?),
        Vec::from_iter((0..100_u8).map(f32::from))
    );
    assert_eq!(
        values(&powers(10.0, 11)?.log10()?),
        Vec::from_iter((0..11_u8).map(f32::from))
    );
    Ok(())
}

#[test]
fn a_whole_number_over_zero_is_an_error() -> Result<()> {
    let x = Tensor::arange(3, &device())?;
    for refused in [x.floor_div(0), x.remainder(&x), x.floor_div((&x - 1)?)] {
        assert!(message(refused).contains("division by zero"));
    }
    assert!(
        x.floor_div(0.0)?
            .is_finite()?
            .logical_not()?
            .all()?
            .item()?
            == 1.0
    );
    Ok(())
}

struct Noise(Device);

impl Dataset for Noise {
    type Sample = Vec<f32>;

    fn len(&self) -> usize {
        6
    }

    fn sample(&self, _: usize, _: &mut Random) -> Result<Vec<f32>> {
        Tensor::normal(0.0, 1.0, &[2], &self.0)?.to_vec()
    }
}

#[test]
fn random_tensors_in_a_data_set_go_by_seed_epoch_and_sample_alone() -> Result<()> {
    let device = device();
    let drawn = |workers, seed, epoch| -> Result<Vec<f32>> {
        let loader = Loader::new(Noise(device.clone()), 4)?
            .workers(workers)
            .seed(seed);
        Ok(loader
            .epoch(epoch, 0)?
            .collect::<Result<Vec<_>>>()?
            .concat()
            .concat())
    };
    assert!(
        [0, 3]
            .iter()
            .all(|&workers| drawn(workers, 0, 0).unwrap() == drawn(1, 0, 0).unwrap())
    );
    let mut all = [drawn(2, 0, 0)?, drawn(2, 0, 1)?, drawn(2, 1, 0)?].concat();
    all.sort_by(f32::total_cmp);
    all.dedup();
    assert_eq!(all.len(), 36);
    Ok(())
}

#[test]
fn loading_overlooks_only_keys_that_hold_nothing_learnt_and_saved_files_name_their_format()
-> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let (layer, path) = (
        Linear::new(1, 1, &device)?.with_bias(false),
        folder.path().join("weights"),
    );
    let beside = |others: &[(&str, &[usize])]| {
        let entries = [&[("weight", &[1, 1][..])], others].concat();
        let entries = Vec::from_iter(
            entries
                .into_iter()
                .map(|(name, shape)| (name.into(), shape.to_vec())),
        );
        WeightFile::write(&path, &entries, &Default::default(), |_| Ok(vec![1.0]))?;
        layer.load_weights(&path)
    };
    let harmless: &[(&str, &[usize])] = &[
        ("h.0.attn.bias", &[1; 4]),
        ("rotary.inv_freq", &[1]),
        ("position_ids", &[1]),
    ];
    assert_eq!(beside(harmless)?.unused.len(), 3);
    for learnt in ["bias", "h.0.attn.bias", "norm.weight", "norm.running_var"] {
        assert!(message(beside(&[(learnt, &[1])])).contains(&format!("no place for {learnt}")));
    }
    assert_eq!(WeightFile::open(&path)?.metadata("format"), Some("pt"));
    Ok(())
}
