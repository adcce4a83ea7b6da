//! Every optimizer keeps the trainer's promises: under limits, refusals, checkpoints and freezing.

use plimsoll::memory::Usage;
use plimsoll::nn::{Linear, Tanh};
use plimsoll::optim::{Group, Plateau, Settings, Update, UpdateRule};
use plimsoll::{
    Adam, AdamW, Device, Layer, Module, OptimizerId, Result, Sgd, StepReport, Tensor, Trainer,
    TrainerOptions, loss, manual_seed,
};

use crate::op_table::relative_error;
use crate::optimizers::Adagrad;
use crate::support::{device, fixture, message, tensor, values, with_fixed_kernels};

#[derive(Module)]
struct Net {
    body: Vec<Linear>,
    head: Linear,
}

struct Run {
    net: Net,
    trainer: Trainer,
    optimizer: OptimizerId,
    batch: Tensor,
}

impl Run {
    fn new(device: &Device, width: usize, settings: impl Into<Settings>, is_frozen: bool) -> Self {
        manual_seed(0);
        let layer = || Linear::new(width, width, device).unwrap();
        let net = Net {
            body: (0..width.div_ceil(32)).map(|_| layer()).collect(),
            head: layer(),
        };
        if is_frozen {
            net.body.freeze().unwrap();
        }
        let mut trainer = Trainer::new(device, TrainerOptions::default()).unwrap();
        let optimizer = trainer.optimizer(settings, &net).unwrap();
        Self {
            net,
            trainer,
            optimizer,
            batch: tensor(1, &[5, width], device),
        }
    }

    fn step(&mut self) -> Result<StepReport> {
        self.trainer.step(&self.batch, |step, x| {
            let hidden = (self.net.body.iter())
                .try_fold(x.clone(), |x, layer| Tanh.forward(&layer.forward(&x)?))?;
            step.minimize(
                &self.optimizer,
                [("loss", loss::mse(&self.net.head.forward(&hidden)?, x)?)],
            )
        })
    }

    fn train(&mut self, steps: usize) {
        for _ in 0..steps {
            self.step().unwrap();
            self.trainer.report_metric(&self.optimizer, 1.0).unwrap();
        }
    }

    /// The weights, then their averages.
    fn state(&mut self) -> Vec<f32> {
        let averages = self.trainer.with_averages(|_| Ok(weights(&self.net)));
        [weights(&self.net), averages.unwrap()].concat()
    }
}

fn weights(module: &impl Module) -> Vec<f32> {
    let parameters = module.parameters();
    parameters
        .iter()
        .flat_map(|(_, parameter)| values(&parameter.tensor()))
        .collect()
}

/// Langevin dynamics, whose noise must be the same on a retry and after resuming.
#[derive(Debug)]
struct Noisy;

impl UpdateRule for Noisy {
    fn name(&self) -> &'static str {
        "Noisy"
    }

    fn update(&self, update: &Update, _: &mut [Tensor]) -> Result<Tensor> {
        let noise = Tensor::normal(0.0, 0.1, update.weight.shape(), update.weight.device())?;
        &update.weight - ((&update.gradient + noise)? * update.learning_rate)?
    }
}

fn all_kinds() -> [Settings; 5] {
    let kinds = [
        AdamW::new(0.01).into(),
        Sgd::new(0.1).into(),
        Sgd::new(0.1).momentum(0.9).into(),
        Settings::new(Noisy, 0.1),
        Settings::new(Adagrad, 0.01),
    ];
    kinds.map(|settings: Settings| {
        let biases = Group::matching(|name, _| name.ends_with("bias")).rate_factor(2.0);
        settings
            .clip_norm(0.1)
            .average(0.5)
            .plateau(Plateau::new(0.5, 1))
            .group(biases)
    })
}

#[test]
fn the_smallest_limit_that_a_dry_run_names_trains_to_the_same_weights() {
    for settings in all_kinds() {
        let mut roomy = Run::new(&with_fixed_kernels(64 << 20), 256, settings.clone(), false);
        let Run {
            net,
            trainer,
            optimizer,
            batch,
        } = &roomy;
        let needs = trainer.dry_run(batch, |step, x| {
            step.minimize(optimizer, [("loss", loss::mse(&net.head.forward(x)?, x)?)])
        });
        let mut tight = Run::new(
            &with_fixed_kernels(needs.unwrap().smallest_limit_bytes),
            256,
            settings.clone(),
            false,
        );
        roomy.train(2);
        tight.train(2);
        assert!(tight.batch.device().evictions().offloaded_bytes > 0);
        let error = relative_error(&tight.state(), &roomy.state());
        assert!(error < 1e-5, "{settings:?}: {error}");
    }
}

#[test]
fn a_refusal_at_any_allocation_moves_every_parameter_once() {
    for settings in all_kinds() {
        let device = device();
        let mut clean = Run::new(&device, 4, settings.clone(), false);
        clean.train(1);
        for nth in 1.. {
            let mut run = Run::new(&device, 4, settings.clone(), false);
            device.allocator().refuse_from(Some(nth));
            let retries = run.step().unwrap().retries;
            device.allocator().refuse_from(None);
            assert!(
                relative_error(&run.state(), &clean.state()) < 1e-6,
                "{settings:?} {nth}"
            );
            if retries == 0 {
                assert!(nth > 10);
                break;
            }
        }
    }
}

#[test]
fn a_resumed_run_has_the_bits_of_one_that_never_stopped() {
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let path = folder.path().join("run.safetensors");
    for settings in all_kinds() {
        let mut whole = Run::new(&device, 4, settings.clone(), true);
        whole.train(2);
        whole.net.unfreeze().unwrap();
        whole.train(2);
        whole.trainer.save(&path, &whole.net, &()).unwrap();
        whole.train(3);

        let mut resumed = Run::new(&device, 4, settings, true);
        resumed.trainer.resume::<()>(&path, &resumed.net).unwrap();
        resumed.net.unfreeze().unwrap();
        resumed.train(3);
        assert_eq!(resumed.state(), whole.state());
    }
    let mut other = Run::new(&device, 4, Adam::default(), false);
    let refusal = message(other.trainer.resume::<()>(&path, &other.net));
    assert!(
        refusal.contains("trained with Adagrad, and cannot go on with Adam"),
        "{refusal}"
    );
}

#[test]
fn a_checkpoint_with_momentum_averages_and_a_frozen_part_keeps_opening() {
    let (device, [_, _, momentum, ..]) = (device(), all_kinds());
    let [mut fresh, mut resumed] = [(); 2].map(|()| Run::new(&device, 4, momentum.clone(), true));
    fresh.train(3);
    let path = fixture("checkpoint-1-sgd.safetensors");
    resumed.trainer.resume::<()>(path, &resumed.net).unwrap();
    assert_eq!(
        resumed.trainer.learning_rate(&resumed.optimizer).unwrap(),
        0.05
    );
    fresh.train(2);
    resumed.train(2);
    assert!(relative_error(&resumed.state(), &fresh.state()) < 1e-5);
}

#[test]
fn frozen_parameters_stay_and_take_no_state() {
    let state = |is_frozen| {
        let device = device();
        let mut run = Run::new(&device, 64, AdamW::new(0.1), is_frozen);
        let before = [weights(&run.net.body), weights(&run.net.head)];
        run.step().unwrap();
        assert_eq!(weights(&run.net.body) == before[0], is_frozen);
        assert_ne!(weights(&run.net.head), before[1]);
        let bytes = device.allocator().stats().live_by(Usage::Optimizer);
        run.net.freeze().unwrap();
        assert!(message(run.step()).contains("every parameter of the optimizer is frozen"));
        bytes
    };
    assert_eq!(3 * state(true), state(false));
}

#[test]
fn averages_are_not_trained_or_checkpointed_as_weights() {
    let [settings, ..] = all_kinds();
    let (mut run, folder) = (
        Run::new(&device(), 4, settings, false),
        tempfile::tempdir().unwrap(),
    );
    run.train(3);
    let before = run.state();
    let Run {
        net,
        trainer,
        optimizer,
        batch,
    } = &mut run;
    let save = trainer.with_averages(|trainer| trainer.save(folder.path().join("a"), net, &()));
    let step = trainer.with_averages(|trainer| {
        trainer.step(batch, |step, x| {
            step.minimize(optimizer, [("loss", net.head.forward(x)?.mean()?)])
        })
    });
    assert!(
        [message(save), message(step)]
            .iter()
            .all(|refusal| refusal.contains("averages stand in"))
    );
    assert_eq!(run.state(), before);
}

#[test]
fn a_rule_that_changes_a_shape_is_named_and_moves_nothing() {
    #[derive(Debug)]
    struct Shrinking;

    impl UpdateRule for Shrinking {
        fn name(&self) -> &'static str {
            "Shrinking"
        }

        fn update(&self, update: &Update, _: &mut [Tensor]) -> Result<Tensor> {
            match update.weight.shape() {
                [_] => update.weight.sum(),
                _ => &update.weight * 0.5,
            }
        }
    }

    let mut run = Run::new(&device(), 4, Settings::new(Shrinking, 0.1), false);
    let before = weights(&run.net);
    assert_eq!(
        message(run.step()),
        "Shrinking, on parameter body.0.bias: the weight was [4], but the rule made it []"
    );
    assert_eq!(weights(&run.net), before);
    assert!(
        message(run.trainer.optimizer(Sgd::new(0.1), &run.net.head)).contains("two optimizers")
    );
}

#[test]
fn a_plain_step_refuses_a_gradient_whose_square_is_not_finite() -> plimsoll::Result<()> {
    let x = plimsoll::Parameter::new(&Tensor::ones(&[2], &device())?)?;
    let mut optimizer = plimsoll::Optimizer::new(Adam::new(0.25), &x)?;
    let mut step = |slope: f64| optimizer.step(&(x.tensor() * slope)?.sum()?.backward()?);
    for slope in [1e21, f64::NAN] {
        assert!(matches!(step(slope), Err(plimsoll::Error::NonFinite(_))));
    }
    step(1e18)?;
    assert!((x.tensor().mean()?.item()? - 0.75).abs() < 1e-6);
    Ok(())
}
