use super::*;
use crate::{BatchNorm, BatchNormInputs, Floats};

/// The moments, the output, the parameters' gradients and the input's gradient.
fn reference(norm: &BatchNorm, [x, dy, weight, bias]: &[Vec<f32>; 4]) -> [Vec<f64>; 4] {
    let BatchNorm { rows, channels, .. } = *norm;
    let [mut moments, mut y, mut sums, mut dx] =
        [2 * channels, x.len(), 2 * channels, x.len()].map(|len| vec![0.0; len]);
    for channel in 0..channels {
        let indices = (0..rows).map(|row| row * channels + channel);
        let total = |term: &dyn Fn(usize) -> f64| indices.clone().map(term).sum::<f64>();
        let [weight, bias, count] = [weight[channel], bias[channel], rows as f32].map(f64::from);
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
        let gradient = |i: usize| f64::from(dy[i]) * slope(i);
        let (along, shift) = (total(&|i| gradient(i) * normal(i)), total(&gradient));
        for i in indices {
            y[i] = result(i) * slope(i);
            dx[i] = (gradient(i) - (shift + normal(i) * along) / count) * scale * weight;
        }
        (moments[channel], moments[channels + channel]) = (mean, variance);
        (sums[channel], sums[channels + channel]) = (along, shift);
    }
    [moments, y, sums, dx]
}

#[test]
fn batch_norm_matches_the_reference() {
    let mut dice = Dice(22);
    for channels in [1, 3, 8, 20, 64, 129, 513, 1100] {
        let norm = BatchNorm {
            rows: dice.roll(3..=100_000 / channels),
            channels,
            epsilon: 1e-5,
            slope: dice.pick(&[None, Some(0.0), Some(0.2)]),
        };
        let arrays = [norm.rows, norm.rows, 1, 1].map(|rows| dice.values(rows * channels));
        let expected = reference(&norm, &arrays);
        let [moments, _, sums, _] =
            (expected.each_ref()).map(|all| Vec::from_iter(all.iter().map(|&x| x as f32)));
        let ((mean, variance), sums) = (moments.split_at(channels), sums.split_at(channels).into());
        let [x, dy, weight, bias] = arrays.each_ref().map(Vec::as_slice);
        let (x, dy) = (Floats::F32(x), Floats::F32(dy));
        let inputs = BatchNormInputs {
            x,
            mean,
            variance,
            weight,
            bias,
        };
        for (stage, expected) in expected.iter().enumerate() {
            let scratch = |cpu: &Cpu| cpu.batch_norm_scratch(&norm);
            verify(
                (norm, stage),
                expected,
                scratch,
                |cpu, out, scratch| match stage {
                    0 => cpu.batch_moments(&norm, x, out.split_at_mut(channels).into(), scratch),
                    1 => cpu.batch_norm(&norm, inputs, out.into(), scratch),
                    2 => {
                        let both = out.split_at_mut(channels).into();
                        cpu.batch_norm_parameter_gradients(&norm, inputs, dy, both, scratch);
                    }
                    _ => cpu.batch_norm_input_gradient(
                        &norm,
                        inputs,
                        dy,
                        Some(sums),
                        out.into(),
                        scratch,
                    ),
                },
            );
        }
    }
}
