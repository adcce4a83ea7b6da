//! Our own convolution kernels.

use plimsoll_cpu::{ConvPass, PaddingMode};

use super::{Job, sizes};
use crate::module::launch;
use crate::ops::Divisor;
use crate::ops::matmul::{Product, TILE};
use crate::ops::reduce::SHORT;
use crate::{Gpu, Result, Span};

/// A guess at how much longer a multiplication takes with groups than in the tiled product.
const GROUPED_SLOWDOWN: usize = 64;

/// A weight's gradient is split until it has about this many blocks, of at least this many terms.
const WANTED_BLOCKS: usize = 256;
const LEAST_PART: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
struct Side {
    input: Divisor,
    output: Divisor,
    kernel: Divisor,
    stride: Divisor,
    padding: i32,
    reflects: u32,
    dilation: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Conv {
    sides: [Side; 2],
    in_channels: Divisor,
    out_channels: Divisor,
}

impl Conv {
    pub fn new(conv: &plimsoll_cpu::Conv) -> Self {
        let side = |axis: usize| Side {
            input: Divisor::new(conv.in_size[axis]),
            output: Divisor::new(conv.out_size()[axis]),
            kernel: Divisor::new(conv.kernel[axis]),
            stride: Divisor::new(conv.stride[axis]),
            padding: conv.padding[axis] as i32,
            reflects: (conv.padding_mode == PaddingMode::Reflect).into(),
            dilation: conv.dilation[axis] as u32,
        };
        Self {
            sides: [side(0), side(1)],
            in_channels: Divisor::new(conv.in_channels),
            out_channels: Divisor::new(conv.out_channels),
        }
    }
}

/// The rows, depth and columns of the product that a pass amounts to.
pub(super) fn extents(conv: &plimsoll_cpu::Conv, pass: ConvPass) -> [usize; 3] {
    let area = |[height, width]: [usize; 2]| height * width;
    let windows = conv.batch * area(conv.out_size());
    let terms = |channels: usize| area(conv.kernel) * (channels / conv.groups);
    match pass {
        ConvPass::Forward => [windows, terms(conv.in_channels), conv.out_channels],
        ConvPass::InputGradient => [
            conv.batch * area(conv.in_size),
            terms(conv.out_channels),
            conv.in_channels,
        ],
        ConvPass::WeightGradient => [conv.out_channels, windows, terms(conv.in_channels)],
    }
}

/// The arithmetic of whole tiles, which for an image's three channels is 21 times what is needed.
pub(super) fn flops_of_a_sample(conv: &plimsoll_cpu::Conv, pass: ConvPass) -> usize {
    let [rows, depth, columns] = extents(&plimsoll_cpu::Conv { batch: 1, ..*conv }, pass);
    if conv.groups > 1 {
        return (2 * GROUPED_SLOWDOWN * depth).saturating_mul(rows * columns);
    }
    let [rows, columns] = [rows, columns].map(|extent| extent.next_multiple_of(TILE));
    (2 * depth).saturating_mul(rows).saturating_mul(columns)
}

/// Room, within `most`, for a weight's gradient in parts. Small weights have too few tiles to
/// keep a card busy.
pub(super) fn scratch(conv: &plimsoll_cpu::Conv, pass: ConvPass, most: usize) -> usize {
    if pass != ConvPass::WeightGradient {
        return 0;
    }
    let (extents, weight) = (extents(conv, pass), sizes(conv)[1]);
    let [tiles, _] = Product::new(extents, Span::default()).grid();
    match (WANTED_BLOCKS / tiles)
        .min(extents[1] / LEAST_PART)
        .min(SHORT)
        .min(most / weight)
    {
        0 | 1 => 0,
        parts => parts * weight,
    }
}

impl Gpu {
    pub(super) fn convolve_ourselves(
        &self,
        job: Job,
        bias: Option<Span>,
        room: Span,
    ) -> Result<()> {
        if job.conv.groups > 1 {
            return self.convolve_grouped(job, bias, room);
        }
        let (conv, out) = (Conv::new(&job.conv), job.output());
        let mut product = Product::new(extents(&job.conv, job.pass), out);
        let parts = scratch(&job.conv, job.pass, room.len()) / out.len();
        if parts > 0 {
            product = product.in_parts(parts);
            product.out = room.floats();
        } else {
            product.bias = bias.map_or(0, |bias| bias.address);
            product.adds = job.adds.into();
        }
        let (grid, [x, weight, y]) = (product.grid(), job.arrays().map(Span::floats));
        // SAFETY: `conv` checked the job's arrays and bias, and the room holds the parts.
        unsafe {
            match job.pass {
                ConvPass::Forward => {
                    launch!(self.module, grid, conv_forward(product, conv, x, weight))
                }
                ConvPass::InputGradient => launch!(
                    self.module,
                    grid,
                    conv_input_gradient(product, conv, y, weight)
                ),
                ConvPass::WeightGradient => {
                    launch!(self.module, grid, conv_weight_gradient(product, conv, x, y))
                }
            }
        }?;
        if parts == 0 {
            return Ok(());
        }
        let partials = room.slice(0..grid[1] * out.len());
        self.sum_short([1, grid[1], out.len()], 1.0, job.adds, partials, out)
    }
}
