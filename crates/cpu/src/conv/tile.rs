//! Where a convolution can be cut so that its tiles give the bits of the whole.
//!
//! A tile is the same convolution of a smaller image. What it makes near a cut is wrong, since it
//! pads there, so it takes a halo of pixels whose results are thrown away.

use std::ops::Range;

use super::{Conv, ConvPass, PaddingMode, bundle::Bundle, winograd};
use crate::product::TILE_ROWS;

/// Some of a convolution's samples, pixels and channels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConvTile {
    /// What it is a part of. That chooses the method, since each rounds in its own way.
    pub whole: Conv,
    /// The tile with its halo.
    pub part: Conv,
    /// The rows and columns of its output that are no halo.
    pub core: [Range<usize>; 2],
    /// Whether a weight gradient adds to those of earlier tiles.
    pub adds: bool,
    /// Whether Winograd's method may round its factors to 16 bits, on a processor that multiplies those faster.
    pub may_round: bool,
}

impl From<Conv> for ConvTile {
    fn from(conv: Conv) -> Self {
        Self {
            whole: conv,
            part: conv,
            core: conv.out_size().map(|size| 0..size),
            adds: false,
            may_round: false,
        }
    }
}

/// The windows that a tile needs beyond each cut, forward or backward. A window's last tap lies `reach`
/// after its first.
pub fn window_halo(reach: usize, stride: usize, padding: usize, reflects: bool) -> usize {
    let mirrors = usize::from(reflects && padding > 0);
    let reaching_in = reach.saturating_sub(padding) / stride;
    let padded_at_start = (padding + mirrors).div_ceil(stride);
    let padded_at_end = (stride - 1 + mirrors + 3 * padding)
        .saturating_sub(reach)
        .div_ceil(stride);
    reaching_in.max(padded_at_start).max(padded_at_end)
}

impl Conv {
    /// The channels of an ungrouped convolution can be cut at multiples of this. Fewer would take
    /// the kernels for narrow images.
    pub const CHANNEL_GRAIN: usize = 32;

    /// The output's rows and columns can be cut at multiples of these.
    pub fn grain(&self) -> [usize; 2] {
        let side = if winograd::may_suit(self) {
            winograd::side(self)
        } else {
            1
        };
        self.dilation.map(|dilation| {
            if self.is_pointwise() {
                1
            } else {
                side * dilation
            }
        })
    }

    /// The output pixels that a tile needs beyond each cut, down and across, in this pass.
    pub fn halo(&self, pass: ConvPass) -> [usize; 2] {
        // With few output channels, a weight gradient takes whole windows of the output.
        let takes_windows =
            pass == ConvPass::WeightGradient && self.out_channels / self.groups < TILE_ROWS;
        [0, 1].map(|axis| {
            let reach = (self.kernel[axis] - 1) * self.dilation[axis];
            let reflects = self.padding_mode == PaddingMode::Reflect;
            window_halo(reach, self.stride[axis], self.padding[axis], reflects)
                .max(if takes_windows { reach } else { 0 })
                .next_multiple_of(self.grain()[axis])
        })
    }

    /// The groups can be cut at multiples of this.
    pub fn group_grain(&self) -> usize {
        match [self.in_channels, self.out_channels].map(|channels| channels % 2) {
            _ if self.is_depthwise() => Self::CHANNEL_GRAIN,
            // Only an even number of channels is multiplied in pairs.
            [0, 0] => 2 * Bundle::members(self)[1],
            _ => self.groups,
        }
    }
}
