//! Published models, each ported from the PyTorch twin beside it. `tools/make_port_fixtures.py` runs the twins.

mod diffusion;
mod lstm;
mod spatial;
mod vae;
mod vit;

use std::fs;
use std::path::Path;

use plimsoll::{DType, Module, Result, Sgd, Tensor, Trainer, TrainerOptions, WeightFile};

use crate::op_table::relative_error;
use crate::support::{device, fixture, values};

/// Checks the lines, the loss and every gradient, and then that a step on single samples is as good.
fn check<M: Module>(
    name: &str,
    model: &M,
    loss: impl Fn(&M, &[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/library/ports");
    let [ours, twins] = ["rs", "py"].map(|kind| {
        fs::read_to_string(folder.join(name).with_extension(kind))
            .unwrap()
            .lines()
            .count()
    });
    assert!(2 * ours <= 3 * twins, "{ours} lines, against {twins}");

    let file = WeightFile::open(fixture(&format!("port-{name}.safetensors")))?;
    let device = model.parameters()[0].1.tensor().device().clone();
    let read = |name: &str| file.tensor(name, &device);
    for (path, parameter) in model.parameters() {
        parameter.set(&read(&format!("weight.{path}"))?)?;
    }
    let inputs = file.names().filter(|name| name.starts_with("input."));
    let mut inputs = Vec::from_iter(inputs);
    inputs.sort_unstable();
    let input = |name: &str| {
        read(name)?.to_dtype(if name.ends_with("whole") {
            DType::I64
        } else {
            DType::F32
        })
    };
    let inputs = inputs.into_iter().map(input).collect::<Result<Vec<_>>>()?;
    let (found, expected) = (loss(model, &inputs)?, f64::from(file.read("loss")?[0]));
    let (mut worst, gradients) = ((found.item()? / expected - 1.0).abs(), found.backward()?);
    for (path, parameter) in model.parameters() {
        let error = relative_error(
            &values(&gradients.get(&parameter).unwrap()),
            &file.read(&format!("gradient.{path}"))?,
        );
        assert!(error < 1e-4, "{path}: {error}");
        worst = worst.max(error);
    }
    assert_eq!(
        file.names().count(),
        2 * model.parameters().len() + inputs.len() + 1
    );
    println!("{name}: {ours} lines against {twins}, and an error of {worst:.1e}");
    assert!(worst < 1e-4);

    let mut trainer = Trainer::new(
        &device,
        TrainerOptions::default().micro_batch(1).exact(true),
    )?;
    let sgd = trainer.optimizer(Sgd::new(0.1), model)?;
    let batch = (
        inputs[0].clone(),
        inputs[inputs.len() / 2].clone(),
        inputs[inputs.len() - 1].clone(),
    );
    let report = trainer.step(&batch, |step, (first, middle, last)| {
        step.minimize(
            &sgd,
            [(
                "loss",
                loss(model, &[first.clone(), middle.clone(), last.clone()])?,
            )],
        )
    })?;
    assert!((report.losses[0].1 / expected - 1.0).abs() < 1e-4);
    // The language model's loss divides by a count over the batch.
    assert_eq!(report.micro_batch == 1, name != "lstm");
    Ok(())
}

#[test]
fn a_vision_transformer() -> Result<()> {
    check(
        "vit",
        &vit::Model::new([12, 4, 8, 5], &device())?,
        |model, x| model.loss(&x[0], &x[1]),
    )
}

#[test]
fn a_language_model_of_two_lstm_layers() -> Result<()> {
    check(
        "lstm",
        &lstm::Model::new([11, 6, 8], &device())?,
        |model, x| model.loss(&x[0]),
    )
}

#[test]
fn a_variational_autoencoder() -> Result<()> {
    check(
        "vae",
        &vae::Model::new([36, 12, 3], &device())?,
        |model, x| model.loss(&x[0], &x[1]),
    )
}

#[test]
fn a_diffusion_block_with_attention() -> Result<()> {
    check(
        "diffusion",
        &diffusion::Model::new(4, 8, &device())?,
        |model, x| model.loss(&x[0], &x[1], &x[2]),
    )
}

#[test]
fn a_spatial_transformer() -> Result<()> {
    check(
        "spatial",
        &spatial::Model::new(5, &device())?,
        |model, x| model.loss(&x[0], &x[1]),
    )
}
