//! Winograd's method where it may round.

use super::{
    conv::square,
    conv_case::{Case, Pixels, Type},
    *,
};
use crate::{
    Conv,
    ConvPass::{self, *},
    PaddingMode::*,
};

/// The relative error of rounding one factor to bf16, as the direct method does.
const ONE_BF16_FACTOR: f64 = 1.6e-3;

const PASSES: [ConvPass; 3] = [Forward, InputGradient, WeightGradient];

/// With weights that bf16 does not hold, and no epilogue to hide an error behind.
fn case(conv: Conv, dice: &mut Dice) -> Case {
    let mut case = Case::new(conv, &[Type::Bf16], dice);
    case.weight = dice.values(case.weight.len());
    for ending in &mut case.endings {
        (ending.bias, ending.addend, ending.slope) = (None, None, None);
    }
    Case {
        may_round: true,
        with_dbias: true,
        ..case
    }
}

fn with_pairs() -> impl Iterator<Item = &'static [Cpu; 3]> {
    CPUS.iter()
        .filter(|cpus| matches!(cpus[0].isa(), Isa::Wide | Isa::Avx512Bf16))
}

fn run(case: &Case, cpu: &Cpu, pass: ConvPass, len: usize) -> Vec<f32> {
    let scratch = |cpu: &Cpu| cpu.conv_scratch(&case.tile(), pass);
    output(cpu, len, scratch, |cpu, out, scratch| {
        case.run(cpu, pass, out.into(), scratch)
    })
}

fn check(case: &Case, errors: std::ops::Range<f64>) {
    for (pass, expected) in PASSES.into_iter().zip(case.reference()) {
        for cpus in with_pairs() {
            let [alone, shared @ ..] = cpus
                .each_ref()
                .map(|cpu| run(case, cpu, pass, expected.len()));
            // Scaled, since the measure takes a tiny norm for zero.
            let size = expected
                .iter()
                .fold(0.0, |most: f64, value| most.max(value.abs()));
            let error = relative_error(
                &Vec::from_iter(alone.iter().map(|&value| (f64::from(value) / size) as f32)),
                &Vec::from_iter(expected.iter().map(|value| value / size)),
            );
            let name = format!("{pass:?} of {:?} on {}", case.conv, cpus[0].isa());
            assert!(errors.contains(&error), "{name} is off by {error:e}");
            assert!(
                shared.iter().all(|other| bits(other) == bits(&alone)),
                "{name} depends on the threads"
            );
        }
    }
}

fn each_pixel(image: &Pixels, change: impl Fn(f32) -> f32) -> Pixels {
    Pixels::new(
        Type::Bf16,
        &Vec::from_iter(image.values().into_iter().map(change)),
    )
}

#[test]
fn it_rounds_but_by_less_than_bf16_does() {
    let mut dice = Dice(1);
    for conv in [
        square(12, [256, 48], [3, 1, 1], Reflect),
        square(12, [32, 272], [3, 1, 1], Zeros),
        square(16, [80, 32], [4, 1, 1], Zeros),
        // The weight gradient's last round has an odd number of tiles.
        square(35, [32, 32], [3, 1, 1], Zeros),
        Conv {
            batch: 3,
            groups: 2,
            dilation: [2; 2],
            ..square(16, [64, 96], [3, 1, 2], Zeros)
        },
    ] {
        check(&case(conv, &mut dice), 2e-5..ONE_BF16_FACTOR);
    }
}

#[test]
fn it_has_a_wide_range_and_no_sum_overflows() {
    let mut dice = Dice(2);
    let mut plain = case(square(12, [64, 32], [3, 1, 1], Reflect), &mut dice);
    plain.with_dbias = false;
    for scale in [1e-28, 1e28] {
        let (x, dy) = (
            each_pixel(&plain.x, |x| x * scale),
            each_pixel(&plain.dy, |dy| dy / scale),
        );
        check(
            &Case {
                x,
                dy,
                ..plain.clone()
            },
            2e-5..ONE_BF16_FACTOR,
        );
    }
    // Parallel factors reach the bound on their sum.
    let (x, dy) = (
        each_pixel(&plain.x, |_| 3.0),
        each_pixel(&plain.dy, |_| -5.0),
    );
    let weight = vec![0.7; plain.weight.len()];
    check(
        &Case {
            x,
            dy,
            weight,
            ..plain
        },
        0.0..ONE_BF16_FACTOR,
    );
}

#[test]
fn what_is_not_finite_shows_in_the_result_and_zero_stays_zero() {
    let plain = case(square(12, [32, 32], [3, 1, 1], Zeros), &mut Dice(3));
    let lens = plain.reference().map(|values| values.len());
    for value in [f32::NAN, f32::INFINITY, 0.0] {
        let mut pixels = vec![0.0; lens[0]];
        pixels[1000] = value;
        let image = Pixels::new(Type::Bf16, &pixels);
        let case = Case {
            x: image.clone(),
            dy: image,
            with_dbias: false,
            ..plain.clone()
        };
        for (pass, len) in PASSES
            .into_iter()
            .zip([lens[0], lens[1], case.weight.len()])
        {
            for [cpu, ..] in with_pairs() {
                let found = run(&case, cpu, pass, len);
                match value == 0.0 {
                    true => assert!(found.iter().all(|&found| found == 0.0)),
                    false => assert!(found.iter().any(|found| !found.is_finite())),
                }
            }
        }
    }
}

#[test]
fn a_small_sample_or_output_channel_keeps_its_own_precision() {
    let conv = square(12, [32, 32], [3, 1, 1], Zeros);
    let mut uneven = case(Conv { batch: 2, ..conv }, &mut Dice(4));
    let mut x = uneven.x.values();
    let (sample, filter) = (x.len() / 2, uneven.weight.len() / 32);
    x[..sample].iter_mut().for_each(|x| *x *= 1e6);
    uneven.weight[filter..]
        .iter_mut()
        .for_each(|weight| *weight *= 1e6);
    uneven.x = Pixels::new(Type::Bf16, &x);
    let [expected, ..] = uneven.reference();
    let smallest = (sample..2 * sample).step_by(32);
    for [cpu, ..] in with_pairs() {
        let found = run(&uneven, cpu, Forward, 2 * sample);
        let error = relative_error(
            &Vec::from_iter(smallest.clone().map(|at| found[at])),
            &Vec::from_iter(smallest.clone().map(|at| expected[at])),
        );
        assert!(error < ONE_BF16_FACTOR, "{error:e}");
    }
}
