use super::*;
use crate::{Floats, Matrices, Norm, NormInputs};

/// The moments, the output, each block's sums and the input's gradient.
fn reference(norm: &Norm, [x, dy, weight, bias]: &[Vec<f32>; 4]) -> [Vec<f64>; 4] {
    let (
        Matrices {
            outer,
            len,
            inner,
            block,
            ..
        },
        blocks,
    ) = (norm.shape, norm.shape.blocks());
    let [mut moments, mut y, mut sums, mut dx] = [
        2 * outer * inner,
        x.len(),
        2 * outer * blocks * inner,
        x.len(),
    ]
    .map(|len| vec![0.0; len]);
    for (matrix, channel) in (0..outer * inner).map(|at| (at / inner, at % inner)) {
        let indices = (0..len).map(|row| (matrix * len + row) * inner + channel);
        let total = |term: &dyn Fn(usize) -> f64| indices.clone().map(term).sum::<f64>();
        let [weight, bias, count] = [weight[channel], bias[channel], len as f32].map(f64::from);
        let mean = total(&|i| x[i].into()) / count;
        let variance = total(&|i| (f64::from(x[i]) - mean).powi(2)) / count;
        let scale = (variance + f64::from(norm.epsilon)).powf(-0.5);
        let normal = |i: usize| (f64::from(x[i]) - mean) * scale;
        let result = |i: usize| normal(i) * weight + bias;
        let slope = |i: usize| {
            norm.slope
                .filter(|_| result(i) <= 0.0)
                .map_or(1.0, f64::from)
        };
        let ceiling = f64::from(norm.ceiling);
        let gradient = |i: usize| f64::from(dy[i]) * slope(i) * f64::from(result(i) < ceiling);
        let (along, shift) = (total(&|i| gradient(i) * normal(i)), total(&gradient));
        for (row, i) in indices.enumerate() {
            y[i] = (result(i) * slope(i)).min(ceiling);
            dx[i] = (gradient(i) - (shift + normal(i) * along) / count) * scale * weight;
            let at = (matrix * blocks + row / block) * inner + channel;
            sums[at] += gradient(i) * normal(i);
            sums[outer * blocks * inner + at] += gradient(i);
        }
        moments[matrix * inner + channel] = mean;
        moments[(outer + matrix) * inner + channel] = variance;
    }
    [moments, y, sums, dx]
}

fn halves(both: &mut [f32]) -> [&mut [f32]; 2] {
    both.split_at_mut(both.len() / 2).into()
}

fn pooled_moments(cpu: &Cpu, shape: Matrices, x: &[f32], out: &mut [f32]) {
    let mut blocks = vec![f32::NAN; 2 * shape.results().iter().product::<usize>()];
    cpu.moments(shape, x.into(), halves(&mut blocks));
    cpu.pool_moments(shape, halves(&mut blocks).map(|half| &*half), halves(out));
}

#[test]
fn norms_match_the_reference() {
    let mut dice = Dice(22);
    for (outer, inner) in [
        (1, 1),
        (2, 3),
        (0, 8),
        (3, 20),
        (1, 64),
        (2, 129),
        (1, 513),
        (1, 1100),
    ] {
        let len = dice.roll(3..=200_000 / inner);
        let (shape, slope) = (
            Matrices::new([outer, len, inner]),
            dice.pick(&[None, Some(0.0), Some(0.2)]),
        );
        let norm = Norm {
            shape,
            population: len,
            epsilon: 1e-5,
            slope,
            ceiling: dice.pick(&[f32::INFINITY, 0.75]),
        };
        let mut arrays = [outer * len, outer * len, 1, 1].map(|rows| dice.values(rows * inner));
        let is_affine = outer == 1;
        if !is_affine {
            [arrays[2], arrays[3]] = [1.0, 0.0].map(|value| vec![value; inner]);
        }
        let mut expected = reference(&norm, &arrays);
        let addend = (inner % 2 == 1).then(|| dice.values(arrays[0].len()));
        for stage in [1, 3] {
            (expected[stage].iter_mut().zip(addend.iter().flatten()))
                .for_each(|(sum, &term)| *sum += f64::from(term));
        }
        let mut moments = Vec::from_iter(expected[0].iter().map(|&x| x as f32));
        let total = |at: usize| {
            (0..shape.blocks())
                .map(|block| {
                    expected[2][(at / inner * shape.blocks() + block) * inner + at % inner]
                })
                .sum::<f64>()
        };
        let mut totals = Vec::from_iter((0..moments.len()).map(|at| total(at) as f32));
        let [moments, totals] =
            [&mut moments, &mut totals].map(|both| halves(both).map(|half| &*half));
        let [x, dy, weight, bias] = arrays.each_ref().map(Vec::as_slice);
        let inputs = NormInputs {
            x: Floats::F32(x),
            moments,
            affine: is_affine.then_some([weight, bias]),
            addend: addend.as_deref().map(Floats::F32),
        };
        for (stage, expected) in expected.iter().enumerate() {
            verify(
                (norm, stage),
                expected,
                |_| 0,
                |cpu, out, _| match stage {
                    0 => pooled_moments(cpu, shape, x, out),
                    1 => cpu.norm(&norm, inputs, out.into()),
                    2 => cpu.norm_sums(&norm, inputs, dy.into(), halves(out)),
                    _ => cpu.norm_gradient(&norm, inputs, dy.into(), Some(totals), out.into()),
                },
            );
        }
    }
}

#[test]
fn moments_survive_a_mean_far_larger_than_the_spread() {
    let shape = Matrices::new([1, 200_000, 2]);
    let x = Vec::from_iter(Dice(11).values(2 * shape.len).iter().map(|x| x + 1e5));
    let norm = Norm {
        shape,
        population: shape.len,
        epsilon: 0.0,
        slope: None,
        ceiling: f32::INFINITY,
    };
    let [expected, ..] = reference(&norm, &[x.clone(), x.clone(), vec![1.0; 2], vec![0.0; 2]]);
    let mut found = [0.0; 4];
    pooled_moments(&CPUS[0][0], shape, &x, &mut found);
    assert!(relative_error(&found[..2], &expected[..2]) < 1e-7);
    // The blocks' means are rounded as the values are, to a 75th of their spread.
    assert!(
        relative_error(&found[2..], &expected[2..]) < 5e-5,
        "{found:?} {expected:?}"
    );
}
