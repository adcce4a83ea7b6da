//! An op written outside our crates gets the books, eviction and dry runs.

use std::sync::atomic::{AtomicUsize, Ordering};

use plimsoll::ops::{Arrays, Kernel};
use plimsoll::{Device, DeviceKind, DeviceOptions, Error, MemoryLimit, Parameter, Result, Tensor};

use crate::op_table::relative_error;
use crate::support::{message, tensor, values};

static RUNS: AtomicUsize = AtomicUsize::new(0);

/// `sqrt(a² + b²)`, by way of scratch.
#[derive(Debug)]
struct Hypot;

impl Kernel for Hypot {
    fn name(&self) -> &'static str {
        "hypot"
    }

    fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>> {
        match shapes {
            [a, b] if a == b => Ok(a.to_vec()),
            _ => Err(Error::Shape(format!(
                "expected two equal shapes, not {shapes:?}"
            ))),
        }
    }

    fn scratch(&self, shapes: &[&[usize]]) -> usize {
        shapes[0].iter().product()
    }

    fn run(
        &self,
        Arrays {
            inputs,
            output,
            scratch,
            ..
        }: Arrays<'_>,
    ) {
        RUNS.fetch_add(1, Ordering::Relaxed);
        for at in 0..output.len() {
            scratch[at] = inputs[0][at].powi(2) + inputs[1][at].powi(2);
            output[at] += scratch[at].sqrt();
        }
    }
}

fn hypot(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let y = Tensor::from_kernel(Hypot, &[&a.detach(), &b.detach()])?;
    let rule = |x: &Tensor| {
        let (x, y) = (x.detach(), y.clone());
        move |g: &Tensor| (g * x)? / y
    };
    Ok(y.with_gradient(a, rule(a)).with_gradient(b, rule(b)))
}

fn cpu(limit: usize) -> Device {
    Device::open(
        &DeviceOptions::new(DeviceKind::Cpu)
            .threads(1)
            .memory_limit(MemoryLimit::Bytes(limit)),
    )
    .unwrap()
}

fn gradients(device: &Device, op: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Vec<f32> {
    let [a, b] = [1, 2].map(|seed| Parameter::new(&tensor(seed, &[2, 8, 32, 32], device)).unwrap());
    let chain = (0..20).try_fold(a.tensor(), |x, _| {
        op(&x, &b.tensor().permute(&[0, 1, 3, 2])?)
    });
    let found = chain.unwrap().mean().unwrap().backward().unwrap();
    [a, b]
        .iter()
        .flat_map(|parameter| values(&found.get(parameter).unwrap()))
        .collect()
}

#[test]
fn a_users_op_has_its_composed_twins_gradients_under_any_limit() {
    let (roomy, tight) = (cpu(64 << 20), cpu(640 << 10));
    let own = gradients(&roomy, hypot);
    let composed = gradients(&roomy, |a, b| (a.square()? + b.square())?.sqrt());
    assert!(relative_error(&own, &composed) < 1e-5);
    assert_eq!(gradients(&tight, hypot), own);
    assert!(
        tight.evictions().offloaded_bytes > 0
            && tight.allocator().stats().peak_reserved <= 640 << 10
    );

    let runs = RUNS.load(Ordering::Relaxed);
    gradients(
        &Device::open(&DeviceOptions::new(DeviceKind::Cpu).dry_run(true)).unwrap(),
        hypot,
    );
    assert_eq!(RUNS.load(Ordering::Relaxed), runs);
}

#[test]
fn mistakes_in_a_users_op_are_named() {
    let device = cpu(1 << 20);
    let x = Parameter::new(&tensor(1, &[3], &device)).unwrap().tensor();
    assert!(
        message(hypot(&x, &tensor(1, &[4], &device)))
            .starts_with("hypot: expected two equal shapes, not [[3], [4]] (at ")
    );
    assert!(
        message(Tensor::from_kernel(Hypot, &[&x.detach(), &x]))
            .starts_with("hypot: input 1 needs a gradient")
    );
    assert!(message(Tensor::from_kernel(Hypot, &[])).contains("at least one input"));
    let summed = x.detach().with_gradient(&x, Tensor::sum).sum().unwrap();
    assert!(message(summed.backward()).contains("the rule gave [] for an input [3]"));
}
