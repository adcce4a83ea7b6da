//! What could set the ranks of a user's program apart, or keep them from learning.

use plimsoll::data::{Dataset, Loader, Random};
use plimsoll::nn::Linear;
use plimsoll::optim::Plateau;
use plimsoll::{Adam, Device, Error, Layer, Module, Result, Step, Tensor, Trainer, TrainerOptions};

use crate::cyclegan::DIFFER;
use crate::launch::{Site, ranks_match_one, rerun_on};
use crate::library::{cpu, rank, trainer_for, weights};

struct OneIsBad;

impl Dataset for OneIsBad {
    type Sample = f32;

    fn len(&self) -> usize {
        8
    }

    fn sample(&self, index: usize, _: &mut Random) -> Result<f32> {
        match index {
            3 => Err(Error::Input("it is damaged".into())),
            _ => Ok(1.0),
        }
    }
}

#[test]
fn a_rank_that_skips_a_failed_share_fails_the_next_step_on_all() -> Result<()> {
    if let Some(ending) = rerun_on(&Site::new(), 2) {
        ending.succeeds();
        return Ok(());
    }
    let mut trainer = Trainer::new(&Device::open(&cpu())?, TrainerOptions::default())?;
    let mut shares = Loader::new(OneIsBad, 2)?.seed(9).shares(5, 0)?.flatten();
    trainer.step(&shares.next().unwrap(), |_, _| Ok(()))?;
    let share = shares.next().unwrap();
    let outcomes = [
        trainer.evaluate(&share, |_, _| Ok(())),
        trainer.step(&share, |_, _| Ok(())),
        trainer.step(&(vec![0.0_f32; 2], share), |_, _| Ok(())),
    ];
    for outcome in outcomes {
        let text = outcome.unwrap_err().to_string();
        for batch in [1, 2] {
            assert!(
                text.contains(&format!("batch {batch} of epoch 5 with seed 9")),
                "{text}"
            );
        }
    }
    assert_eq!(trainer.steps(), 1);
    Ok(())
}

#[test]
fn ranks_take_rank_0s_moments_counts_and_plateau() {
    let text = ranks_match_one(2, || {
        let device = Device::open(&cpu())?;
        let layer = || Linear::new(2, 2, &device);
        let model = (layer()?, layer()?, layer()?);
        let batch = Tensor::uniform(-1.0, 1.0, &[2, 2], &device)?;
        let start = || -> Result<_> {
            let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
            let optimizer =
                trainer.optimizer(Adam::new(0.1).plateau(Plateau::new(0.5, 0)), &model)?;
            Ok((trainer, optimizer))
        };
        let minimize = |step: &Step<'_, Tensor>, x: &Tensor, optimizer| {
            let output = model.2.forward(&model.1.forward(&model.0.forward(x)?)?)?;
            step.minimize(&[optimizer], [("loss", output.square()?.mean()?)])
        };
        // Two checkpoints of step 1, in which other layers have moved, and not equally often.
        let paths = ["first.safetensors", "second.safetensors"];
        for (parts, frozen) in [&model.0, &model.1].into_iter().enumerate() {
            frozen.freeze()?;
            let (mut trainer, optimizer) = start()?;
            trainer.step(&batch, |step, x| minimize(step, x, optimizer))?;
            for _ in 0..2 * parts {
                trainer.extend_step(&batch, |step, x| minimize(step, x, optimizer))?;
                trainer.report_metric(&optimizer, 1.0)?;
            }
            trainer.save(paths[parts], &model, &())?;
            frozen.unfreeze()?;
        }
        model.freeze()?;
        let (mut trainer, optimizer) = start()?;
        trainer.resume::<()>(paths[rank()], &model)?;
        model.unfreeze()?;
        for _ in 0..3 {
            trainer.step(&batch, |step, x| minimize(step, x, optimizer))?;
        }
        // With the weights alike, a plateau of one rank's own is still found.
        trainer.save(paths[0], &model, &())?;
        trainer.resume::<()>(paths[0], &model)?;
        for _ in 0..2 * rank() {
            trainer.report_metric(&optimizer, 1.0)?;
        }
        trainer.step(&batch, |step, x| minimize(step, x, optimizer))?;
        weights(&model)
    });
    text.inspect(|text| assert_eq!(text.matches(DIFFER).count(), 2, "{text}"));
}

#[test]
fn steps_in_two_parts_and_frozen_layers_train_as_in_one_process() {
    let text = ranks_match_one(2, || {
        let device = Device::open(&cpu())?;
        let generator = (Linear::new(2, 3, &device)?, Linear::new(3, 2, &device)?);
        let critic = Linear::new(2, 1, &device)?;
        generator.0.freeze()?;
        let (mut trainer, for_critic) = trainer_for(&critic, &device)?;
        let for_generator = trainer.optimizer(Adam::new(0.01), &generator)?;
        let (batch, at_first) = (
            Tensor::uniform(-1.0, 1.0, &[3, 2], &device)?,
            weights(&generator.0)?,
        );
        let score = |x: &Tensor| {
            let noise = Tensor::uniform(0.0, 1.0, x.shape(), &device)?;
            let fake = generator.1.forward(&generator.0.forward(&(x + noise)?)?)?;
            critic.forward(&fake)?.square()?.mean()
        };
        for number in 0..4 {
            if number == 2 {
                generator.0.unfreeze()?;
            }
            trainer.step(&batch, |step, x| {
                step.minimize(&for_critic, [("critic", score(x)?)])
            })?;
            trainer.extend_step(&batch, |step, x| {
                step.minimize(&for_generator, [("generator", score(x)?)])
            })?;
            assert_eq!(weights(&generator.0)? == at_first, number < 2);
        }
        assert_eq!(trainer.steps(), 4);
        weights(&(&generator, &critic))
    });
    text.inspect(|text| assert!(!text.contains(DIFFER), "{text}"));
}
