//! Moments, and batch and instance norm. Each method computes what the CPU's of the same name does.

use plimsoll_cpu::{Matrices, MomentBlend, Norm, NormInputs};

use super::MAX_INDEX;
use super::reduce::Columns;
use crate::module::{launch, threads_for};
use crate::span::Floats;
use crate::{Gpu, Result, Span};

/// The kernels' `NormInputs`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Inputs {
    x: Floats,
    addend: Floats,
    moments: [u64; 2],
    affine: [u64; 2],
    epsilon: f32,
    slope: f32,
    ceiling: f32,
}

/// As many blends as fit in a launch's 4 KiB of arguments.
const BLENDS: usize = 60;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Blend {
    pairs: [[u64; 2]; 3],
    blend: MomentBlend,
    count: u32,
}

fn addresses(pair: Option<[Span; 2]>) -> [u64; 2] {
    pair.map_or([0; 2], |pair| pair.map(|span| span.address))
}

/// As [`Columns::over`], with a norm's own inputs too.
#[track_caller]
fn prepare(
    norm: &Norm,
    inputs: NormInputs<Span>,
    [images, tables, results]: [&[Span]; 3],
) -> (Columns, [usize; 2], Inputs) {
    let (images, tables) = (
        [&[inputs.x], inputs.addend.as_slice(), images].concat(),
        [&inputs.moments, tables].concat(),
    );
    let vectors = inputs.affine.as_slice().as_flattened();
    vectors
        .iter()
        .for_each(|vector| vector.expect(&[norm.shape.inner]));
    let (columns, grid) = match Columns::over(norm.shape, [&images, &tables, results]) {
        checked if vectors.iter().all(|vector| vector.is_aligned()) => checked,
        _ => Columns::new(norm.shape, 0),
    };
    let inputs = Inputs {
        x: inputs.x.floats(),
        addend: inputs.addend.map_or(Floats::default(), Span::floats),
        moments: addresses(Some(inputs.moments)),
        affine: addresses(inputs.affine),
        epsilon: norm.epsilon,
        slope: norm.slope.unwrap_or(1.0),
        ceiling: norm.ceiling,
    };
    (columns, grid, inputs)
}

impl Gpu {
    /// The means and the variances of each block.
    pub fn moments(&self, shape: Matrices, x: Span, moments: [Span; 2]) -> Result<()> {
        let (columns, grid) = Columns::over(shape, [&[x], &[], &moments]);
        let out = addresses(Some(moments));
        // SAFETY: the lengths were just checked.
        unsafe { launch!(self.module, grid, norm_moments(columns, x.floats(), out)) }
    }

    /// The moments of each matrix, from those of its blocks.
    pub fn pool_moments(
        &self,
        shape: Matrices,
        blocks: [Span; 2],
        moments: [Span; 2],
    ) -> Result<()> {
        let len = shape.blocks();
        let rows = Matrices {
            len,
            block: len,
            ..shape
        };
        Columns::over(rows, [&blocks, &[], &moments]);
        let (columns, grid) = Columns::new(rows, 0);
        let last = (shape.len - (len - 1) * shape.block) as f32 / shape.block as f32;
        let ([means, variances], out) = (blocks.map(Span::floats), addresses(Some(moments)));
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                pool_moments(columns, last, means, variances, out)
            )
        }
    }

    /// Normalises into `y`.
    pub fn norm(&self, norm: &Norm, inputs: NormInputs<Span>, y: Span) -> Result<()> {
        let (columns, grid, inputs) = prepare(norm, inputs, [&[y], &[], &[]]);
        // SAFETY: the lengths were just checked.
        unsafe { launch!(self.module, grid, norm_apply(columns, inputs, y.floats())) }
    }

    /// From `dy`, each block's terms of the gradients of the weight and of the bias.
    pub fn norm_sums(
        &self,
        norm: &Norm,
        inputs: NormInputs<Span>,
        dy: Span,
        sums: [Span; 2],
    ) -> Result<()> {
        let (columns, grid, inputs) = prepare(norm, inputs, [&[dy], &[], &sums]);
        let (dy, [by_weight, by_bias]) = (dy.floats(), addresses(Some(sums)));
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                norm_sums(columns, inputs, dy, by_weight, by_bias)
            )
        }
    }

    /// From `dy`, the gradient of `x`.
    pub fn norm_gradient(
        &self,
        norm: &Norm,
        inputs: NormInputs<Span>,
        dy: Span,
        through_moments: Option<[Span; 2]>,
        dx: Span,
    ) -> Result<()> {
        let tables = through_moments.as_slice().as_flattened();
        let (columns, grid, inputs) = prepare(norm, inputs, [&[dy, dx], tables, &[]]);
        let ([by_weight, by_bias], each) =
            (addresses(through_moments), (norm.population as f32).recip());
        let (dy, dx) = (dy.floats(), dx.floats());
        // SAFETY: the lengths were just checked, and the kernel reads nothing at a null address.
        unsafe {
            launch!(
                self.module,
                grid,
                norm_gradient(columns, inputs, dy, each, by_weight, by_bias, dx)
            )
        }
    }

    /// [`moments`](Self::moments) and then [`norm`](Self::norm), where a matrix is one block. It writes the inputs' moments.
    pub fn whole_norm(&self, norm: &Norm, inputs: NormInputs<Span>, y: Span) -> Result<()> {
        assert_eq!(norm.shape.blocks(), 1);
        let (columns, grid, inputs) = prepare(norm, inputs, [&[y], &[], &[]]);
        // SAFETY: the lengths were just checked.
        unsafe { launch!(self.module, grid, norm_whole(columns, inputs, y.floats())) }
    }

    /// The same for [`norm_sums`](Self::norm_sums) and then [`norm_gradient`](Self::norm_gradient).
    pub fn whole_norm_gradient(
        &self,
        norm: &Norm,
        inputs: NormInputs<Span>,
        dy: Span,
        sums: [Span; 2],
        dx: Span,
    ) -> Result<()> {
        assert_eq!(norm.shape.blocks(), 1);
        let (columns, grid, inputs) = prepare(norm, inputs, [&[dy, dx], &sums, &[]]);
        let ([by_weight, by_bias], each) =
            (addresses(Some(sums)), (norm.population as f32).recip());
        let (dy, dx) = (dy.floats(), dx.floats());
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                norm_whole_gradient(columns, inputs, dy, each, by_weight, by_bias, dx)
            )
        }
    }

    /// Each blend makes its third pair of a mean and a variance from the other two. They share their launches.
    pub fn blend_moments(&self, blends: &[(MomentBlend, [[Span; 2]; 3])]) -> Result<()> {
        blends.chunks(BLENDS).try_for_each(|some| {
            let (mut all, mut longest) = ([Blend::default(); BLENDS], 0);
            for (place, &(blend, pairs)) in all.iter_mut().zip(some) {
                let count = pairs[0][0].len();
                assert!(count <= MAX_INDEX);
                pairs
                    .as_flattened()
                    .iter()
                    .for_each(|span| span.expect(&[count]));
                *place = Blend {
                    pairs: pairs.map(|pair| addresses(Some(pair))),
                    blend,
                    count: count as u32,
                };
                longest = longest.max(count);
            }
            // SAFETY: the lengths were just checked.
            unsafe {
                launch!(
                    self.module,
                    [threads_for(longest)[0], some.len()],
                    blend_moments(all)
                )
            }
        })
    }
}
