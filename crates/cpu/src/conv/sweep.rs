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

/// `count` pixels of the target, which are as far apart as there are phases.
#[derive(Clone, Copy)]
pub struct Stripe {
    pub first: usize,
    pub count: usize,
}

/// Consecutive windows of one phase, which land on consecutive places of a [`Stripe`].
#[derive(Clone, Copy)]
pub struct Leg {
    pub phase: Phase,
    pub first_window: usize,
    pub count: usize,
    first_place: usize,
    reversed: bool,
}

impl Leg {
    /// The place in the stripe that window number `index` of the leg lands on.
    pub fn place(&self, index: usize) -> usize {
        self.first_place
            + if self.reversed {
                self.count - 1 - index
            } else {
                index
            }
    }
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
        let before = match self.backward {
            true => phase.taps as isize - 1,
            false => self.padding as isize,
        };
        (window * self.stride) as isize - before
    }

    /// The target pixel that a window lands on, if there is one phase.
    #[inline]
    pub fn target(&self, window: usize) -> usize {
        let position = window as isize - self.margin() as isize;
        let pixel = PaddingMode::Reflect.resolve(position, self.size);
        pixel.expect("every position is inside the target or its mirror image")
    }

    /// The target's pixels, in runs of one of each phase.
    pub fn cells(&self) -> usize {
        self.size.div_ceil(self.phases)
    }

    /// The pixels of some `cells`, by phase.
    pub fn stripes(self, cells: Range<usize>) -> impl Iterator<Item = Stripe> {
        let start = cells.start * self.phases;
        let end = self.size.min(cells.end * self.phases);
        (start..end).take(self.phases).map(move |first| Stripe {
            first,
            count: (end - first).div_ceil(self.phases),
        })
    }

    /// The windows that land on a stripe: first one for each pixel, and then any mirrored ones.
    pub fn legs(&self, stripe: Stripe) -> impl Iterator<Item = Leg> {
        let leg = |position: usize, places: Range<usize>, reversed| Leg {
            phase: self.phase(position % self.phases),
            first_window: position / self.phases,
            count: places.len(),
            first_place: places.start,
            reversed,
        };
        let mirror = move |edge: usize, pixels: Range<usize>| {
            let place = |pixel: usize| pixel.saturating_sub(stripe.first).div_ceil(self.phases);
            let places = place(pixels.start)..place(pixels.end).min(stripe.count);
            let last = stripe.first + places.clone().last()? * self.phases;
            Some(leg(self.margin() + 2 * edge - last, places, true))
        };
        let end = self.size - 1;
        [
            Some(leg(self.margin() + stripe.first, 0..stripe.count, false)),
            mirror(0, 1..self.mirrored + 1),
            mirror(end, end - self.mirrored..end),
        ]
        .into_iter()
        .flatten()
    }

    /// Every window that lands on the target, if there is one phase.
    pub fn windows(&self) -> Range<usize> {
        self.margin() - self.mirrored..self.margin() + self.size + self.mirrored
    }
}
