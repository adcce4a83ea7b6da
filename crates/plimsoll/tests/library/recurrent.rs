//! Recurrent layers under a trainer.

use plimsoll::nn::{Gru, Lstm, Sequential};
use plimsoll::prelude::*;

use crate::op_table::relative_error;
use crate::support::{State, tensor, with_fixed_kernels};

fn moments(limit: usize, options: TrainerOptions) -> Result<(Vec<f32>, plimsoll::StepReport)> {
    let device = with_fixed_kernels(limit);
    plimsoll::manual_seed(1);
    let lstm = Lstm::bidirectional(4, 16, 2, &device)?.dropout(0.2);
    let model = Sequential::new()
        .then(lstm.batch_first(true))
        .then(Gru::new(32, 8, 1, &device)?.batch_first(true));
    let mut trainer = Trainer::new(&device, options.exact(true))?;
    let adam = trainer.optimizer(Adam::new(0.01), &model)?;
    let report = trainer.step(&tensor(1, &[4, 35, 4], &device), |step, x| {
        step.minimize(&adam, [("loss", loss::mse_to(&model.forward(x)?, 1.0)?)])
    })?;
    Ok((State::of(&trainer, &model).first_moments(), report))
}

#[test]
fn splitting_and_evicting_change_nothing() -> Result<()> {
    let (whole, _) = moments(64 << 20, TrainerOptions::default())?;
    let (split, report) = moments(400 << 10, TrainerOptions::default())?;
    assert!(
        report.micro_batch == 1
            && report.evictions.offloaded_bytes + report.evictions.recomputed_bytes > 0,
        "{report:?}"
    );
    assert!(relative_error(&split, &whole) < 1e-5);
    Ok(())
}
