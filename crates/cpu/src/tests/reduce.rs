use super::*;
use crate::{Floats, InstanceNorm};

#[test]
fn sums_match_the_reference() {
    let mut dice = Dice(9);
    for [outer, len, inner] in [
        [0, 5, 3],
        [2, 0, 3],
        [2, 5, 0],
        [1, 1, 1],
        [1000, 3, 1],
        [3, 100_003, 1],
        [1, 65_536, 3],
        [2, 777, 100],
        [1, 1500, 512],
        [2, 130, 1100],
        [3, 2, 5000],
        [3, 64, 30_000],
    ] {
        let x = dice.values(outer * len * inner);
        let mut expected = vec![0.0; outer * inner];
        for (at, &x) in x.iter().enumerate() {
            expected[at / inner / len * inner + at % inner] += 0.5 * f64::from(x);
        }
        verify(
            (outer, len, inner),
            &expected,
            |cpu| cpu.sum_scratch(outer, len, inner),
            |cpu, out, scratch| cpu.sum(outer, len, inner, 0.5, Floats::F32(&x), out, scratch),
        );
    }
}

#[test]
fn millions_of_equal_terms_do_not_drift() {
    let x = vec![0.1; 20_000_001];
    let sum = output(
        &CPUS[0][1],
        1,
        |cpu| cpu.sum_scratch(1, x.len(), 1),
        |cpu, out, scratch| cpu.sum(1, x.len(), 1, 1.0, Floats::F32(&x), out, scratch),
    );
    assert!(relative_error(&sum, &[2_000_000.1]) < 1e-6);
}

/// The output, the statistics and the gradient.
fn norm_reference(norm: &InstanceNorm, x: &[f32], dy: &[f32]) -> [Vec<f64>; 3] {
    let InstanceNorm {
        batch,
        pixels,
        channels,
        ..
    } = *norm;
    let [mut y, mut stats, mut dx] =
        [x.len(), 2 * batch * channels, x.len()].map(|len| vec![0.0; len]);
    for (sample, channel) in (0..batch * channels).map(|at| (at / channels, at % channels)) {
        let indices = (0..pixels).map(|pixel| (sample * pixels + pixel) * channels + channel);
        let average =
            |f: &dyn Fn(usize) -> f64| indices.clone().map(f).sum::<f64>() / pixels as f64;
        let mean = average(&|i| x[i].into());
        let scale =
            (average(&|i| (f64::from(x[i]) - mean).powi(2)) + f64::from(norm.epsilon)).powf(-0.5);
        let normal = |i: usize| (f64::from(x[i]) - mean) * scale;
        let slope = |i: usize| {
            if normal(i) > 0.0 {
                1.0
            } else {
                f64::from(norm.slope.unwrap_or(1.0))
            }
        };
        let gradient = |i: usize| f64::from(dy[i]) * slope(i);
        let (shift, along) = (average(&gradient), average(&|i| gradient(i) * normal(i)));
        for i in indices {
            y[i] = normal(i) * slope(i);
            dx[i] = (gradient(i) - shift - normal(i) * along) * scale;
        }
        stats[2 * sample * channels + channel] = mean;
        stats[(2 * sample + 1) * channels + channel] = scale;
    }
    [y, stats, dx]
}

/// What the kernels make of the same three.
fn norm_results(cpu: &Cpu, norm: &InstanceNorm, x: &[f32], dy: &[f32]) -> [Vec<f32>; 3] {
    let (mut y, scratch) = (Vec::new(), cpu.norm_scratch(norm));
    let stats = output(
        cpu,
        2 * norm.batch * norm.channels,
        |_| scratch,
        |cpu, stats, scratch| {
            y = with_garbage(x.len(), |y| {
                cpu.norm_forward(norm, x.into(), y.into(), stats, scratch)
            });
        },
    );
    let dx = output(
        cpu,
        x.len(),
        |_| scratch,
        |cpu, dx, scratch| cpu.norm_gradient(norm, x.into(), &stats, dy.into(), dx.into(), scratch),
    );
    [y, stats, dx]
}

#[test]
fn instance_norm_matches_the_reference() {
    let mut dice = Dice(10);
    let shapes = [
        [0, 4, 3],
        [2, 1, 5],
        [3, 35, 1],
        [2, 961, 20],
        [1, 30_011, 3],
        [5, 2100, 64],
        [2, 131, 600],
    ];
    for ([batch, pixels, channels], slope) in shapes
        .into_iter()
        .zip([None, Some(0.0), Some(0.2)].into_iter().cycle())
    {
        let norm = InstanceNorm {
            batch,
            pixels,
            channels,
            epsilon: 1e-5,
            slope,
        };
        let [x, dy] = [(); 2].map(|()| dice.values(batch * pixels * channels));
        for (which, expected) in norm_reference(&norm, &x, &dy).iter().enumerate() {
            verify(
                (norm, which),
                expected,
                |_| 0,
                |cpu, out, _| {
                    out.copy_from_slice(&norm_results(cpu, &norm, &x, &dy)[which]);
                },
            );
        }
    }
}

#[test]
fn instance_norm_survives_a_mean_far_larger_than_the_spread() {
    let norm = InstanceNorm {
        batch: 1,
        pixels: 65_536,
        channels: 2,
        epsilon: 1e-5,
        slope: None,
    };
    let x: Vec<f32> = Dice(11)
        .values(2 * norm.pixels)
        .iter()
        .map(|x| x + 1e5)
        .collect();
    let [_, expected, _] = norm_reference(&norm, &x, &x);
    let [_, stats, _] = norm_results(&CPUS[0][0], &norm, &x, &x);
    assert!(relative_error(&stats[..2], &expected[..2]) < 1e-7);
    assert!(relative_error(&stats[2..], &expected[2..]) < 1e-6);
}

#[test]
fn a_normalised_sample_does_not_depend_on_its_batch() {
    let whole = InstanceNorm {
        batch: 7,
        pixels: 4099,
        channels: 24,
        epsilon: 1e-5,
        slope: Some(0.0),
    };
    let [x, dy] = [12, 13].map(|seed| Dice(seed).values(7 * 4099 * 24));
    let last = |data: &[f32]| data[data.len() / 7 * 6..].to_vec();
    let alone = norm_results(
        &CPUS[0][1],
        &InstanceNorm { batch: 1, ..whole },
        &last(&x),
        &last(&dy),
    );
    for (whole, alone) in norm_results(&CPUS[0][1], &whole, &x, &dy).iter().zip(alone) {
        assert!(bits(&last(whole)) == bits(&alone));
    }
}
