//! Which slices of two volumes each tap of a 3-d convolution joins.

use std::ops::Range;

use plimsoll_cpu::{Conv, ConvPass};

/// A convolution's window along the depth. Pairs are for its input `x`, and its output `y`.
#[derive(Clone, Copy, Debug)]
pub(super) struct DepthWindow {
    pub(super) kernel: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
    pub(super) whole: [usize; 2],
    /// The slices that a tile holds.
    pub(super) starts: [usize; 2],
    pub(super) lens: [usize; 2],
}

/// Neighbouring slices that are made by the same taps, each from neighbouring slices. Places count within the tile.
pub(super) struct Run {
    pub(super) slices: Range<usize>,
    /// Each tap, and the slice that it reads for the first of these.
    pub(super) taps: Vec<[usize; 2]>,
}

impl DepthWindow {
    /// That of a convolution whose height stands for the depth.
    pub(super) fn of(conv: &Conv) -> Self {
        let whole = [conv.in_size[0], conv.out_size()[0]];
        Self {
            kernel: conv.kernel[0],
            stride: conv.stride[0],
            padding: conv.padding[0],
            dilation: conv.dilation[0],
            whole,
            starts: [0; 2],
            lens: whole,
        }
    }

    pub(super) fn is_strided(&self) -> bool {
        self.stride > 1
    }

    /// The place in a pair of the volume that a pass goes along: the one that it makes, or `y` for the weight's gradient.
    pub(super) fn leader(pass: ConvPass) -> usize {
        usize::from(pass != ConvPass::InputGradient)
    }

    /// The slice of the other volume that a tap joins to this one of the leader, unless that is padding.
    fn partner(&self, pass: ConvPass, slice: usize, tap: usize) -> Option<usize> {
        let found = match pass {
            ConvPass::InputGradient => {
                let start = (slice + self.padding).checked_sub(tap * self.dilation)?;
                start
                    .is_multiple_of(self.stride)
                    .then_some(start / self.stride)
            }
            _ => (slice * self.stride + tap * self.dilation).checked_sub(self.padding),
        };
        found.filter(|&found| found < self.whole[1 - Self::leader(pass)])
    }

    /// The slices of the other volume that these of the leader need, and at least one.
    pub(super) fn reach(&self, pass: ConvPass, slices: Range<usize>) -> Range<usize> {
        let (extent, last) = ((self.kernel - 1) * self.dilation, slices.end - 1);
        let [first, last] = match pass {
            ConvPass::InputGradient => [
                (slices.start + self.padding)
                    .saturating_sub(extent)
                    .div_ceil(self.stride),
                (last + self.padding) / self.stride,
            ],
            _ => [slices.start * self.stride, last * self.stride + extent]
                .map(|at| at.saturating_sub(self.padding)),
        };
        let [first, last] =
            [first, last.max(first)].map(|at| at.min(self.whole[1 - Self::leader(pass)] - 1));
        first..last + 1
    }

    /// The runs over some `taps` that cover the tile. None crosses a multiple of `longest`, nor of `grain` unless it starts at one.
    pub(super) fn runs(
        &self,
        pass: ConvPass,
        taps: Range<usize>,
        [grain, longest]: [usize; 2],
    ) -> Vec<Run> {
        let leader = Self::leader(pass);
        let mut runs: Vec<Run> = Vec::new();
        for slice in 0..self.lens[leader] {
            let partner = |tap| {
                Some([
                    tap,
                    self.partner(pass, self.starts[leader] + slice, tap)? - self.starts[1 - leader],
                ])
            };
            let taps = Vec::from_iter(taps.clone().filter_map(partner));
            let goes_on = |run: &&mut Run| {
                let moved = run
                    .taps
                    .iter()
                    .map(|&[tap, first]| [tap, first + run.slices.len()]);
                let is_cut = slice.is_multiple_of(longest)
                    || (slice.is_multiple_of(grain) && !run.slices.start.is_multiple_of(grain));
                !is_cut && moved.eq(taps.iter().copied())
            };
            match runs.last_mut().filter(goes_on) {
                Some(run) => run.slices.end += 1,
                None => runs.push(Run {
                    slices: slice..slice + 1,
                    taps,
                }),
            }
        }
        runs
    }
}
