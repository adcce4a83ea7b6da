//! Checks of the arithmetic.

use plimsoll::PaddingMode::{Reflect, Zeros};
use plimsoll::{
    Adam, AdamW, AttentionOptions, Device, Error, Optimizer, Parameter, Result, Sgd, Tensor,
    manual_seed,
};

use super::{Finding, ensure};
use plimsoll_op_table::basic::{batch_norm, conv, conv_transpose};
use plimsoll_op_table::{Arrangement, Case, case, cases, error_of, numbers};

/// Sizes at which a GPU moves four elements at a time, or shares a sum among blocks.
#[rustfmt::skip]
const LARGE_CASES: &[Case] = &[
    case("large_mul", &[&[3, 20, 64], &[20, 1], &[64]], |x| (&x[0] * &x[1])? + &x[2]),
    case("large_concat", &[&[2, 8, 5, 4], &[2, 4, 5, 4]], |x| Tensor::concat(x, 1)),
    case("large_dropout", &[&[2, 8, 9, 5]], |x| x[0].dropout(0.5)),
    case("large_sum", &[&[300, 100]], |x| x[0].square()?.sum()),
    case("large_odd_sum", &[&[101, 99]], |x| x[0].square()?.mean()),
    case("large_sum_over", &[&[2, 600, 40]], |x| x[0].square()?.sum_over(&[1])),
    case("large_instance_norm", &[&[2, 40, 24, 25]], |x| (&x[0] + 3.0)?.instance_norm(1e-5)),
    case("large_odd_instance_norm", &[&[1, 3, 37, 31]], |x| x[0].instance_norm(1e-5)),
    case("large_batch_norm", &[&[3, 40, 24, 25], &[40], &[40]], |x| batch_norm(x, None)),
    case("large_odd_batch_norm", &[&[2, 3, 37, 31], &[3], &[3]], |x| batch_norm(x, None)),
    case("larger_instance_norm", &[&[1, 4, 65, 64]], |x| (&x[0] + 3.0)?.instance_norm(1e-5)),
    case("larger_odd_batch_norm", &[&[2, 3, 57, 51], &[3], &[3]], |x| batch_norm(x, None)),
    case("large_attention", &[&[1, 2, 40, 16], &[1, 1, 40, 16], &[1, 1, 40, 16]], |x| Tensor::attention(&x[0], &x[1], &x[2], &AttentionOptions::new().causal())),
    case("large_matmul", &[&[70, 50], &[50, 130]], |x| x[0].matmul(&x[1])),
    case("matmul_of_vectors", &[&[1, 9], &[9, 1]], |x| x[0].matmul(&x[1])),
    case("matmul_of_a_broadcast", &[&[1, 9], &[9, 5]], |x| x[0].broadcast_to(&[3, 9])?.matmul(&x[1])),
    case("large_conv_reflect", &[&[2, 8, 20, 18], &[72, 8, 3, 3], &[72]], |x| conv(x, [1, 1], [1, 1], Reflect)),
    case("large_conv_stride_2", &[&[2, 8, 16, 16], &[16, 8, 4, 4]], |x| conv(x, [2, 2], [1, 1], Zeros)),
    case("large_conv_transpose", &[&[2, 16, 8, 8], &[16, 8, 3, 3], &[8]], |x| conv_transpose(x, [2, 2], [1, 1], [1, 1])),
];

pub fn within(tolerance: f64, error: f64) -> Finding {
    ensure(error <= tolerance, || {
        format!("relative error {error:.1e}, above {tolerance:.0e}")
    })?;
    Ok(format!("relative error at most {error:.1e}"))
}

pub fn table(device: &Device, reference: &Device, tolerance: f64) -> Finding {
    let (mut worst, mut failures) = (0.0_f64, Vec::new());
    for case in cases().chain(LARGE_CASES) {
        for arrangement in [Arrangement::Dense, Arrangement::Strided] {
            // So that a case's blocks lie at the ends of fresh memory, where a sanitizer sees overruns.
            device.allocator().release_cache();
            let checked = case
                .error(arrangement, device, reference)
                .and_then(|error| {
                    worst = worst.max(error);
                    within(tolerance, error)
                });
            let Err(error) = checked else { continue };
            let error = error.context(format_args!("{} ({arrangement:?})", case.name));
            if matches!(error.root(), Error::Fault(_)) {
                return Err(error);
            }
            failures.push(format!("\n            {error}"));
        }
    }
    ensure(failures.is_empty(), || failures.concat())?;
    let count = cases().count() + LARGE_CASES.len();
    Ok(format!("{count} cases, {}", within(tolerance, worst)?))
}

/// Which algorithms are deterministic is cuDNN's word, so it is checked.
pub fn repeat(device: &Device) -> Finding {
    for case in LARGE_CASES {
        let run = || case.run(&case.inputs(), Arrangement::Dense, device);
        let (first, second) = (run()?, run()?);
        let is_same = first.output == second.output && first.gradients == second.gradients;
        ensure(is_same, || format!("{} came out differently", case.name))?;
    }
    Ok("the same bits".into())
}

pub fn random(device: &Device, reference: &Device) -> Finding {
    const COUNT: usize = 10_007;
    let draw = |device| -> Result<[Vec<f32>; 3]> {
        manual_seed(1);
        Ok([
            Tensor::uniform(-1.0, 3.0, &[COUNT], device)?.to_vec()?,
            Tensor::normal(0.5, 2.0, &[COUNT], device)?.to_vec()?,
            Tensor::randint(-5..1000, &[COUNT], device)?.to_vec()?,
        ])
    };
    ensure(draw(device)? == draw(reference)?, || {
        "they differ from the CPU's".into()
    })?;
    Ok("the same as the CPU's".into())
}

/// More parameters than one launch takes, some of them longer than one block takes.
pub fn optimizers(device: &Device, reference: &Device, tolerance: f64) -> Finding {
    let moves = |device| -> Result<Vec<f32>> {
        let starts: Vec<_> = (1..=70)
            .map(|seed| numbers(seed, (seed * seed + seed / 2) as usize))
            .collect();
        let new = |values: &Vec<f32>| {
            Parameter::new(&Tensor::from_slice(values, &[values.len()], device)?)
        };
        let parameters = starts.iter().map(new).collect::<Result<Vec<_>>>()?;
        let all = || Tensor::concat(&Vec::from_iter(parameters.iter().map(Parameter::tensor)), 0);
        let mut optimizers = [
            Optimizer::new(Adam::new(0.02).weight_decay(0.1), &parameters)?,
            Optimizer::new(AdamW::new(0.02), &parameters)?,
            Optimizer::new(Sgd::new(0.01).momentum(0.9).nesterov(true), &parameters)?,
            Optimizer::new(Sgd::new(1.0).clip_norm(3.0), &parameters)?,
        ];
        for turn in 0..2 * optimizers.len() {
            let gradients = all()?.square()?.sum()?.backward()?;
            optimizers[turn / 2].step(&gradients)?;
        }
        let ends = all()?.to_vec::<f32>()?;
        Ok(ends
            .iter()
            .zip(starts.concat())
            .map(|(end, start)| end - start)
            .collect())
    };
    within(tolerance, error_of(&moves(device)?, &moves(reference)?))
}
