//! What a step's closure may do, and what is refused because a split or a retry would change it.

use plimsoll::nn::Linear;
use plimsoll::{
    Adam, Device, Error, Layer, Module, Optimizer, OptimizerId, Tensor, Trainer, TrainerOptions,
    loss, manual_seed, no_grad, shared_by_batch,
};

use crate::support::{device, message, tensor, values};

struct Setup {
    device: Device,
    layers: [Linear; 2],
    trainer: Trainer,
    optimizers: [OptimizerId; 2],
    batch: Tensor,
}

fn setup(micro_batch: usize) -> Setup {
    let device = device();
    manual_seed(0);
    let layers = [(); 2].map(|()| Linear::new(3, 3, &device).unwrap());
    let mut trainer =
        Trainer::new(&device, TrainerOptions::default().micro_batch(micro_batch)).unwrap();
    let optimizers = layers
        .each_ref()
        .map(|layer| trainer.optimizer(Adam::new(0.1), layer).unwrap());
    Setup {
        batch: tensor(1, &[4, 3], &device),
        device,
        layers,
        trainer,
        optimizers,
    }
}

#[test]
fn one_loss_moves_several_optimizers_as_it_would_one() {
    let [apart, together] = [true, false].map(|is_apart| {
        let Setup {
            layers,
            mut trainer,
            optimizers,
            batch,
            ..
        } = setup(2);
        let chosen = if is_apart {
            optimizers.to_vec()
        } else {
            vec![trainer.optimizer(Adam::new(0.1), &layers).unwrap()]
        };
        for _ in 0..2 {
            let loss = |x: &Tensor| loss::mse(&layers[1].forward(&layers[0].forward(x)?)?, x);
            trainer
                .step(&batch, |step, x| {
                    step.minimize(&chosen, [("loss", loss(x)?)])
                })
                .unwrap();
        }
        layers
            .each_ref()
            .map(|layer| values(&layer.weight.tensor()))
    });
    assert_eq!(apart, together);
    assert_ne!(apart[0], values(&setup(2).layers[0].weight.tensor()));
}

#[test]
fn changes_that_a_retry_could_not_undo_are_refused() {
    let Setup {
        device,
        layers: [layer, _],
        mut trainer,
        batch,
        ..
    } = setup(4);
    let before = values(&layer.weight.tensor());
    let set = trainer.step(&batch, |_, _| {
        layer.weight.set(&(layer.weight.tensor() + 1.0)?)
    });
    assert!(message(set).contains("cannot set a parameter inside"));
    assert!(
        message(trainer.dry_run(&batch, |_, _| layer.to_device(&device)))
            .contains("cannot move a module inside")
    );
    assert_eq!(values(&layer.weight.tensor()), before);
}

#[test]
fn a_term_made_outside_the_closure_is_refused_even_when_nothing_is_split() {
    let Setup {
        layers,
        mut trainer,
        optimizers,
        batch,
        ..
    } = setup(4);
    let penalty = loss::mse_to(&layers[0].weight.tensor(), 0.0).unwrap();
    let step = trainer.step(&batch, |step, _| {
        step.minimize(&optimizers[0], [("penalty", penalty.clone())])
    });
    assert!(message(step).contains("made outside the trainer's closure"));
    assert!(penalty.backward().unwrap().get(&layers[0].weight).is_some());
}

#[test]
fn shared_random_numbers_do_not_depend_on_the_split() {
    let losses = [4, 2, 1].map(|micro_batch| {
        let Setup {
            device,
            mut trainer,
            batch,
            ..
        } = setup(micro_batch);
        let report = trainer.step(&batch, |step, x| {
            let shared = shared_by_batch(|| Tensor::normal(0.0, 1.0, &[4, 3], &device))?;
            step.log([("shared", shared.mean()?), ("own", x.dropout(0.5)?.mean()?)])
        });
        report.unwrap().losses
    });
    for split in &losses[1..] {
        assert!(
            split
                .iter()
                .zip(&losses[0])
                .all(|(split, whole)| (split.1 - whole.1).abs() < 1e-6),
            "{losses:?}"
        );
    }
}

#[test]
fn a_random_mask_is_refused_rather_than_miscounted() {
    let Setup {
        mut trainer, batch, ..
    } = setup(4);
    let step = trainer.step(&batch, |step, x| {
        step.masked_mean(x, |x| x.dropout(0.5)).map(drop)
    });
    assert!(message(step).contains("cannot count a random mask"));
}

#[test]
fn a_gradient_that_is_not_finite_changes_nothing_and_a_logged_infinity_is_no_error() {
    let Setup {
        layers: [layer, _],
        mut trainer,
        optimizers,
        batch,
        ..
    } = setup(4);
    let before = values(&layer.weight.tensor());
    let zeros = |x: &Tensor| layer.forward(x)? * 0.0;
    let step = trainer.step(&batch, |step, x| {
        step.minimize(&optimizers[0], [("root", zeros(x)?.sqrt()?.mean()?)])
    });
    assert!(matches!(step, Err(Error::NonFinite(text)) if text.contains("a gradient is not")));
    assert_eq!(values(&layer.weight.tensor()), before);

    let report = trainer.step(&batch, |step, x| {
        step.log([("metric", zeros(x)?.abs()?.mean()?.log()?)])?;
        step.minimize(&optimizers[0], [("loss", layer.forward(x)?.mean()?)])
    });
    assert_eq!(report.unwrap().loss("metric"), Some(f64::NEG_INFINITY));
}

#[test]
fn a_loop_of_your_own_may_evaluate_a_field_that_it_does_not_train() {
    let Setup { layers, batch, .. } = setup(4);
    let mut optimizer = Optimizer::new(Adam::new(0.1), &layers).unwrap();
    let before = values(&layers[0].weight.tensor());
    no_grad(|| layers[1].forward(&batch)).unwrap();
    optimizer
        .step(
            &layers[0]
                .forward(&batch)
                .unwrap()
                .mean()
                .unwrap()
                .backward()
                .unwrap(),
        )
        .unwrap();
    assert_ne!(values(&layers[0].weight.tensor()), before);
}

#[test]
fn a_model_on_two_devices_resumes() {
    let (
        Setup {
            layers,
            mut trainer,
            ..
        },
        folder,
    ) = (setup(4), tempfile::tempdir().unwrap());
    let elsewhere = device();
    layers[1].to_device(&elsewhere).unwrap();
    trainer
        .save(folder.path().join("state"), &layers, &())
        .unwrap();
    trainer
        .resume::<()>(folder.path().join("state"), &layers)
        .unwrap();
    assert_eq!(*layers[1].weight.tensor().device(), elsewhere);
}
