//! The forward pass and the input gradient, along one axis, as the same kind of loop.
//!
//! Both slide a window over a source to make *positions*, which land on the pixels of a target.
//! In the forward pass positions are simply output pixels. In the input gradient they are pixels
//! of the padded input, so several may land on one pixel, and with a stride of `s` they fall into
//! `s` *phases*, each an unstrided convolution with every `s`th tap in reverse.

use std::ops::Range;

use super::{Conv, ConvPass, PaddingMode};
use crate::pool::part;

#[derive(Clone, Copy)]
pub struct Sweep {
    /// Pixels in the target.
    pub size: usize,
    /// The distance in the source between windows.
    pub stride: usize,
    pub phases: usize,
    pub kernel: usize,
    padding: usize,
    backward: bool,
    /// Positions on each side that lie beyond the target and are mirrored back into it.
    pub mirrored: usize,
}

/// The positions `phase + window * phases`, for every window number.
#[derive(Clone, Copy)]
pub struct Phase {
    phase: usize,
    /// Taps that these positions use, and that the earlier phases use together.
    pub taps: usize,
    pub earlier_taps: usize,
}

impl Sweep {
    pub fn both(conv: &Conv, pass: ConvPass) -> [Sweep; 2] {
        let backward = pass == ConvPass::InputGradient;
        let size = if backward {
            conv.in_size
        } else {
            conv.out_size()
        };
        let mirrors = backward && conv.padding_mode == PaddingMode::Reflect;
        [0, 1].map(|axis| Sweep {
            size: size[axis],
            stride: if backward { 1 } else { conv.stride[axis] },
            phases: if backward { conv.stride[axis] } else { 1 },
            kernel: conv.kernel[axis],
            padding: conv.padding[axis],
            backward,
            mirrored: if mirrors { conv.padding[axis] } else { 0 },
        })
    }

    /// The position of the target's first pixel.
    fn margin(&self) -> usize {
        if self.backward { self.padding } else { 0 }
    }

    pub fn most_taps(&self) -> usize {
        self.kernel.div_ceil(self.phases)
    }

    pub fn phase(&self, phase: usize) -> Phase {
        let taps = part(phase, self.phases, self.kernel);
        Phase {
            phase,
            taps: taps.len(),
            earlier_taps: taps.start,
        }
    }

    /// The phases that have any taps.
    pub fn phases(&self) -> impl Iterator<Item = Phase> {
        (0..self.phases.min(self.kernel)).map(|phase| self.phase(phase))
    }

    /// Where in the kernel tap number `tap` of a phase is.
    pub fn kernel_index(&self, phase: Phase, tap: usize) -> usize {
        if self.backward {
            phase.phase + (phase.taps - 1 - tap) * self.phases
        } else {
            tap
        }
    }

    /// The source pixel under the first tap of a window.
    pub fn source(&self, phase: Phase, window: usize) -> isize {
        let before = if self.backward {
            phase.taps - 1
        } else {
            self.padding
        };
        (window * self.stride) as isize - before as isize
    }

    /// The target pixel that a window lands on.
    #[inline]
    pub fn target(&self, phase: Phase, window: usize) -> usize {
        let position = (phase.phase + window * self.phases) as isize - self.margin() as isize;
        let pixel = PaddingMode::Reflect.resolve(position, self.size);
        pixel.expect("every position is inside the target or its mirror image")
    }

    /// How many regions to cut the target into, for about `windows` of each phase in one. The outer
    /// regions must hold every pixel that the mirrors land on.
    pub fn regions(&self, windows: usize) -> usize {
        let wanted = self.size.div_ceil(windows.saturating_mul(self.phases));
        wanted.min(self.size / (self.mirrored + 1))
    }

    /// Whether exactly one window with any taps lands on each of a region's `pixels`.
    pub fn covers_once(&self, pixels: &Range<usize>) -> bool {
        let outer = pixels.start == 0 || pixels.end == self.size;
        self.kernel >= self.phases && !(outer && self.mirrored > 0)
    }

    /// The windows of a phase that land on a region of `pixels`.
    pub fn windows(&self, phase: Phase, pixels: &Range<usize>) -> Range<usize> {
        let start =
            pixels.start + self.margin() - if pixels.start == 0 { self.mirrored } else { 0 };
        let end = pixels.end
            + self.margin()
            + if pixels.end == self.size {
                self.mirrored
            } else {
                0
            };
        let window = |position: usize| position.saturating_sub(phase.phase).div_ceil(self.phases);
        window(start)..window(end)
    }
}
