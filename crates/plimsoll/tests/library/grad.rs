//! Gradients as tensors: by themselves, inside a step, and under a limit.

use plimsoll::nn::InstanceNorm2d;
use plimsoll::ops::Axes;
use plimsoll::{
    ConvOptions, DType, Device, GradOptions, Layer, Parameter, Result, Sgd, Tensor, Trainer,
    TrainerOptions, WeightFile, couple_samples, enable_grad, grad, no_grad,
};

use crate::op_table::error_of;
use crate::support::{device, fixture, message, peak_of, tensor, values, with_fixed_kernels};
use crate::updates::{Update, Weights, if_safe};

fn plain() -> GradOptions {
    GradOptions::new()
}

fn with_graph() -> GradOptions {
    GradOptions::new().create_graph()
}

#[test]
fn any_tensor_with_a_history_has_a_gradient() -> Result<()> {
    let device = &device();
    let w = Parameter::new(&Tensor::full(3.0, &[], device)?)?;
    let x = Tensor::from_slice(&[1.0, 2.0], &[2], device)?.requires_grad()?;
    let middle = (&x * w.tensor())?;
    let loss = middle.square()?.sum()?;
    let found = grad(
        &loss,
        &[&x, &middle, &w.tensor(), &loss],
        plain().retain_graph(),
    )?;
    let expected = [vec![18.0, 36.0], vec![6.0, 12.0], vec![30.0], vec![1.0]];
    assert_eq!(Vec::from_iter(found.iter().map(values)), expected);

    let weighted = plain().retain_graph().output_gradient(&x.detach());
    assert_eq!(values(&grad(&middle, &[&x], weighted)?[0]), [3.0, 6.0]);
    let all = loss.backward()?;
    assert_eq!(values(&all.of(&x).unwrap()), expected[0]);
    assert_eq!(values(&all.get(&w).unwrap()), expected[2]);
    assert!(message(grad(&loss, &[&x], plain())).contains("retain_graph"));

    // A freed branch is no obstacle to a pass that does not go through it.
    let later = x.detach().requires_grad()?;
    let branch = (&later * 2.0)?;
    branch.sum()?.backward()?;
    assert_eq!(
        values(&grad(&(&x * branch)?.sum()?, &[&x], plain())?[0]),
        [2.0, 4.0]
    );
    Ok(())
}

#[test]
fn what_has_no_gradient_is_refused_by_its_cause() -> Result<()> {
    let data = tensor(1, &[3], &device());
    let [x, unused] = [data.requires_grad()?, data.requires_grad()?];
    let refusal = |output: Result<Tensor>, input: &Tensor, options| {
        message(grad(&output.unwrap(), &[input], options))
    };
    assert!(refusal(x.sum(), &data, plain()).contains("requires_grad"));
    assert!(refusal(x.exp(), &x, plain()).contains("take its sum"));
    assert!(refusal(x.sum(), &x, plain().output_gradient(&x)).contains("its gradient is [3]"));
    assert!(refusal(x.sum(), &unused, plain()).contains("allow_unused"));
    assert!(refusal(no_grad(|| x.sum()), &x, plain()).contains("enable_grad"));
    assert!(message(data.to_dtype(DType::I64)?.requires_grad()).contains("floating-point"));
    assert_eq!(
        values(&grad(&x.sum()?, &[&unused], plain().allow_unused())?[0]),
        [0.0; 3]
    );

    let constant = grad(&x.square()?.sum()?, &[&x], plain())?.remove(0);
    assert!(refusal((constant * &x)?.sum(), &x, plain()).contains("create_graph"));
    let own = x
        .detach()
        .with_gradient_along(&x, Axes::elementwise, |g| Ok(g.clone()));
    assert!(refusal(own.sum(), &x, with_graph()).contains("no second derivative"));
    Ok(())
}

#[test]
fn a_step_trains_through_a_gradient() -> Result<()> {
    let device = &device();
    let w = Parameter::new(&Tensor::full(3.0, &[], device)?)?;
    let mut trainer = Trainer::new(device, TrainerOptions::default())?;
    let optimizer = trainer.optimizer(Sgd::new(1.0), &w)?;
    let batch = Tensor::full(2.0, &[1], device)?;
    trainer.step(&batch, |step, x| {
        let x = x.requires_grad()?;
        let loss = (&x * w.tensor())?.square()?.sum()?;
        let penalty = grad(&loss, &[&x], with_graph())?[0].square()?.sum()?;
        step.minimize(&optimizer, [("loss", loss), ("penalty", penalty)])
    })?;
    assert_eq!(w.tensor().item()?, 3.0 - 1752.0);

    let idle = trainer.step(&batch, |step, x| {
        step.minimize(&optimizer, [("idle", x.requires_grad()?.sum()?)])
    });
    assert!(message(idle).contains("reaches no parameter"));
    let outside = w.tensor().square()?;
    let freeing = trainer.step(&batch, |_, _| {
        grad(&outside, &[&w.tensor()], plain()).map(drop)
    });
    assert!(message(freeing).contains("outside the trainer's closure"));
    Ok(())
}

#[test]
fn inference_finds_gradients_where_it_enables_them() -> Result<()> {
    let device = &device();
    let (batch, mut trainer) = (
        tensor(1, &[6, 2], device),
        Trainer::new(device, if_safe(2))?,
    );
    let (slopes, report) = trainer.infer(&batch, |x| {
        let x = x.requires_grad()?;
        let each = plain().output_gradient(&x.ones_like()?);
        grad(&enable_grad(|| x.square())?, &[&x], each)?[0].to_vec::<f32>()
    })?;
    assert_eq!(slopes.concat(), values(&(batch * 2.0)?));
    assert_eq!(report.micro_batch, 2);
    Ok(())
}

#[test]
fn steps_that_use_gradients_split_and_give_the_whole_update() -> Result<()> {
    type Loss = fn(&Tensor, &Tensor) -> Result<Tensor>;
    fn error(x: &Tensor, w: &Tensor) -> Result<Tensor> {
        x.matmul(w)?.tanh()?.square()?.mean()
    }
    let adversarial: Loss = |x, w| {
        let moved = x.requires_grad()?;
        let slope = grad(&error(&moved, w)?, &[&moved], plain())?.remove(0);
        error(&(x + slope.detach() * 20.0)?, w)
    };
    let penalty_of_a_mean: Loss = |x, w| {
        let x = x.requires_grad()?;
        grad(&error(&x, w)?, &[&x], with_graph())?[0]
            .square()?
            .sum()
    };
    let linear_in_the_weights_gradient: Loss =
        |x, w| (&grad(&error(x, w)?, &[w], with_graph())?[0] * w)?.sum();
    let by_a_norms_weight: Loss = |x, w| {
        let gain = w.select(1, 0)?;
        let error = x.layer_norm(&gain, None, 1e-5)?.tanh()?.mean()?;
        (&grad(&error, &[&gain], with_graph())?[0] * gain)?.sum()
    };
    let meta_learning: Loss = |x, w| error(x, &(w - &grad(&error(x, w)?, &[w], with_graph())?[0])?);

    let device = &device();
    let (weights, batch) = (Weights::new(&[[4, 3]], device)?, tensor(9, &[7, 4], device));
    let losses = [
        (adversarial, true),
        (penalty_of_a_mean, true),
        (linear_in_the_weights_gradient, true),
        (by_a_norms_weight, true),
        (meta_learning, false),
    ];
    for (number, (loss, splits)) in losses.into_iter().enumerate() {
        let update = |options| weights.update(options, &batch, |_, x| loss(x, &weights.get(0)?));
        let whole = update(TrainerOptions::default())?;
        for size in [1, 3] {
            let split = update(if_safe(size))?;
            assert_eq!(split.is_split(), splits, "loss {number} at {size}");
            assert!(
                split.error_against(&whole) < 1e-5,
                "loss {number} at {size}"
            );
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Critic {
    Whole,
    PenaltyAlone,
    Coupled,
}

/// One step of the critic in `tools/make_penalty_fixture.py`.
fn critic_update(device: &Device, kind: Critic) -> Result<Update> {
    let shapes: [&[usize]; 6] = [
        &[8, 3, 4, 4],
        &[8],
        &[16, 8, 4, 4],
        &[16],
        &[1, 16, 3, 3],
        &[1],
    ];
    let (weights, norm) = (
        Weights::new(&shapes, device)?,
        InstanceNorm2d::new().leaky_relu(0.2),
    );
    let conv = |x: &Tensor, layer: usize, stride| {
        let mut options = ConvOptions::default();
        (options.stride, options.padding) = ([stride; 2], [1; 2]);
        x.conv2d(
            &weights.get(2 * layer)?,
            Some(&weights.get(2 * layer + 1)?),
            &options,
        )
    };
    let critic = |x: &Tensor| {
        conv(
            &norm.forward(&conv(&conv(x, 0, 2)?.leaky_relu(0.2)?, 1, 2)?)?,
            2,
            1,
        )
    };
    let [real, fake] = [20, 21].map(|seed| tensor(seed, &[8, 3, 32, 32], device));
    let mix = (tensor(22, &[8, 1, 1, 1], device).abs()? / 2.0)?;
    weights.update(
        TrainerOptions::default(),
        &((real, fake), mix),
        |_, ((real, fake), mix)| {
            if kind == Critic::Coupled {
                couple_samples("the test");
            }
            let between = ((real - fake)? * mix + fake)?.requires_grad()?;
            let slopes = grad(
                &(critic(&between)?.sum()? / 64.0)?,
                &[&between],
                with_graph(),
            )?;
            let penalty = (slopes[0].norm_axes(&[1, 2, 3], 2.0)? - 1.0)?
                .square()?
                .mean()?;
            match kind == Critic::PenaltyAlone {
                true => Ok(penalty),
                false => critic(fake)?.mean()? - critic(real)?.mean() + (penalty * 10.0)?,
            }
        },
    )
}

#[test]
fn a_critic_with_a_gradient_penalty_equals_pytorch() -> Result<()> {
    let pytorch = WeightFile::open(fixture("penalty.safetensors"))?;
    for (name, kind) in [("loss", Critic::Whole), ("penalty", Critic::PenaltyAlone)] {
        let update = critic_update(&device(), kind)?;
        let gradients = Vec::from_iter(update.gradients.iter().map(|moved| -moved));
        let error = error_of(&gradients, &pytorch.read(&format!("{name}.gradients"))?);
        assert!(error < 1e-4, "{name}: {error}");
        let loss = update.report.loss("loss").unwrap() as f32;
        assert!(error_of(&[loss], &pytorch.read(name)?) < 1e-4, "{name}");
    }
    Ok(())
}

#[test]
fn a_critic_with_a_gradient_penalty_learns_the_same_under_a_limit_that_halves_and_one_that_evicts()
-> Result<()> {
    let (roomy, mut whole) = (with_fixed_kernels(64 << 20), None);
    let peak = peak_of(&roomy, || whole = critic_update(&roomy, Critic::Whole).ok());
    let (whole, limit) = (whole.unwrap(), peak * 2 / 3);

    let halved = critic_update(&with_fixed_kernels(limit), Critic::Whole)?;
    assert!(halved.is_split() && halved.report.retries > 0);
    assert!(halved.error_against(&whole) < 1e-5);

    let evicted = critic_update(&with_fixed_kernels(limit), Critic::Coupled)?;
    assert!(!evicted.is_split() && evicted.report.evictions != Default::default());
    assert_eq!(evicted.gradients, whole.gradients);
    Ok(())
}
