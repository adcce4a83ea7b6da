//! The first weights.

use plimsoll::{Device, Module, Result, Tensor};

use crate::args::{Init, NetworkArgs};

/// Draws the weights afresh as `--init-type` says, and batch norm's scales near 1. Biases are zero.
pub fn initialise(model: &impl Module, args: &NetworkArgs, device: &Device) -> Result<()> {
    let gain = args.init_gain;
    for (name, parameter) in model.parameters() {
        let shape = parameter.shape();
        let normal = |mean, std| Tensor::normal(mean, std, &shape, device);
        let value = match shape[..] {
            [outputs, inputs, height, width] => {
                let [fan_in, fan_out] =
                    [inputs, outputs].map(|channels| (channels * height * width) as f64);
                match args.init_type {
                    Init::Orthogonal if !device.is_dry_run() => {
                        orthogonal(&normal(0.0, 1.0)?, gain)
                    }
                    Init::Normal | Init::Orthogonal => normal(0.0, gain),
                    Init::Xavier => normal(0.0, gain * (2.0 / (fan_in + fan_out)).sqrt()),
                    Init::Kaiming => normal(0.0, (2.0 / fan_in).sqrt()),
                }
            }
            _ if name.ends_with(".weight") => normal(1.0, gain),
            _ => Tensor::zeros(&shape, device),
        };
        parameter.set(&value?)?;
    }
    Ok(())
}

/// Takes `noise` as a matrix with a row for each index of its first axis, and makes the rows
/// orthogonal and of length `gain`, or the columns if they are fewer.
fn orthogonal(noise: &Tensor, gain: f64) -> Result<Tensor> {
    let mut vectors = noise.to_vec::<f32>()?;
    let (rows, columns) = (noise.shape()[0], vectors.len() / noise.shape()[0]);
    orthonormalise(&mut vectors, rows.max(columns));
    let place = |index: usize| match rows <= columns {
        true => index,
        false => index % columns * rows + index / columns,
    };
    let values =
        Vec::from_iter((0..vectors.len()).map(|index| vectors[place(index)] * gain as f32));
    Tensor::from_slice(&values, noise.shape(), noise.device())
}

/// Modified Gram-Schmidt, on vectors of `len` values that lie one after another.
fn orthonormalise(vectors: &mut [f32], len: usize) {
    for start in (0..vectors.len()).step_by(len) {
        let (finished, rest) = vectors.split_at_mut(start);
        let vector = &mut rest[..len];
        for earlier in finished.chunks_exact(len) {
            let overlap = dot(vector, earlier);
            for (value, other) in vector.iter_mut().zip(earlier) {
                *value -= overlap * other;
            }
        }
        let length = dot(vector, vector).sqrt();
        vector.iter_mut().for_each(|value| *value /= length);
    }
}

/// Keeps several sums, so that the compiler may use SIMD.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    const LANES: usize = 16;
    let mut sums = [0.0; LANES];
    let ((left, left_rest), (right, right_rest)) =
        (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    for (left, right) in left.iter().zip(right) {
        sums = std::array::from_fn(|lane| sums[lane] + left[lane] * right[lane]);
    }
    let rest = left_rest
        .iter()
        .zip(right_rest)
        .map(|(left, right)| left * right);
    rest.chain(sums).sum()
}
