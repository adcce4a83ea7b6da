//! Orthogonal weights, made on the host.

use plimsoll_tensor::{Parameter, Result, Tensor, locate_errors};

use super::{device_of, fans};

/// Takes the weight as a matrix with a row for each index of its first axis, and makes the rows
/// orthogonal and of length `gain`, or the columns if they are fewer (Saxe and others, 2013).
#[locate_errors]
pub fn orthogonal(parameter: &Parameter, gain: f64) -> Result<()> {
    fans(parameter)?;
    let noise = Tensor::normal(0.0, 1.0, &parameter.shape(), &device_of(parameter))?;
    if noise.numel() == 0 || !noise.device().computes() {
        return parameter.set(&noise);
    }
    let mut vectors = noise.to_vec::<f32>()?;
    let (rows, columns) = (noise.shape()[0], vectors.len() / noise.shape()[0]);
    orthonormalise(&mut vectors, rows.max(columns));
    let place = |index: usize| match rows <= columns {
        true => index,
        false => index % columns * rows + index / columns,
    };
    let values =
        Vec::from_iter((0..vectors.len()).map(|index| vectors[place(index)] * gain as f32));
    parameter.set(&Tensor::from_slice(&values, noise.shape(), noise.device())?)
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
