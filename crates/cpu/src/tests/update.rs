use super::*;
use crate::{AdamStep, Descent, Direction};

fn step(t: i32, weight_decay: f32) -> Descent {
    let adam = AdamStep {
        one_minus_beta1: 0.1,
        one_minus_beta2: 0.01,
        beta2: 0.99,
        correction2_sqrt: (1.0 - 0.99f64.powi(t)).sqrt() as f32,
        epsilon: 1e-8,
    };
    let step_size = (0.1 / (1.0 - 0.9f64.powi(t))) as f32;
    Descent {
        weight_decay,
        ..Descent::new(Direction::Adam(adam), step_size)
    }
}

#[test]
fn three_steps_match_the_reference() {
    let len = 20_011;
    let [start, gradients @ ..] = [1, 2, 3, 4].map(|seed| Dice(seed).values(len));
    let reference = |i: usize| {
        let (mut weight, mut mean, mut square) = (f64::from(start[i]), 0.0, 0.0);
        for (gradient, t) in gradients.iter().zip(1..) {
            let g = f64::from(gradient[i]) + 0.25 * weight;
            (mean, square) = (0.9 * mean + 0.1 * g, 0.99 * square + 0.01 * g * g);
            let spread = f64::sqrt(square / (1.0 - 0.99f64.powi(t)));
            weight -= 0.1 * mean / (1.0 - 0.9f64.powi(t)) / (spread + 1e-8);
        }
        weight
    };
    let expected: Vec<f64> = (0..len).map(reference).collect();
    verify(
        "Adam",
        &expected,
        |_| 0,
        |cpu, weight, _| {
            weight.copy_from_slice(&start);
            let (mut mean, mut square) = (vec![0.0; len], vec![0.0; len]);
            for (gradient, t) in gradients.iter().zip(1..) {
                cpu.descend(
                    &step(t, 0.25),
                    gradient,
                    &mut [weight, &mut mean, &mut square],
                );
            }
        },
    );
}

#[test]
fn moments_decay_to_zero_without_becoming_subnormal() {
    let (mut weight, mut mean, mut square) = ([1.0; 2], [1.0, 0.0], [1.0, 0.0]);
    for t in 1..10_000 {
        CPUS[0][0].descend(
            &step(t, 0.0),
            &[0.0, 1e-20],
            &mut [&mut weight, &mut mean, &mut square],
        );
        assert!(
            !mean
                .iter()
                .chain(&square)
                .any(|moment| moment.is_subnormal())
        );
    }
    assert_eq!((mean, square), ([0.0; 2], [0.0; 2]));
}

#[test]
fn a_nan_gradient_is_not_hidden() {
    let mut weight = [1.0];
    CPUS[0][0].descend(
        &step(1, 0.0),
        &[f32::NAN],
        &mut [&mut weight, &mut [0.0], &mut [0.0]],
    );
    assert!(weight[0].is_nan());
}
