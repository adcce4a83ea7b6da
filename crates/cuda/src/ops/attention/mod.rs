//! Attention that holds one tile of scores at a time: by cuDNN where it can, and otherwise by our own kernel.

mod fused;

use plimsoll_cpu::Attention as Geometry;

use super::matmul::TILE;
use super::{MAX_INDEX, pieces};
use crate::module::launch;
use crate::span::Floats;
use crate::{Error, Gpu, Result, Span, Strided};
use fused::Arrays;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Heads {
    data: Floats,
    strides: [u64; 4],
}

impl Heads {
    fn new(array: Strided, shape: [usize; 4]) -> Self {
        array.expect(&shape);
        Self {
            data: array.data.floats(),
            strides: std::array::from_fn(|axis| array.strides[axis] as u64),
        }
    }

    /// A result, which lies as `[batch, length, heads, width]`.
    fn joined(data: Span, shape @ [_, heads, len, width]: [usize; 4]) -> Self {
        let strides = &[len * heads * width, width, heads * width, 1];
        Self::new(Strided { data, strides }, shape)
    }
}

/// The scratch of our own kernel's gradients.
fn alongs(of: &Geometry) -> usize {
    of.batch * of.heads * of.queries
}

#[repr(C)]
struct Attention {
    sequences: [Heads; 3],
    mask: Heads,
    results: [Heads; 2],
    statistics: u64,
    alongs: u64,
    draw: [u64; 2],
    /// The heads, queries, keys, width and value width.
    extents: [u32; 5],
    /// The heads in a group, and the first one's place in its own.
    group: [u32; 2],
    /// The shift, and a window that is 0 unless it is causal.
    causal: [u32; 2],
    scale: f32,
    dropout: f32,
}

impl Attention {
    fn new(of: &Geometry, inputs: &AttentionInputs, statistics: Span) -> Result<Self> {
        let extents = [of.heads, of.queries, of.keys, of.width, of.value_width];
        if extents.iter().any(|&extent| extent > MAX_INDEX) {
            return Err(Error::TooLarge(format!(
                "an axis of over {MAX_INDEX} elements"
            )));
        }
        statistics.expect(&of.statistics());
        let mask = inputs.mask.map(|mask| Heads::new(mask, of.scores()));
        Ok(Self {
            sequences: std::array::from_fn(|at| {
                Heads::new(inputs.sequences[at], of.input_shapes()[at])
            }),
            mask: mask.unwrap_or_default(),
            results: Default::default(),
            statistics: statistics.address,
            alongs: 0,
            draw: of.draw,
            extents: extents.map(|extent| extent as u32),
            group: [of.group, of.first_in_group].map(|heads| heads as u32),
            causal: of.causal.map_or([0; 2], |it| {
                [it.shift, it.window].map(|keys| keys.min(MAX_INDEX) as u32)
            }),
            scale: of.scale,
            dropout: of.dropout,
        })
    }
}

/// What attention reads.
#[derive(Clone, Copy, Debug)]
pub struct AttentionInputs<'a> {
    /// The queries, keys and values, each `[batch, heads, length, width]`.
    pub sequences: [Strided<'a>; 3],
    /// `[batch, heads, queries, keys]`: booleans that allow a score, or numbers to add to it.
    pub mask: Option<Strided<'a>>,
}

impl Gpu {
    /// The scratch, within `most`, with which [`attention`](Self::attention) or its
    /// [gradients](Self::attention_gradients) are expected to be fastest.
    pub fn attention_scratch(
        &self,
        of: &Geometry,
        is_masked: bool,
        is_gradient: bool,
        most: usize,
    ) -> Result<usize> {
        let fused = self.fused_route(of, is_masked, is_gradient, most)?;
        Ok(fused
            .map_or(0, |route| route.scratch)
            .max(if is_gradient { alongs(of) } else { 0 }))
    }

    /// Writes the result and the statistics.
    pub fn attention(
        &self,
        of: &Geometry,
        inputs: &AttentionInputs,
        [out, statistics]: [Span; 2],
        scratch: Span,
    ) -> Result<()> {
        let arguments = Attention::new(of, inputs, statistics)?;
        let arrays = Arrays {
            read: &arguments.sequences,
            made: &[Heads::joined(out, of.shapes()[3])],
            statistics,
        };
        if self.attend_with_cudnn(of, inputs.mask.is_some(), arrays, scratch)? {
            return Ok(());
        }
        self.attention_pass(of, &arguments, 0, of.shapes()[3], out)
    }

    /// The gradients of the queries, keys and values, from the result, its gradient and the statistics.
    pub fn attention_gradients(
        &self,
        of: &Geometry,
        inputs: &AttentionInputs,
        results: [Strided; 2],
        statistics: Span,
        gradients: [Span; 3],
        scratch: Span,
    ) -> Result<()> {
        let arguments = Attention {
            results: results.map(|result| Heads::new(result, of.shapes()[3])),
            alongs: (scratch.slice(0..alongs(of))).address,
            ..Attention::new(of, inputs, statistics)?
        };
        let arrays = Arrays {
            read: &[&arguments.sequences[..], &arguments.results].concat(),
            made: &[0, 1, 2].map(|at| Heads::joined(gradients[at], of.shapes()[at])),
            statistics,
        };
        if self.attend_with_cudnn(of, inputs.mask.is_some(), arrays, scratch)? {
            return Ok(());
        }
        ((1..).zip(of.shapes()).zip(gradients)).try_for_each(|((pass, shape), out)| {
            self.attention_pass(of, &arguments, pass, shape, out)
        })
    }

    /// `pass` is an `AttentionPass` of the kernel's, which makes an `out` of this shape.
    fn attention_pass(
        &self,
        of: &Geometry,
        arguments: &Attention,
        pass: u32,
        shape: [usize; 4],
        out: Span,
    ) -> Result<()> {
        out.expect_floats(&shape);
        let [batch, heads, rows, columns] = shape;
        let (across, out) = (columns.div_ceil(TILE), out.floats());
        let sweep = [
            4 * TILE,
            across,
            of.queries.max(of.keys),
            of.width + of.value_width,
        ];
        let most = self.items_in_a_launch(sweep.into_iter().fold(1, usize::saturating_mul));
        for blocks in pieces(batch * heads * rows.div_ceil(TILE), most.min(MAX_INDEX)) {
            let (grid, first) = ([blocks.len(), across], blocks.start as u64);
            // SAFETY: every array was checked against the geometry.
            unsafe { launch!(self.module, grid, attention(*arguments, pass, first, out)) }?;
        }
        Ok(())
    }
}
