//! An optimizer without a trainer, and RMSprop.

use std::panic::{AssertUnwindSafe, catch_unwind};

use plimsoll::nn::Linear;
use plimsoll::optim::Settings;
use plimsoll::prelude::*;
use plimsoll::{Optimizer, Precision, manual_seed};

use crate::support::{device, message, options, tensor, values};

#[test]
fn rms_prop_equals_pytorchs() -> Result<()> {
    let plain = RmsProp::new(0.01);
    let full = plain
        .clone()
        .alpha(0.9)
        .momentum(0.8)
        .centered(true)
        .weight_decay(0.1);
    // What `torch.optim.RMSprop` makes of [1, -2] in five steps on the sum of fourth powers.
    for (settings, expected) in [
        (plain.clone(), [0.732_925_95, -1.704_393_7]),
        (full, [0.726_700_7, -1.713_058_8]),
    ] {
        let x = Parameter::new(&Tensor::from_slice(&[1.0, -2.0], &[2], &device())?)?;
        let mut optimizer = Optimizer::new(settings, &x)?;
        for _ in 0..5 {
            assert!(optimizer.minimize(&x.tensor().pow(4)?.sum()?)?);
        }
        assert!(crate::op_table::relative_error(&values(&x.tensor()), &expected) < 1e-6);
        assert!(message(Optimizer::new(plain.clone().alpha(1.5), &x)).contains("alpha must be"));
    }
    Ok(())
}

fn start(settings: &Settings, device: &Device, seed: u64) -> Result<(Linear, Optimizer)> {
    manual_seed(seed);
    let model = Linear::new(3, 2, device)?;
    let optimizer = Optimizer::new(settings.clone(), &model)?;
    Ok((model, optimizer))
}

#[test]
fn it_resumes_exactly_with_its_schedule_and_its_loss_scale() -> Result<()> {
    let (folder, device) = (
        tempfile::tempdir()?,
        Device::open(&options().precision(Precision::F16))?,
    );
    let path = folder.path().join("checkpoint");
    let x = (tensor(1, &[4, 3], &device) * 8.0)?;
    let train = |(model, optimizer): &mut (Linear, Optimizer), attempts| -> Result<Vec<bool>> {
        (0..attempts)
            .map(|_| optimizer.minimize(&loss::mse_to(&model.forward(&x)?, 9.0)?))
            .collect()
    };
    let schedule = Schedule::cosine(20);
    for settings in [
        Adam::new(0.1).schedule(schedule).into(),
        Settings::from(RmsProp::new(0.01).momentum(0.5)),
    ] {
        let (mut unbroken, mut resumed) =
            (start(&settings, &device, 1)?, start(&settings, &device, 2)?);
        let moves = train(&mut unbroken, 8)?;
        assert!(
            !moves[0] && moves[7],
            "the first scale overflows: {moves:?}"
        );
        unbroken.1.save(&path, &unbroken.0, &"mine")?;
        assert!(
            resumed
                .1
                .resume::<String>(&path, &Linear::new(3, 3, &device)?)
                .is_err()
        );
        assert_eq!(resumed.1.resume::<String>(&path, &resumed.0)?, "mine");
        assert_eq!(train(&mut resumed, 3)?, train(&mut unbroken, 3)?);
        assert_eq!(resumed.1.steps(), unbroken.1.steps());
        assert_eq!(
            values(&resumed.0.weight.tensor()),
            values(&unbroken.0.weight.tensor())
        );
    }
    Ok(())
}

#[test]
fn a_scaled_loss_keeps_gradients_that_f16_would_lose() -> Result<()> {
    let device = Device::open(&options().precision(Precision::F16))?;
    let x = Parameter::new(&Tensor::zeros(&[], &device)?)?;
    let loss = || x.tensor().to_dtype(DType::F16)?.to_dtype(DType::F32)? * 1e-8;
    let mut optimizer = Optimizer::new(Sgd::new(1e8), &x)?;
    optimizer.step(&loss()?.backward()?)?;
    assert_eq!(x.tensor().item()?, 0.0);
    assert!(optimizer.minimize(&loss()?)? && (x.tensor().item()? + 1.0).abs() < 1e-3);
    assert!(message(optimizer.minimize(&(loss()? * f64::NAN)?)).contains("not applied"));
    Ok(())
}

#[test]
fn a_panic_among_the_averages_leaves_the_weights_in_place() -> Result<()> {
    let (device, settings) = (device(), Sgd::new(1.0).average(0.5));
    let x = Parameter::new(&Tensor::zeros(&[], &device)?)?;
    let mut optimizer = Optimizer::new(settings.clone(), &x)?;
    let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
    let sgd = trainer.optimizer(settings, &x)?;
    for _ in 0..2 {
        optimizer.minimize(&x.tensor())?;
        trainer.step(&vec![0.0_f32], |step, _| {
            step.minimize(&sgd, [("x", x.tensor())])
        })?;
    }
    let fail = || -> Result<()> { panic!("at {}", x.tensor().item()?) };
    assert!(catch_unwind(AssertUnwindSafe(|| optimizer.with_averages(fail))).is_err());
    assert_eq!(x.tensor().item()?, -4.0);
    assert!(catch_unwind(AssertUnwindSafe(|| trainer.with_averages(|_| fail()))).is_err());
    assert_eq!(x.tensor().item()?, -4.0);
    assert_eq!(trainer.with_averages(|_| x.tensor().item())?, -3.0);
    Ok(())
}
