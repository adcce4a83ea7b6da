use std::collections::HashSet;

use super::*;
use crate::{Distribution, Draw};

const COUNT: usize = 100_003;
const NORMAL: Distribution = Distribution::Normal {
    mean: 1.0,
    std: 2.0,
};

/// What the documented recipe gives for each element's `u` and `v`.
fn by_recipe(key: u64, offset: u64, recipe: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    let unit = |bits: u64| (bits % (1 << 24)) as f64 / f64::from(1 << 24);
    let bits = (0..COUNT as u64).map(|i| random_bits(key, offset.wrapping_add(i)));
    bits.map(|bits| recipe(unit(bits >> 40), unit(bits)))
        .collect()
}

#[test]
fn values_follow_the_documented_recipes() {
    let (key, offset) = (5, u64::MAX - 9);
    let normal =
        |u: f64, v: f64| (-2.0 * (1.0 - u).ln()).sqrt() * (std::f64::consts::PI * (v - 0.5)).sin();
    for (distribution, expected) in [
        (
            Distribution::Uniform {
                low: -1.0,
                high: 3.0,
            },
            by_recipe(key, offset, |u, _| 4.0 * u - 1.0),
        ),
        (
            NORMAL,
            by_recipe(key, offset, |u, v| 1.0 + 2.0 * normal(u, v)),
        ),
    ] {
        verify(
            distribution,
            &expected,
            |_| 0,
            |cpu, out, _| cpu.random(distribution, Draw::starting_at(key, offset), out),
        );
    }
    for (probability, kept) in [(0.0, 3.0), (0.25, 4.0), (1.0, 0.0)] {
        let expected = by_recipe(key, offset, |u, _| if u < probability { 0.0 } else { kept });
        verify(
            probability,
            &expected,
            |_| 0,
            |cpu, out, _| {
                cpu.dropout(
                    probability as f32,
                    Draw::starting_at(key, offset),
                    crate::Floats::F32(&vec![3.0; COUNT]),
                    out.into(),
                );
            },
        );
    }
}

#[test]
fn a_stream_has_the_same_bits_from_any_offset_on_any_instruction_set() {
    let whole = with_garbage(COUNT, |out| {
        CPUS[0][0].random(NORMAL, Draw::starting_at(1, 0), out)
    });
    for [_, cpu, _] in CPUS.iter() {
        let tail = with_garbage(COUNT - 13, |out| {
            cpu.random(NORMAL, Draw::starting_at(1, 13), out)
        });
        assert!(bits(&tail) == bits(&whole[13..]), "{}", cpu.isa());
    }
}

#[test]
fn normal_values_have_normal_moments() {
    let values = with_garbage(1_000_000, |out| {
        CPUS[0][0].random(NORMAL, Draw::starting_at(2, 0), out)
    });
    for (power, expected, tolerance) in [
        (1, 0.0, 0.005),
        (2, 1.0, 0.007),
        (3, 0.0, 0.02),
        (4, 3.0, 0.05),
    ] {
        let moment = values
            .iter()
            .map(|&x| f64::from((x - 1.0) / 2.0).powi(power))
            .sum::<f64>()
            / 1e6;
        assert!(
            (moment - expected).abs() < tolerance,
            "moment {power} is {moment}"
        );
    }
}

#[test]
fn a_uniform_value_never_reaches_its_bound() {
    let narrow = Distribution::Uniform {
        low: 1.0,
        high: 1.0f32.next_up(),
    };
    assert_eq!(
        with_garbage(99, |out| CPUS[0][0].random(
            narrow,
            Draw::starting_at(3, 0),
            out
        )),
        [1.0; 99]
    );
}

#[test]
fn nearby_keys_and_counters_give_unrelated_bits() {
    let grid = || (0..200).flat_map(|key| (0..200).map(move |counter| (key, counter)));
    let distinct: HashSet<u64> = grid()
        .map(|(key, counter)| random_bits(key, counter))
        .collect();
    assert_eq!(distinct.len(), 40_000);
    for (next_key, next_counter) in [(1, 0), (0, 1), (1, 1)] {
        for bit in 0..64 {
            let change = |(key, counter)| {
                random_bits(key, counter) ^ random_bits(key + next_key, counter + next_counter)
            };
            let flips: u64 = grid().map(|at| change(at) >> bit & 1).sum();
            assert!(
                flips.abs_diff(20_000) < 500,
                "bit {bit} flips {flips} times"
            );
        }
    }
}
