use plimsoll::nn::{Linear, Sequential};
use plimsoll::optim::{Group, Plateau, Settings, Update, UpdateRule};
use plimsoll::{
    Adam, AdamW, Error, Layer, Module, Optimizer, Parameter, Result, Schedule, Sgd, Tensor,
    Trainer, TrainerOptions, WeightFile, loss, no_grad,
};

use crate::op_table::relative_error;
use crate::support::{Learner, device, events, fixture, message, tensor, values};

fn pytorch(name: &str) -> Vec<f32> {
    WeightFile::open(fixture("training.safetensors"))
        .unwrap()
        .read(name)
        .unwrap()
}

/// An optimizer as a user would write it.
#[derive(Debug)]
pub struct Adagrad;

impl UpdateRule for Adagrad {
    fn name(&self) -> &'static str {
        "Adagrad"
    }

    fn start(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        Ok(vec![(
            "sum",
            Tensor::zeros(weight.shape(), weight.device())?,
        )])
    }

    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
        let gradient = (&update.gradient + &update.weight * update.weight_decay)?;
        state[0] = (&state[0] + gradient.square())?;
        &update.weight - (gradient / (state[0].sqrt()? + 1e-10))? * update.learning_rate
    }
}

#[test]
fn every_optimizer_in_a_plain_loop_equals_pytorch() {
    let vectors = Group::matching(|_, parameter| parameter.shape().len() == 1);
    #[rustfmt::skip]
    let table: [(_, Settings); _] = [
        ("adam.default", Adam::default().into()),
        ("adam.tuned", Adam::new(0.1).betas(0.5, 0.9).epsilon(1e-3).weight_decay(0.01).into()),
        ("adamw", AdamW::new(0.1).into()),
        ("adamw.groups", AdamW::new(0.1).weight_decay(0.3).group(vectors.rate_factor(0.25).weight_decay(0.0)).into()),
        ("sgd", Sgd::new(0.5).into()),
        ("sgd.momentum", Sgd::new(0.3).momentum(0.9).weight_decay(0.05).into()),
        ("sgd.nesterov", Sgd::new(0.3).momentum(0.9).nesterov(true).into()),
        ("sgd.clipped", Sgd::new(0.5).weight_decay(0.05).clip_norm(0.3).into()),
        ("sgd.averaged", Sgd::new(0.5).average(0.7).into()),
        ("adagrad", Settings::new(Adagrad, 0.1).weight_decay(0.02).clip_norm(0.3).average(0.7)),
    ];
    let device = device();
    for (name, settings) in table {
        let starts = [tensor(1, &[3, 5, 3, 3], &device), tensor(2, &[7], &device)];
        let weights = starts
            .each_ref()
            .map(|start| Parameter::new(start).unwrap());
        let mut optimizer = Optimizer::new(settings, &weights).unwrap();
        for _ in 0..5 {
            let [a, b] = weights
                .each_ref()
                .map(|weight| loss::mse_to(&weight.tensor().square()?, 0.0));
            optimizer
                .step(&(a.unwrap() + b).unwrap().backward().unwrap())
                .unwrap();
        }
        let moves = || {
            Ok([0, 1]
                .map(|at| values(&(weights[at].tensor() - &starts[at]).unwrap()))
                .concat())
        };
        let moves = optimizer.with_averages(moves).or_else(|_| moves()).unwrap();
        // The default moves weights near 1 by 0.005, so rounding them to f32 alone costs 1e-5.
        let tolerance = if name == "adam.default" { 1e-4 } else { 2e-5 };
        let error = relative_error(&moves, &pytorch(name));
        assert!(error < tolerance, "{name}: {error}");
    }
}

#[test]
fn plateaus_equal_pytorch() {
    let weight = Parameter::new(&tensor(1, &[1], &device())).unwrap();
    let lower = Plateau::new(0.5, 1).threshold(0.1).least_rate(0.1);
    for (name, plateau) in [
        ("plateau.min", lower.clone()),
        ("plateau.max", lower.higher_is_better()),
    ] {
        let mut optimizer = Optimizer::new(Sgd::new(1.0).plateau(plateau), &weight).unwrap();
        let metrics = [
            5., 4., 3.9, 4.2, 3., 6., 6.1, 3., 7., 1., 1., 1., 1., 1., 1.,
        ];
        let rates = metrics.map(|metric| {
            optimizer.report_metric(metric).unwrap();
            optimizer.learning_rate() as f32
        });
        assert_eq!(rates[..], pytorch(name), "{name}");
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
    let warm_cosine = factors(Schedule::cosine(6).down_to_rate(0.1).warm_up(3));
    assert!(relative_error(&warm_cosine, &pytorch("schedule.warm_cosine")) < 1e-6);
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
    let refusal = |settings: Sgd| message(Optimizer::new(settings, &weight));
    assert!(refusal(Sgd::new(0.1).momentum(-0.1)).contains("momentum"));
    assert!(refusal(Sgd::new(0.1).average(1.0)).contains("average"));
    assert!(refusal(Sgd::new(0.1).clip_norm(f64::NAN)).contains("clipping"));
    assert!(
        refusal(Sgd::new(0.1).group(Group::matching(|_, _| false))).contains("group 1 holds none")
    );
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
