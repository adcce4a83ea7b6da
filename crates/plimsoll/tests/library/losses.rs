use plimsoll::loss::{CrossEntropy, cross_entropy, each, huber};
use plimsoll::nn::Linear;
use plimsoll::{Adam, Device, Layer, Parameter, Tensor, Trainer, TrainerOptions};
use plimsoll::{Result, WeightFile, manual_seed};

use crate::op_table::relative_error;
use crate::support::{device, live, message, peak_of, tensor, values};

const PADDING: i64 = -100;
const PADDED: CrossEntropy = CrossEntropy::new().ignore(PADDING).label_smoothing(0.1);

type Pair = (Tensor, Tensor);

/// Sequences of four items, of which so many count.
fn sequences(lengths: &[i64], device: &Device) -> Pair {
    let row = |&len| (0..4).map(move |at| if at < len { (len + at) % 5 } else { PADDING });
    let classes = Vec::from_iter(lengths.iter().flat_map(row));
    (
        tensor(1, &[lengths.len(), 4, 3], device),
        Tensor::from_slice(&classes, &[lengths.len(), 4], device).unwrap(),
    )
}

fn model(device: &Device) -> Linear {
    manual_seed(0);
    Linear::new(3, 5, device).unwrap()
}

/// The loss of one step, and the weight's gradient, read from Adam's first moment.
fn step_with(
    batch: &Pair,
    micro_batch: usize,
    loss: impl Fn(&plimsoll::Step<'_, Pair>, &Tensor, &Tensor) -> Result<Tensor>,
) -> Result<(f64, Vec<f32>)> {
    let (device, options) = (batch.0.device(), TrainerOptions::default());
    let (model, mut trainer) = (
        model(device),
        Trainer::new(device, options.micro_batch(micro_batch))?,
    );
    let adam = trainer.optimizer(Adam::new(0.01), &model)?;
    let report = trainer.step(batch, |step, (x, y)| {
        step.minimize(&adam, [("loss", loss(step, &model.forward(x)?, y)?)])
    })?;
    assert_eq!(report.micro_batch, micro_batch);
    let folder = tempfile::tempdir().unwrap();
    trainer.save(folder.path().join("state"), &model, &())?;
    let file = WeightFile::open(folder.path().join("state"))?;
    let name = file.names().find(|name| name.ends_with("weight.mean"));
    let gradient = file.read(name.unwrap())?.into_iter().map(|it| it * 10.0);
    Ok((report.loss("loss").unwrap(), gradient.collect()))
}

#[test]
fn a_masked_loss_is_the_plain_loops_however_the_batch_is_split() {
    let device = device();
    for lengths in [
        [4, 1, 0, 3, 1, 0, 2],
        [4, 1, 0, 3, 0, 0, 0],
        [0, 0, 0, 0, 1, 4, 2],
    ] {
        let (batch, model) = (sequences(&lengths, &device), model(&device));
        let plain = PADDED
            .mean(&model.forward(&batch.0).unwrap(), &batch.1)
            .unwrap();
        let expected = values(&plain.backward().unwrap().get(&model.weight).unwrap());
        for micro_batch in [7, 4, 1] {
            let (loss, gradient) = step_with(&batch, micro_batch, |step, logits, y| {
                step.masked_mean(&PADDED.each(logits, y)?, |(_, y)| PADDED.mask(y))
            })
            .unwrap();
            assert!(
                (loss - plain.item().unwrap()).abs() < 1e-6,
                "{lengths:?} by {micro_batch}"
            );
            assert!(
                relative_error(&gradient, &expected) < 1e-5,
                "{lengths:?} by {micro_batch}"
            );
        }
    }
}

#[test]
fn a_masked_squared_error_counts_only_its_items_however_the_batch_is_split() {
    let device = device();
    let (x, y) = (tensor(1, &[7, 4], &device), tensor(2, &[7, 4], &device));
    let mask = PADDED
        .mask(&sequences(&[4, 1, 0, 3, 0, 0, 0], &device).1)
        .unwrap();
    let [xs, ys, counts] = [&x, &y, &mask].map(values);
    let squares = (0..28).map(|at| (xs[at] - ys[at]).powi(2) * counts[at]);
    let (expected, batch) = (f64::from(squares.sum::<f32>()) / 8.0, (x, y, mask));
    for micro_batch in [7, 4] {
        let options = TrainerOptions::default().micro_batch(micro_batch);
        let report =
            Trainer::new(&device, options)
                .unwrap()
                .evaluate(&batch, |step, (x, y, mask)| {
                    let losses = (each::mse(x, y)? * mask)?;
                    step.log([(
                        "loss",
                        step.masked_mean(&losses, |(_, _, mask)| Ok(mask.clone()))?,
                    )])
                });
        assert!((report.unwrap().loss("loss").unwrap() - expected).abs() < 1e-6);
    }
}

#[test]
fn a_mean_that_ignores_padding_is_the_masked_mean() {
    let batch = sequences(&[4, 1, 0, 3], &device());
    let plain = step_with(&batch, 4, |_, logits, y| PADDED.mean(logits, y)).unwrap();
    let masked = step_with(&batch, 2, |step, logits, y| {
        step.masked_mean(&PADDED.each(logits, y)?, |(_, y)| PADDED.mask(y))
    });
    assert!(relative_error(&plain.1, &masked.unwrap().1) < 1e-5);
}

#[test]
fn ignored_items_count_for_nothing_whatever_their_logits() {
    let device = device();
    let logits = Parameter::new(&Tensor::full(f64::NAN, &[2, 4, 5], &device).unwrap()).unwrap();
    let loss = PADDED
        .mean(&logits.tensor(), &sequences(&[0, 0], &device).1)
        .unwrap();
    assert_eq!(values(&loss), [0.0]);
    assert_eq!(
        values(&loss.backward().unwrap().get(&logits).unwrap()),
        [0.0; 40]
    );
}

#[test]
fn cross_entropy_is_exact_for_huge_and_impossible_logits() {
    let device = device();
    let logits = Tensor::from_slice(&[1e9, 1e9, f32::NEG_INFINITY], &[3], &device).unwrap();
    let logits = Parameter::new(&logits).unwrap();
    let class = Tensor::from_slice(&[1_i64], &[], &device).unwrap();
    let loss = cross_entropy(&logits.tensor(), &class).unwrap();
    assert!((loss.item().unwrap() - 2_f64.ln()).abs() < 1e-6);
    let gradient = values(&loss.backward().unwrap().get(&logits).unwrap());
    assert!(relative_error(&gradient, &[0.5, -0.5, 0.0]) < 1e-6);
}

#[test]
fn cross_entropy_needs_no_second_copy_of_the_logits() {
    let device = device();
    let weights = Parameter::new(&tensor(1, &[16, 4096], &device)).unwrap();
    let classes = Tensor::from_slice(&[7_i64; 16], &[16], &device).unwrap();
    let before = live(&device);
    let peak = peak_of(&device, || {
        let loss = cross_entropy(&(weights.tensor() * 2.0).unwrap(), &classes);
        loss.unwrap().backward().unwrap();
    });
    assert!(peak - before < 16 * 4096 * 5, "{}", peak - before);
}

#[test]
fn bad_arguments_of_losses_are_named() {
    let device = device();
    let (logits, (x, padded)) = (tensor(1, &[1, 4, 5], &device), sequences(&[3], &device));
    for (outcome, expected) in [
        (cross_entropy(&logits, &padded), "-100"),
        (
            cross_entropy(&logits, &padded),
            "CrossEntropy::new().ignore",
        ),
        (PADDED.each(&x, &padded), "outside 0..3"),
        (PADDED.each(&logits, &tensor(1, &[1, 4], &device)), "I64"),
        (
            PADDED.axis(1).each(&logits, &padded),
            "[1, 5, 4] and [1, 4]",
        ),
        (PADDED.axis(usize::MAX).each(&logits, &padded), "no axis"),
        (
            PADDED.label_smoothing(1.5).each(&logits, &padded),
            "from 0 to 1",
        ),
        (huber(&x, &x, 0.0), "positive"),
        (each::bce_with_logits(&logits, &x), "[1, 4, 3]"),
    ] {
        let error = message(outcome);
        assert!(error.contains(expected), "{error}");
    }
}
