//! A grouped convolution as a few ungrouped ones, each on its own channels of the images.
//!
//! Groups too narrow to fill a vector are taken together, with zeros for the weights between them.

use std::ops::Range;

use super::{Conv, ConvPass, ConvTile, scratch_for};
use crate::{
    Cpu,
    pool::{LINE, Pool, Work, block},
    simd::dispatch,
};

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
    /// How many a convolution has.
    pub fn count(whole: &Conv) -> usize {
        let [count, together] = Bundle::members(whole);
        count.div_ceil(together)
    }

    /// Only the last can differ in shape from the first.
    pub fn new(whole: &Conv, index: usize) -> Bundle {
        let [count, together] = Bundle::members(whole);
        let members = block(index, together, count);
        let [inputs, outputs, weights] = [whole.in_channels, whole.out_channels, whole.weights()]
            .map(|len| members.start * (len / count)..members.end * (len / count));
        Bundle {
            conv: Conv {
                in_channels: inputs.len(),
                out_channels: outputs.len(),
                groups: whole.groups / count,
                ..*whole
            },
            inputs,
            outputs,
            weights,
            groups: members.len(),
        }
    }

    /// What this bundle of a tile is a part of, which chooses the method.
    pub fn within(&self, whole: &Conv) -> Conv {
        match whole.groups == 1 || whole.is_depthwise() {
            true => *whole,
            false => Conv {
                batch: whole.batch,
                in_size: whole.in_size,
                ..self.conv
            },
        }
    }

    /// The groups to distribute, and how many go in a bundle. A depthwise convolution stays whole.
    pub fn members(whole: &Conv) -> [usize; 2] {
        let count = if whole.is_depthwise() {
            1
        } else {
            whole.groups
        };
        let width = whole.in_channels.max(whole.out_channels) / count;
        [count, (LINE / width).max(1)]
    }

    /// The scratch that its weights take with their zeros. A lone group has none.
    fn room(&self) -> usize {
        match self.groups {
            1 => 0,
            _ => self.conv.weights().next_multiple_of(LINE),
        }
    }

    /// The weights of [`conv`](Self::conv), made in `room` if need be.
    pub fn spread<'a>(&self, own: &'a [f32], room: &'a mut [f32]) -> &'a [f32] {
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
    /// It starts from what those hold, if it `adds`.
    pub fn gather(
        &self,
        own: &mut [f32],
        adds: bool,
        room: &mut [f32],
        compute: impl FnOnce(&mut [f32]),
    ) {
        if self.groups == 1 {
            return compute(own);
        }
        if adds {
            self.spread(own, room);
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

/// Work on a bundle, given the threads for it, the room for its weights and other scratch.
type Job<'a> = &'a (dyn Fn(&Cpu, Bundle, &mut [f32], &mut [f32]) + Sync);

impl Cpu {
    pub(super) fn bundles_scratch(&self, tile: &ConvTile, pass: ConvPass) -> usize {
        match self.apart(&tile.part) {
            Some((alone, work)) => self.pool.scratch(work, alone.bundle_scratch(tile, pass)),
            None => self.bundle_scratch(tile, pass),
        }
    }

    /// Calls `job` once for each bundle.
    pub(super) fn for_bundles(
        &self,
        tile: &ConvTile,
        pass: ConvPass,
        scratch: &mut [f32],
        job: Job,
    ) {
        let conv = &tile.part.flattened();
        let run = |cpu: &Cpu, index: usize, scratch: &mut [f32]| {
            let bundle = Bundle::new(conv, index);
            let (room, scratch) = scratch.split_at_mut(bundle.room());
            job(cpu, bundle, room, scratch);
        };
        match self.apart(conv) {
            Some((alone, work)) => {
                let each = alone.bundle_scratch(tile, pass);
                (self.pool).run_with(work, scratch, each, &|index, own| run(&alone, index, own));
            }
            None => (0..Bundle::count(conv)).for_each(|index| run(self, index, scratch)),
        }
    }

    /// One thread, and the bundles as tasks, if there are enough to keep every thread busy.
    fn apart(&self, conv: &Conv) -> Option<(Cpu, Work)> {
        let (count, pool, isa) = (Bundle::count(conv), Pool::CALLER, self.isa);
        (count >= 4 * self.threads()).then(|| {
            (
                Cpu { pool, isa },
                Work::multiplying(count, &conv.products()),
            )
        })
    }

    fn bundle_scratch(&self, tile: &ConvTile, pass: ConvPass) -> usize {
        let conv = &tile.part.flattened();
        let need = |index: usize| {
            let bundle = Bundle::new(conv, index);
            bundle.room() + dispatch!(self, V => scratch_for::<V>(self, tile, &bundle, pass))
        };
        match Bundle::count(conv) {
            1 => need(0),
            count => need(0).max(need(count - 1)),
        }
    }
}
