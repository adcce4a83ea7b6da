//! Training with 16-bit activations.

use plimsoll::memory::Usage;
use plimsoll::nn::{BatchNorm2d, Conv2d, InstanceNorm2d, Linear, MaxPool2d};
use plimsoll::{
    DType, Device, DeviceKind, DeviceOptions, Layer, MemoryLimit, Parameter, Precision, Result,
    Tensor, TrainerOptions, loss, manual_seed,
};
use plimsoll_tensor::{CpuLaunch, Layout, Op, Plan};

use crate::op_table::{Arrangement, HALF_TOLERANCES, cases, relative_error};
use crate::support::{Learner, device, options, peak_of, tensor, values};

const HALVES: [Precision; 2] = [Precision::Bf16, Precision::F16];
const PLENTY: usize = 256 << 20;

fn device_in(precision: Precision) -> Device {
    let options = options().precision(precision);
    Device::open(&options.memory_limit(MemoryLimit::Bytes(PLENTY))).unwrap()
}

/// On kernels that no limit changes.
fn learner(precision: Precision, limit: usize, trainer: TrainerOptions) -> Learner {
    let options = options().precision(precision).own_kernels(true);
    let device = Device::open(&options.memory_limit(MemoryLimit::Bytes(limit))).unwrap();
    Learner::new(&device, trainer)
}

fn train(learner: &mut Learner, steps: usize, samples: usize, side: usize) {
    for _ in 0..steps {
        learner.step(&learner.batch(samples, side)).unwrap();
    }
}

#[test]
fn every_op_and_gradient_is_near_its_f32_value() {
    let exact = device();
    for (precision, tolerance) in HALF_TOLERANCES {
        let device = device_in(precision);
        for case in cases() {
            for arrangement in [Arrangement::Dense, Arrangement::Strided] {
                let (name, error) = (case.name, case.error(arrangement, &device, &exact).unwrap());
                assert!(
                    error < tolerance,
                    "{name}, {arrangement:?}, {precision}: {error}"
                );
            }
        }
    }
}

#[test]
fn a_half_result_is_the_f32_one_rounded_once() -> Result<()> {
    let ops: [fn(&Tensor) -> Result<Tensor>; 9] = [
        |x| x.leaky_relu(0.3),
        |x| x.permute(&[0, 1, 3, 2])?.affine(0.3, 0.1),
        |x| x.dropout(0.3),
        |x| x.sum_over(&[0, 2, 3]),
        |x| InstanceNorm2d::new().leaky_relu(0.2).forward(x),
        |x| {
            BatchNorm2d::new(x.shape()[1], x.device())?
                .relu()
                .forward(x)
        },
        |x| x.max_pool2d(2),
        |x| MaxPool2d::new(3).stride(1).forward(x),
        |x| x.upsample_nearest2d(3),
    ];
    let device = &device();
    // Rows that are shorter than a vector, and longer than any kernel's buffer.
    let shapes = [[2, 3, 21, 19], [2, 601, 4, 5]];
    for (shape, half) in shapes.into_iter().zip([DType::F16, DType::Bf16]) {
        let exact = |seed, shape: &[usize]| tensor(seed, shape, device).to_dtype(half);
        let leaf = Parameter::new(&exact(1, &shape)?)?;
        for (number, op) in ops.iter().enumerate() {
            let run = |dtype| -> Result<_> {
                manual_seed(0);
                let y = op(&leaf.tensor().to_dtype(dtype)?)?;
                let gradients = (&y * exact(2, y.shape())?)?.sum()?.backward()?;
                let both = [y, gradients.get(&leaf).unwrap()];
                Ok(both.map(|tensor| values(&tensor.to_dtype(half).unwrap())))
            };
            assert!(run(half)? == run(DType::F32)?, "op {number} in {half:?}");
        }
    }
    Ok(())
}

#[test]
fn each_result_has_the_type_that_the_manual_gives() -> Result<()> {
    for precision in HALVES {
        let (device, half) = (&device_in(precision), precision.dtype());
        let (conv, linear) = (Conv2d::new(3, 3, 1, device)?, Linear::new(4, 2, device)?);
        let (wide, number) = (&tensor(1, &[2, 3, 4, 4], device), &tensor(2, &[], device));
        let x = &conv.forward(wide)?;
        let stay_half = [
            Ok(x.clone()),
            linear.forward(wide),
            InstanceNorm2d::new().relu().forward(x),
            BatchNorm2d::new(3, device)?.forward(x),
            x.max_pool2d(2),
            x.upsample_nearest2d(2),
            x.tanh(),
            x.dropout(0.5),
            x.reshape(&[96]),
            x + x,
            x * 2.0,
            x * number,
            number - x,
            Tensor::concat(&[x.clone(), x.clone()], 1),
            x.to_device(&Device::cpu()?),
        ];
        for (place, result) in stay_half.into_iter().enumerate() {
            assert_eq!(result?.dtype(), half, "result {place}");
        }
        let other = [DType::Bf16, DType::F16][usize::from(half == DType::Bf16)];
        let are_f32 = [
            wide.tanh(),
            x + wide,
            x + x.to_dtype(other)?,
            Tensor::concat(&[x.clone(), wide.clone()], 1),
            x.exp(),
            x.log(),
            x.square(),
            x.softplus(),
            x.sum_over(&[1]),
            loss::l1(x, x),
            loss::mse_to(x, 1.0),
            loss::bce_with_logits_to(x, 1.0),
            Ok(Parameter::new(x)?.tensor()),
            Ok(x.mean()?.backward()?.get(&conv.weight).unwrap()),
        ];
        for (place, result) in are_f32.into_iter().enumerate() {
            assert_eq!(result?.dtype(), DType::F32, "result {place}");
        }
    }
    Ok(())
}

#[test]
fn casts_round_to_even_and_read_back_from_any_view() -> Result<()> {
    let (device, [infinity, tiny]) = (&device(), [f32::INFINITY, 2f32.powi(-24)]);
    let numbers = [257.0, 259.0, 2049.0, 2051.0, -65_520.0, 1.25 * tiny, 3.4e38];
    let rounded = [
        (
            DType::Bf16,
            [
                256.0,
                260.0,
                2048.0,
                2048.0,
                -65_536.0,
                1.25 * tiny,
                infinity,
            ],
        ),
        (
            DType::F16,
            [257.0, 259.0, 2048.0, 2052.0, -infinity, tiny, infinity],
        ),
    ];
    for (dtype, expected) in rounded {
        let x = Tensor::from_slice(&numbers, &[7], device)?.to_dtype(dtype)?;
        assert_eq!(values(&x), expected);
        assert_eq!(x.narrow(0, 1, 1)?.item()?, f64::from(expected[1]));
        assert!(values(&x.narrow(0, 7, 0)?).is_empty());
        let repeated = x.narrow(0, 3, 1)?.broadcast_to(&[2, 4])?;
        assert_eq!(values(&repeated.to_dtype(DType::F32)?), [expected[3]; 8]);
        assert_eq!(values(&repeated.relu()?), [expected[3]; 8]);
        let not_a_number = Tensor::from_slice(&[f32::from_bits(u32::MAX)], &[], device)?;
        assert!(not_a_number.to_dtype(dtype)?.item()?.is_nan());
    }
    Ok(())
}

#[test]
fn a_gradient_too_large_for_f16_reaches_the_parameters_as_not_finite() -> Result<()> {
    let device = &device_in(Precision::F16);
    let (conv, linear) = (Conv2d::new(3, 4, 3, device)?, Linear::new(4, 2, device)?);
    for (scale, is_finite) in [(1e3, true), (1e5, false)] {
        let hidden = conv.forward(&tensor(1, &[2, 3, 6, 6], device))?;
        let output = linear.forward(&InstanceNorm2d::new().relu().forward(&hidden)?)?;
        let gradients = (output.sum()? * scale)?.backward()?;
        for parameter in [&conv.weight, &linear.weight, linear.bias.as_ref().unwrap()] {
            let total = gradients.get(parameter).unwrap().sum()?.item()?;
            assert_eq!(total.is_finite(), is_finite, "{parameter:?} at {scale}");
        }
    }
    Ok(())
}

#[test]
fn an_f16_gradient_that_is_in_range_does_not_leave_it_on_the_way() -> Result<()> {
    type Case = (fn(&Tensor) -> Result<Tensor>, f32, f64, fn(f64) -> f64);
    // The op, its input, the gradient of its result, and its derivative.
    let cases: [Case; 5] = [
        (|x| 1.0 / x, 1.0 / 1024.0, 1.0 / 256.0, |x| -1.0 / (x * x)),
        (Tensor::softplus, -18.0, 65_536.0, f64::exp),
        (Tensor::square, 40_000.0, 1.0 / 256.0, |x| 2.0 * x),
        (Tensor::log, 1.0 / 131_072.0, 1.0 / 256.0, f64::recip),
        (Tensor::sqrt, 65_504.0, 256.0, |x| 0.5 / x.sqrt()),
    ];
    let device = &device();
    let leaf = |value: f32, shape| Parameter::new(&Tensor::from_slice(&[value], shape, device)?);
    let gradient_of = |y: Tensor, weight: f64, leaf: &Parameter| {
        (y.sum()? * weight)?.backward()?.get(leaf).unwrap().item()
    };
    for (op, value, weight, derivative) in cases {
        let x = leaf(value, &[1])?;
        let found = gradient_of(op(&x.tensor().to_dtype(DType::F16)?)?, weight, &x)?;
        let expected = weight * derivative(value.into());
        assert!((found / expected - 1.0).abs() < 2e-3, "{found} at {value}");
    }

    // A parameter with no axes is never rounded to the other operand's type, nor is its gradient.
    let (gain, x) = (
        leaf(1.0, &[])?,
        Tensor::full(1024.0, &[1], device)?.to_dtype(DType::F16)?,
    );
    assert_eq!(
        gradient_of((&x * gain.tensor())?, 1024.0, &gain)?,
        1_048_576.0
    );
    assert_eq!(
        gradient_of((gain.tensor() / &x)?, 1.0 / 65_536.0, &gain)?,
        0.5_f64.powi(26)
    );
    Ok(())
}

/// Adds a matrix's transpose to a total. It knows nothing of 16 bits.
#[derive(Debug)]
struct AddTransposed;

impl Op for AddTransposed {
    fn name(&self) -> &'static str {
        "add transposed"
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([]))
    }

    fn needs_f32(&self, _: usize, _: bool) -> bool {
        true
    }

    fn cpu_scratch(&self, _: &plimsoll_cpu::Cpu, _: &[Layout]) -> usize {
        3
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([total], strides) = (launch.outputs(), launch.layouts[0].strides());
        assert_eq!(launch.scratch.len(), 3);
        launch.scratch.fill(f32::NAN);
        for (place, total) in total.iter_mut().enumerate() {
            *total += launch.inputs[0][place % 2 * strides[0] + place / 2 * strides[1]];
        }
    }
}

#[test]
fn an_op_that_knows_only_f32_updates_half_tensors_through_booked_scratch() -> Result<()> {
    let device = &Device::open(&DeviceOptions::new(DeviceKind::Cpu).threads(1))?;
    let wide = Tensor::from_slice(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0], &[2, 3], device)?;
    let addend = wide.to_dtype(DType::F16)?.narrow(1, 1, 2)?;
    let mut total = Tensor::full(256.0, &[2, 2], device)?
        .raw()
        .to_dtype(DType::Bf16)?;
    let before = device.allocator().stats().live;
    let peak = peak_of(device, || {
        let outcome = device.update(AddTransposed, &[addend.raw()], &mut [&mut total]);
        outcome.unwrap();
    });
    assert_eq!(total.to_vec::<f32>()?, [256.0, 260.0, 258.0, 260.0]);
    assert!(peak > before);
    Ok(())
}

#[test]
fn a_dry_run_finds_the_real_peak_and_fewer_activations() {
    let activations = [Precision::F32, Precision::Bf16].map(|precision| {
        let mut learner = learner(precision, PLENTY, TrainerOptions::default());
        let batch = learner.batch(4, 64);
        let needs = learner.dry_run(&batch).unwrap();
        let real = peak_of(&learner.device.clone(), || {
            drop(learner.step(&batch).unwrap())
        });
        assert!(
            needs.peak_bytes.abs_diff(real) * 50 <= real,
            "{needs} for {real}"
        );
        needs
            .by_kind
            .iter()
            .find(|kind| kind.0 == Usage::Activations)
            .unwrap()
            .1
    });
    assert!(activations[1] * 4 < activations[0] * 3, "{activations:?}");
}

#[test]
fn eviction_changes_no_bit() {
    const SIDE: usize = 191;
    for precision in HALVES {
        let mut free = learner(precision, PLENTY, TrainerOptions::default());
        let limit = free
            .dry_run(&free.batch(1, SIDE))
            .unwrap()
            .smallest_limit_bytes;
        let mut tight = learner(precision, limit, TrainerOptions::default());
        train(&mut free, 2, 1, SIDE);
        train(&mut tight, 2, 1, SIDE);
        assert_eq!(tight.state(), free.state());
        assert!(tight.device.evictions().offloaded_bytes > 0);
    }
}

#[test]
fn a_refusal_anywhere_changes_no_bit() {
    let start = |options| learner(Precision::Bf16, PLENTY, options);
    let mut calm = start(TrainerOptions::default().micro_batch(1));
    train(&mut calm, 1, 2, 8);
    let expected = calm.state();
    for nth in (0..60).step_by(5) {
        let mut refused = start(TrainerOptions::default());
        let batch = refused.batch(2, 8);
        refused.device.allocator().refuse_from(Some(nth));
        assert_eq!(refused.step(&batch).unwrap().retries, 1);
        assert_eq!(refused.state(), expected, "request {nth}");
    }
}

#[test]
fn splitting_a_batch_changes_the_gradients_only_by_rounding() {
    let [whole, split] = [4, 1].map(|micro_batch| {
        let options = TrainerOptions::default().micro_batch(micro_batch);
        let mut learner = learner(Precision::Bf16, PLENTY, options);
        train(&mut learner, 1, 4, 16);
        learner.state().first_moments()
    });
    assert!(relative_error(&split, &whole) < 1e-3);
}

#[test]
fn a_resumed_run_has_the_same_bits_and_its_stash_the_same_type() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    for precision in HALVES {
        let [mut straight, mut resumed] =
            [5, 6].map(|seed| learner(precision, PLENTY, TrainerOptions::default().seed(seed)));
        train(&mut straight, 3, 4, 8);
        straight.trainer.save(&path, &straight.model, &()).unwrap();
        resumed.trainer.resume::<()>(&path, &resumed.model).unwrap();
        assert_eq!(resumed.model.pool.get()[0].dtype(), precision.dtype());
        train(&mut straight, 3, 4, 8);
        train(&mut resumed, 3, 4, 8);
        assert_eq!(resumed.state(), straight.state());
    }
}
