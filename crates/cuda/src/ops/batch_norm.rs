//! Batch norm. Each method computes what the CPU's of the same name does.

use plimsoll_cpu::{BatchNorm, BatchNormInputs, MomentBlend};

use super::reduce::Columns;
use crate::module::{launch, threads_for};
use crate::span::Floats;
use crate::{Gpu, Result, Span};

const PARTS: usize = 256;

/// The kernels' `BatchNormInputs`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Inputs {
    x: Floats,
    vectors: [u64; 4],
    epsilon: f32,
    slope: f32,
}

/// Checks the lengths, and shares the columns among blocks.
#[track_caller]
fn columns(norm: &BatchNorm, images: &[Span], vectors: &[Span], partials: Option<Span>) -> Columns {
    for image in images {
        image.expect_floats(&[norm.rows, norm.channels]);
    }
    for vector in vectors {
        vector.expect(&[norm.channels]);
    }
    let spans = [images, vectors, partials.as_slice()].concat();
    let columns = Columns::new(norm.rows, norm.channels, PARTS, &spans);
    let has_room = |partials: Span| partials.len() >= 2 * columns.partials();
    assert!(partials.is_none_or(has_room), "the scratch is too small");
    columns
}

/// As [`columns`], for the kernels that read all of a norm's inputs.
#[track_caller]
fn prepare(
    norm: &BatchNorm,
    inputs: BatchNormInputs<Span>,
    [images, vectors]: [&[Span]; 2],
    partials: Option<Span>,
) -> (Columns, Inputs) {
    let own = [inputs.mean, inputs.variance, inputs.weight, inputs.bias];
    let (images, vectors) = ([&[inputs.x], images].concat(), [&own, vectors].concat());
    let inputs = Inputs {
        x: inputs.x.floats(),
        vectors: own.map(|span| span.address),
        epsilon: norm.epsilon,
        slope: norm.slope.unwrap_or(1.0),
    };
    (columns(norm, &images, &vectors, partials), inputs)
}

impl Gpu {
    /// The scratch that the moments and the parameters' gradients need.
    pub fn batch_norm_scratch(&self, norm: &BatchNorm) -> usize {
        2 * columns(norm, &[], &[], None).partials()
    }

    /// The mean and the biased variance of each channel.
    pub fn batch_moments(
        &self,
        norm: &BatchNorm,
        x: Span,
        moments: [Span; 2],
        scratch: Span,
    ) -> Result<()> {
        let columns = columns(norm, &[x], &moments, Some(scratch));
        let (grid, x, partials) = (columns.grid(1), x.floats(), scratch.address);
        let [mean, variance] = moments.map(|span| span.address);
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(self.module, grid, norm_moments(columns, x, partials))?;
            launch!(
                self.module,
                [grid[0], 1],
                batch_moments(columns, x, partials, mean, variance)
            )
        }
    }

    /// Normalises by the given moments.
    pub fn batch_norm(
        &self,
        norm: &BatchNorm,
        inputs: BatchNormInputs<Span>,
        y: Span,
    ) -> Result<()> {
        let (columns, inputs) = prepare(norm, inputs, [&[y], &[]], None);
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                columns.grid(1),
                batch_norm(columns, inputs, y.floats())
            )
        }
    }

    /// From `dy`, the gradients of the weight and of the bias.
    pub fn batch_norm_parameter_gradients(
        &self,
        norm: &BatchNorm,
        inputs: BatchNormInputs<Span>,
        dy: Span,
        gradients: [Span; 2],
        scratch: Span,
    ) -> Result<()> {
        let (columns, inputs) = prepare(norm, inputs, [&[dy], &gradients], Some(scratch));
        let (grid, dy, partials) = (columns.grid(1), dy.floats(), scratch.address);
        let [by_weight, by_bias] = gradients.map(|span| span.address);
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                batch_norm_terms(columns, inputs, dy, partials)
            )?;
            launch!(
                self.module,
                [grid[0], 1],
                batch_norm_totals(columns, partials, by_weight, by_bias)
            )
        }
    }

    /// From `dy`, the gradient of `x`.
    pub fn batch_norm_input_gradient(
        &self,
        norm: &BatchNorm,
        inputs: BatchNormInputs<Span>,
        dy: Span,
        through_moments: Option<[Span; 2]>,
        dx: Span,
    ) -> Result<()> {
        let vectors = through_moments.as_slice().as_flattened();
        let (columns, inputs) = prepare(norm, inputs, [&[dy, dx], vectors], None);
        let [by_weight, by_bias] =
            through_moments.map_or([0; 2], |both| both.map(|span| span.address));
        let (grid, dy, dx) = (columns.grid(1), dy.floats(), dx.floats());
        // SAFETY: the lengths were just checked, and the kernel reads nothing at a null address.
        unsafe {
            launch!(
                self.module,
                grid,
                batch_norm_gradient(columns, inputs, dy, by_weight, by_bias, dx)
            )
        }
    }

    /// Blends two pairs of a mean and a variance.
    pub fn blend_moments(
        &self,
        blend: MomentBlend,
        [first, second]: [[Span; 2]; 2],
        out: [Span; 2],
    ) -> Result<()> {
        let (count, pairs) = (out[0].len(), [first, second, out]);
        pairs
            .as_flattened()
            .iter()
            .for_each(|span| span.expect(&[count]));
        let [first, second, out] = pairs.map(|pair| pair.map(|span| span.address));
        let (grid, count) = (threads_for(count), count as u64);
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                blend_moments(blend, count, first, second, out)
            )
        }
    }
}
