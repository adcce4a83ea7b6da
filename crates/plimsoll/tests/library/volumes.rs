//! Layers of volumes under a trainer.

use plimsoll::nn::*;
use plimsoll::prelude::*;

use crate::op_table::relative_error;
use crate::support::{State, device, tensor, values};

#[test]
fn a_network_of_them_is_split_and_learns_the_same() -> Result<()> {
    let moments = |micro_batch| -> Result<_> {
        let device = device();
        plimsoll::manual_seed(1);
        let model = Sequential::new()
            .then(Conv3d::new(2, 4, 3, &device)?.padding(1))
            .then(InstanceNorm3d::affine(4, &device)?)
            .then(MaxPool3d::new(2))
            .then(DropPath(0.3))
            .then(ConvTranspose3d::new(4, 2, 2, &device)?.stride(2))
            .then(Upsample::trilinear(2));
        let mut trainer = Trainer::new(
            &device,
            TrainerOptions::default()
                .micro_batch(micro_batch)
                .exact(true),
        )?;
        let adam = trainer.optimizer(Adam::new(0.01), &model)?;
        let report = trainer.step(&tensor(1, &[3, 2, 4, 4, 4], &device), |step, x| {
            step.minimize(&adam, [("loss", loss::mse_to(&model.forward(x)?, 1.0)?)])
        })?;
        assert_eq!(report.micro_batch, micro_batch);
        Ok(State::of(&trainer, &model).first_moments())
    };
    assert!(relative_error(&moments(1)?, &moments(3)?) < 1e-5);
    Ok(())
}

#[test]
fn a_dropped_path_is_a_whole_sample_and_only_in_training() -> Result<()> {
    let x = Tensor::ones(&[400, 1, 2, 1, 2], &device())?;
    let sums = values(&x.apply(&DropPath(0.5))?.sum_axes(&[1, 2, 3, 4])?);
    let kept = sums.iter().filter(|&&sum| sum == 8.0).count();
    assert!((160..240).contains(&kept) && sums.iter().sum::<f32>() == 8.0 * kept as f32);
    assert_eq!(values(&eval_mode(|| x.apply(&DropPath(0.5)))?), values(&x));
    Ok(())
}
