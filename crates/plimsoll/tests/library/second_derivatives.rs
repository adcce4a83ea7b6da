//! Every op's gradient, differentiated again.

use plimsoll::loss::CrossEntropy;
use plimsoll::nn::{BatchNorm2d, InstanceNorm2d};
use plimsoll::{
    AttentionOptions, Device, GradOptions, Layer, Precision, Result, Tensor, WeightFile, grad,
    manual_seed,
};

use crate::op_table::{Case, TABLES, cases, error_of, numbers};
use crate::support::{device, fixture, options, tensor, values};

/// As in `tools/make_op_fixtures.py`.
fn loss(case: &Case, inputs: &[Tensor]) -> Result<Tensor> {
    manual_seed(0);
    let output = (case.op)(inputs)?;
    let weights = tensor(0, output.shape(), output.device());
    ((&output + output.square()? * 0.5)? * weights)?.sum()
}

fn gradients(output: &Tensor, inputs: &[Tensor], options: GradOptions) -> Result<Vec<Tensor>> {
    grad(output, &Vec::from_iter(inputs), options.allow_unused())
}

/// The inputs, moved so far along a fixed direction.
fn inputs(case: &Case, distance: f64, device: &Device) -> Result<Vec<Tensor>> {
    let input = |(place, shape): (u32, &&[usize])| {
        (tensor(1 + place, shape, device) + tensor(100 + place, shape, device) * distance)?
            .requires_grad()
    };
    (0..).zip(case.shapes).map(input).collect()
}

/// How fast the gradients change along that direction.
fn second_derivatives(case: &Case, device: &Device) -> Result<Vec<Tensor>> {
    let inputs = inputs(case, 0.0, device)?;
    let slopes = gradients(
        &loss(case, &inputs)?,
        &inputs,
        GradOptions::new().create_graph(),
    )?;
    let mut along = Tensor::zeros(&[], device)?;
    for (place, slope) in (0..).zip(slopes) {
        let direction =
            Tensor::from_slice(&numbers(100 + place, slope.numel()), slope.shape(), device)?;
        along = (along + (slope * direction)?.sum())?;
    }
    gradients(&along, &inputs, GradOptions::new())
}

fn joined(tensors: &[Tensor]) -> Vec<f32> {
    tensors.iter().flat_map(values).collect()
}

#[test]
fn every_second_derivative_equals_pytorch_or_else_finite_differences() -> Result<()> {
    const NUDGE: f64 = 2e-3;
    let (device, mut wrong, mut measured) = (device(), Vec::new(), Vec::new());
    for (table, cases) in TABLES {
        let pytorch = WeightFile::open(fixture(&format!("ops-{table}.safetensors")))?;
        for case in *cases {
            let found =
                second_derivatives(case, &device).map_err(|error| error.context(case.name))?;
            let stored = |place| pytorch.read(&format!("{}.second.{place}", case.name));
            let (expected, tolerance) =
                match (0..found.len()).map(stored).collect::<Result<Vec<_>>>() {
                    Ok(stored) => (stored.concat(), 2e-5),
                    Err(_) => {
                        measured.push(case.name);
                        let slopes_at = |distance| {
                            let inputs = inputs(case, distance, &device)?;
                            gradients(&loss(case, &inputs)?, &inputs, GradOptions::new())
                                .map(|it| joined(&it))
                        };
                        let pairs = slopes_at(NUDGE)?.into_iter().zip(slopes_at(-NUDGE)?);
                        (
                            pairs.map(|(a, b)| (a - b) / (2.0 * NUDGE) as f32).collect(),
                            1e-3,
                        )
                    }
                };
            let error = error_of(&joined(&found), &expected);
            wrong.extend((error >= tolerance).then_some((case.name, error)));
        }
    }
    assert_eq!(wrong, []);
    assert_eq!(measured, ["dropout", "attention_dropout"]);
    Ok(())
}

#[test]
fn every_fused_gradient_equals_the_composed_one() -> Result<()> {
    let device = device();
    for case in cases() {
        let inputs = inputs(case, 0.0, &device)?;
        let loss = loss(case, &inputs)?;
        let composed = gradients(&loss, &inputs, GradOptions::new().create_graph())?;
        let fused = gradients(&loss, &inputs, GradOptions::new())?;
        let error = error_of(&joined(&fused), &joined(&composed));
        assert!(error < 1e-5, "{}: {error}", case.name);
    }
    Ok(())
}

#[test]
fn derivatives_go_on_to_any_order() -> Result<()> {
    let x = Tensor::full(0.5, &[], &device())?.requires_grad()?;
    let mut y = (x.sin()? * x.exp())?;
    for _ in 0..4 {
        y = grad(&y, &[&x], GradOptions::new().create_graph())?.remove(0);
    }
    assert!((y.item()? + 4.0 * 0.5_f64.sin() * 0.5_f64.exp()).abs() < 1e-5);
    Ok(())
}

#[test]
fn products_have_their_second_derivatives_at_zero() -> Result<()> {
    let x = Tensor::from_slice(&[2.0, 0.0, 3.0], &[3], &device())?.requires_grad()?;
    for (product, expected) in [
        (x.prod()?, [3.0, 5.0, 2.0]),
        (x.cumprod(0)?.sum()?, [4.0, 6.0, 2.0]),
    ] {
        let slopes = grad(&product, &[&x], GradOptions::new().create_graph())?;
        assert_eq!(
            values(&grad(&slopes[0].sum()?, &[&x], GradOptions::new())?[0]),
            expected
        );
    }
    Ok(())
}

#[test]
fn derivatives_that_are_zero_come_out_so_beside_zeros_and_infinities() -> Result<()> {
    type Case = (fn(&Tensor) -> Result<Tensor>, usize, [f32; 2]);
    let cases: [Case; 6] = [
        (|x| (x - 1.0)?.maximum(0)?.sqrt(), 1, [0.0, 0.25]),
        (|x| (-(1.0 - x)?.minimum(0)?)?.sqrt(), 1, [0.0, 0.25]),
        (|x| x.pow(0)? + x.pow(1) + x.pow(2)?, 2, [2.0; 2]),
        (|x| x.relu(), 2, [0.0; 2]),
        (|x| x.square(), 4, [0.0; 2]),
        (|x| x.atan2(i64::MAX)? * 2.0_f64.powi(63), 1, [1.0; 2]),
    ];
    let x = Tensor::from_slice(&[0.0, 5.0], &[2], &device())?.requires_grad()?;
    for (number, (function, order, expected)) in cases.into_iter().enumerate() {
        let mut y = function(&x)?;
        for _ in 0..order {
            y = grad(&y.sum()?, &[&x], GradOptions::new().create_graph())?.remove(0);
        }
        assert_eq!(values(&y), expected, "case {number}");
    }
    Ok(())
}

#[test]
fn twins_agree_with_their_kernels_at_the_edges() -> Result<()> {
    let agree = |x: Tensor, op: &dyn Fn(&Tensor) -> Result<Tensor>| -> Result<()> {
        let x = [x.requires_grad()?];
        let y = op(&x[0])?;
        let loss = (&y * tensor(0, y.shape(), y.device()))?.sum()?;
        let composed = joined(&gradients(&loss, &x, GradOptions::new().create_graph())?);
        let error = error_of(
            &composed,
            &joined(&gradients(&loss, &x, GradOptions::new())?),
        );
        assert!(error < 5e-3, "{:?}: {error}", x[0]);
        Ok(())
    };
    let (device, half) = (
        &device(),
        &Device::open(&options().precision(Precision::F16))?,
    );
    let classes = Tensor::from_slice(&[1, -100], &[2], device)?;
    let logits = Tensor::from_slice(
        &[0.5, 1.0, f32::NEG_INFINITY, f32::NEG_INFINITY],
        &[2, 2],
        device,
    )?;
    agree(logits, &|x| {
        CrossEntropy::new().ignore(-100).each(x, &classes)
    })?;

    let flat = tensor(1, &[1, 16, 1, 1], device).broadcast_to(&[1, 16, 31, 31])?;
    agree(flat.clone(), &|x| {
        InstanceNorm2d::new().leaky_relu(0.2).forward(x)
    })?;
    let norm = BatchNorm2d::new(16, device)?.leaky_relu(0.2);
    agree(flat, &|x| norm.forward(x))?;

    let large = (tensor(1, &[1, 1, 3, 64], half) * 100.0)?;
    let options = AttentionOptions::new().scale(1e-6);
    agree(large, &|x| Tensor::attention(x, x, &(x / 100.0)?, &options))
}
