//! Recurrent layers under a trainer.

use plimsoll::nn::{Gru, Lstm, Sequential};
use plimsoll::{GradOptions, grad, prelude::*};

use crate::op_table::relative_error;
use crate::support::{State, device, is_cpu, tensor, values, with_fixed_kernels};

fn moments(limit: usize, options: TrainerOptions) -> Result<(Vec<f32>, plimsoll::StepReport)> {
    let device = with_fixed_kernels(limit);
    plimsoll::manual_seed(1);
    let lstm = Lstm::bidirectional(4, 16, 2, &device)?.dropout(0.2);
    let model = Sequential::new()
        .then(lstm.batch_first(true))
        .then(Gru::new(32, 8, 1, &device)?.batch_first(true));
    let mut trainer = Trainer::new(&device, options.exact(true))?;
    let adam = trainer.optimizer(Adam::new(0.01), &model)?;
    let report = trainer.step(&tensor(1, &[4, 67, 4], &device), |step, x| {
        step.minimize(&adam, [("loss", loss::mse_to(&model.forward(x)?, 1.0)?)])
    })?;
    Ok((State::of(&trainer, &model).first_moments(), report))
}

#[test]
fn splitting_and_evicting_change_nothing() -> Result<()> {
    let (whole, _) = moments(64 << 20, TrainerOptions::default())?;
    let (split, report) = moments(320 << 10, TrainerOptions::default())?;
    assert!(
        report.micro_batch == 1
            && report.evictions.offloaded_bytes + report.evictions.recomputed_bytes > 0,
        "{report:?}"
    );
    assert!(relative_error(&split, &whole) < 1e-5);
    Ok(())
}

#[test]
fn reading_backward_is_reading_the_flipped_sequence() -> Result<()> {
    let device = device();
    let (both, one) = (
        Gru::bidirectional(2, 3, 1, &device)?,
        Gru::new(2, 3, 1, &device)?,
    );
    for ((_, own), (_, backward)) in one.parameters().iter().zip(&both.parameters()[4..]) {
        own.set(&backward.tensor())?;
    }
    let x = tensor(1, &[67, 2, 2], &device);
    let expected = x.flip(&[0]).apply(&one)?.flip(&[0])?;
    assert!(relative_error(&values(&x.apply(&both)?.slice(2, 3..)?), &values(&expected)) < 1e-5);
    Ok(())
}

/// While a gradient is taken with a graph, the steps run one by one, as they always do on a GPU.
#[test]
fn the_kernel_equals_single_steps_at_any_width_and_batch() -> Result<()> {
    let device = device();
    for (batch, hidden) in [(1, 1), (7, 16), (200, 5), (13, 83)]
        .into_iter()
        .filter(|_| is_cpu())
    {
        let layer = Lstm::new(3, hidden, 1, &device)?.with_bias(batch > 1);
        let mut inputs = Vec::from_iter(layer.parameters().iter().map(|(_, it)| it.tensor()));
        inputs.push(tensor(1, &[66, batch, 3], &device).requires_grad()?);
        let loss = (layer.forward(&inputs[inputs.len() - 1])?
            * tensor(2, &[66, batch, hidden], &device))?
        .sum()?;
        let [stepwise, fused] = [GradOptions::new().create_graph(), GradOptions::new()]
            .map(|options| grad(&loss, &Vec::from_iter(&inputs), options).unwrap());
        for (stepwise, fused) in stepwise.iter().zip(&fused) {
            assert!(
                relative_error(&values(fused), &values(stepwise)) < 1e-5,
                "{batch} × {hidden}"
            );
        }
    }
    Ok(())
}
