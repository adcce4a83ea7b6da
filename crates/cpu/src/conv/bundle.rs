//! A grouped convolution as a few ungrouped ones, each on its own channels of the images.
//!
//! Groups too narrow to fill a vector are taken together, with zeros for the weights between them.

use std::ops::Range;

use super::Conv;
use crate::pool::{LINE, block};

/// Neighbouring groups that are computed as one convolution.
pub struct Bundle {
    /// It is ungrouped or depthwise.
    pub conv: Conv,
    /// Its channels of the input and of the output.
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
    /// Its part of the weights.
    pub weights: Range<usize>,
    groups: usize,
}

impl Bundle {
    pub fn all(whole: &Conv) -> impl DoubleEndedIterator<Item = Bundle> {
        let (count, groups) = match whole.is_depthwise() {
            true => (1, whole.groups),
            false => (whole.groups, 1),
        };
        let lens = [whole.in_channels, whole.out_channels, whole.weights()].map(|len| len / count);
        let together = (LINE / lens[0].max(lens[1])).max(1);
        (0..count.div_ceil(together)).map(move |index| {
            let members = block(index, together, count);
            let [inputs, outputs, weights] = lens.map(|len| members.start * len..members.end * len);
            Bundle {
                conv: Conv {
                    in_channels: inputs.len(),
                    out_channels: outputs.len(),
                    groups,
                    ..*whole
                },
                inputs,
                outputs,
                weights,
                groups: members.len(),
            }
        })
    }

    /// The scratch that its weights take with their zeros. A lone group has none.
    pub fn room(&self) -> usize {
        match self.groups {
            1 => 0,
            _ => self.conv.weights().next_multiple_of(LINE),
        }
    }

    /// The weights of [`conv`](Self::conv), made in `room` if need be.
    pub fn spread<'a>(&self, weight: &'a [f32], room: &'a mut [f32]) -> &'a [f32] {
        let own = &weight[self.weights.clone()];
        if self.groups == 1 {
            return own;
        }
        room.fill(0.0);
        for (packed, spread) in self.runs() {
            room[spread].copy_from_slice(&own[packed]);
        }
        &room[..self.conv.weights()]
    }

    /// Has `compute` make the gradient of [`conv`](Self::conv)'s weights, and keeps the groups' own.
    pub fn gather(&self, gradient: &mut [f32], room: &mut [f32], compute: impl FnOnce(&mut [f32])) {
        let own = &mut gradient[self.weights.clone()];
        if self.groups == 1 {
            return compute(own);
        }
        compute(&mut room[..self.conv.weights()]);
        for (packed, spread) in self.runs() {
            own[packed].copy_from_slice(&room[spread]);
        }
    }

    /// Where each tap of each output channel has its weights, without the zeros and with them.
    fn runs(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let (pitch, runs) = (self.inputs.len(), self.outputs.len() * self.conv.taps());
        let (len, runs_in_group) = (pitch / self.groups, runs / self.groups);
        (0..runs).map(move |run| {
            let start = run * pitch + run / runs_in_group * len;
            (run * len..(run + 1) * len, start..start + len)
        })
    }
}
