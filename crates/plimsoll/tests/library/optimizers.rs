use plimsoll::nn::{Linear, Sequential};
use plimsoll::{
    Adam, Error, Layer, Module, Optimizer, Parameter, Result, Schedule, Tensor, Trainer,
    TrainerOptions, WeightFile, loss, no_grad,
};

use crate::op_table::relative_error;
use crate::support::{Learner, device, events, fixture, message, tensor, values};

fn pytorch(name: &str) -> Vec<f32> {
    WeightFile::open(fixture("training.safetensors"))
        .unwrap()
        .read(name)
        .unwrap()
}

#[test]
fn adam_in_a_plain_loop_equals_pytorch() {
    let tuned = Adam::new(0.1)
        .betas(0.5, 0.9)
        .epsilon(1e-3)
        .weight_decay(0.01);
    // The default moves weights near 1 by 0.005, so rounding them to f32 alone costs 1e-5.
    for (name, adam, tolerance) in [
        ("adam.default", Adam::default(), 1e-4),
        ("adam.tuned", tuned, 2e-5),
    ] {
        let start = tensor(1, &[3, 5, 3, 3], &device());
        let weight = Parameter::new(&start).unwrap();
        let mut optimizer = Optimizer::new(adam, &weight).unwrap();
        for _ in 0..5 {
            let loss = loss::mse_to(&weight.tensor().square().unwrap(), 0.0).unwrap();
            optimizer.step(&loss.backward().unwrap()).unwrap();
        }
        let error = relative_error(&values(&(weight.tensor() - start).unwrap()), &pytorch(name));
        assert!(error < tolerance, "{name}: {error}");
    }
}

#[test]
fn schedules_equal_pytorch_and_the_cyclegan_paper() {
    let factors = |schedule: Schedule| {
        (0..10)
            .map(|time| schedule.factor(time) as f32)
            .collect::<Vec<_>>()
    };
    assert!(
        relative_error(
            &factors(Schedule::step_decay(3, 0.1)),
            &pytorch("schedule.step")
        ) < 1e-6
    );
    assert!(relative_error(&factors(Schedule::cosine(7)), &pytorch("schedule.cosine")) < 1e-6);
    assert_eq!(
        factors(Schedule::linear_decay(4, 3)),
        [1.0, 1.0, 1.0, 1.0, 0.75, 0.5, 0.25, 0.0, 0.0, 0.0]
    );
}

#[test]
fn bad_settings_are_named() {
    let weight = Parameter::new(&tensor(1, &[1], &device())).unwrap();
    assert!(message(Optimizer::new(Adam::new(f64::NAN), &weight)).contains("learning rate"));
    assert!(
        message(Optimizer::new(Adam::default().betas(1.0, 0.9), &weight)).contains("first beta")
    );
    assert!(message(Optimizer::new(Adam::default(), Sequential::new())).contains("has parameters"));
}

#[derive(Module)]
struct Pipeline {
    generator: Linear,
    head: Linear,
    spare: Linear,
}

/// Trains for three steps, with the optimizer that `hand_over` makes.
fn train_pipeline(
    hand_over: impl Fn(&mut Trainer, &Pipeline) -> Result<plimsoll::OptimizerId>,
    generate: impl Fn(&Linear, &Tensor) -> Result<Tensor>,
) -> Result<Pipeline> {
    let device = device();
    let [generator, head, spare] = [(); 3].map(|()| Linear::new(3, 3, &device).unwrap());
    let model = Pipeline {
        generator,
        head,
        spare,
    };
    model.name_layers();
    let spare_before = values(&model.spare.weight.tensor());
    let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
    let optimizer = hand_over(&mut trainer, &model)?;
    for _ in 0..3 {
        trainer.step(&tensor(1, &[4, 3], &device), |step, x| {
            step.minimize(
                &optimizer,
                [(
                    "loss",
                    loss::mse(&model.head.forward(&generate(&model.generator, x)?)?, x)?,
                )],
            )
        })?;
    }
    assert_eq!(values(&model.spare.weight.tensor()), spare_before);
    Ok(model)
}

#[test]
fn a_module_under_no_grad_is_named_in_an_error() {
    let cut_off = |generator: &Linear, x: &Tensor| no_grad(|| generator.forward(x));
    let whole = train_pipeline(
        |trainer, model| trainer.optimizer(Adam::default(), model),
        cut_off,
    );
    let parts = train_pipeline(
        |trainer, model| trainer.optimizer(Adam::default(), (&model.head, &model.generator)),
        cut_off,
    );
    let alone = train_pipeline(
        |trainer, model| trainer.optimizer(Adam::default(), &model.generator),
        cut_off,
    );
    for outcome in [whole, parts, alone] {
        assert!(
            matches!(outcome.err().unwrap(), Error::Unreached(module) if module == "module generator")
        );
    }
}

#[test]
fn unused_parameters_are_listed_once_and_left_alone() {
    let adam = Adam::default().weight_decay(0.1);
    let lines = events(|| {
        drop(
            train_pipeline(
                |trainer, model| trainer.optimizer(adam.clone(), model),
                Linear::forward,
            )
            .unwrap(),
        )
    });
    assert_eq!(lines.len(), 1);
    assert!(
        lines[0].ends_with("left alone: spare.weight, spare.bias"),
        "{lines:?}"
    );
}

#[test]
fn a_loss_that_is_not_finite_is_named_and_changes_nothing() {
    let mut learner = Learner::new(&device(), TrainerOptions::default());
    learner.step(&learner.batch(2, 8)).unwrap();
    let before = learner.state();
    let error = learner
        .step(&learner.batch(2, 8).log().unwrap())
        .unwrap_err();
    assert!(
        matches!(&error, Error::NonFinite(text) if text.starts_with("step 2: the loss fool is NaN")),
        "{error}"
    );
    assert_eq!(learner.state(), before);
}
