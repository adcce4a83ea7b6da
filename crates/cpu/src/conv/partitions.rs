//! A weight gradient as a sum over partitions of the pixels, which are added up in order.
//!
//! The partitions fix the bits, so they follow from the whole convolution alone. Several are computed
//! at once, each into its own copy of the gradient.

use std::ops::Range;

use super::{Conv, ConvTile, Gradients, bundle::Bundle, winograd};
use crate::{
    Cpu,
    pool::{LINE, Shared, block, blocks, even_step},
};

/// The most elements in all the copies together.
const MAX_COPIES: usize = 1 << 20;
/// The pixels that pay for a partition's copy, and the most partitions that are wanted: for the
/// direct method, and for Winograd's, which also transforms each copy.
const DIRECT: [usize; 2] = [1024, 64];
const WINOGRAD: [usize; 2] = [2048, 16];
/// A partition must fit in memory, in the fewest channels that a tile may have.
const MAX_PIXELS: usize = 1 << 14;
const MAX_ELEMENTS: usize = 1 << 21;
/// The rows that a partition should have, to fill the kernels' tiles.
const ROWS: usize = 16;

/// Samples, rows and columns of the output.
pub type Pixels = [Range<usize>; 3];

impl Conv {
    /// The samples, rows and columns of the output in a partition of the weight gradient. The sum
    /// can be cut between partitions, if they stay in order.
    pub fn partition(&self) -> [usize; 3] {
        let ([height, width], [down, across]) = (self.out_size(), self.grain());
        let [fewest, most] = if winograd::may_suit(self) {
            WINOGRAD
        } else {
            DIRECT
        };
        let (sample, weights) = (
            height.saturating_mul(width),
            Bundle::new(self, 0).conv.weights(),
        );
        let total = sample.saturating_mul(self.batch);
        // A power of two divides evenly among the usual numbers of threads.
        let count = 1
            << (total / fewest)
                .min(MAX_COPIES / weights)
                .clamp(1, most)
                .ilog2();
        let [x, dy] =
            [self.in_channels, self.out_channels].map(|all| all.min(2 * Self::CHANNEL_GRAIN));
        let each = x * self.stride[0] * self.stride[1] + dy;
        let pixels = total
            .div_ceil(count)
            .min(MAX_ELEMENTS / each)
            .clamp(1, MAX_PIXELS);
        if sample <= pixels {
            return [even_step(self.batch, pixels / sample, 1), height, width];
        }
        let widest = if self.is_pointwise() {
            pixels
        } else {
            pixels / height.min(ROWS)
        };
        let columns = even_step(width, widest.max(1), across).min(width);
        [
            1,
            even_step(height, pixels.div_ceil(columns), down).min(height),
            columns,
        ]
    }
}

/// The partitions of a tile, for one of its bundles.
pub struct Partitions {
    core: Pixels,
    steps: [usize; 3],
    /// The output's size, if pixels are numbered as in the [flattened](Conv::flattened) convolution.
    flattened: Option<[usize; 2]>,
    pub adds: bool,
    /// How many are computed at once.
    pub wave: usize,
    /// The elements of the weight and of the bias.
    lens: [usize; 2],
}

/// A wave's gradients of the weight and, if it is wanted, of the bias.
#[derive(Clone, Copy)]
pub struct Copies<'a> {
    lens: [usize; 2],
    weight: Shared<'a>,
    bias: Option<Shared<'a>>,
}

impl Partitions {
    pub fn new(cpu: &Cpu, tile: &ConvTile, bundle: &Conv) -> Partitions {
        let [rows, columns] = tile.core.clone();
        let mut partitions = Partitions {
            core: [0..tile.part.batch, rows, columns],
            steps: tile.whole.partition(),
            flattened: tile.part.is_pointwise().then(|| tile.part.out_size()),
            adds: tile.adds,
            wave: 1,
            lens: [bundle.weights(), bundle.out_channels],
        };
        let most = (MAX_COPIES / bundle.weights())
            .min(32 * (cpu.threads() - 1))
            .max(1);
        partitions.wave = partitions.count().clamp(1, 1 << most.ilog2());
        partitions
    }

    fn counts(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.core[axis].len().div_ceil(self.steps[axis]))
    }

    fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// The samples, rows and columns of a full partition.
    pub fn size(&self) -> [usize; 3] {
        match self.flattened {
            Some(_) => [1, 1, self.steps.iter().product()],
            None => self.steps,
        }
    }

    pub fn pixels(&self, partition: usize) -> Pixels {
        let [_, down, across] = self.counts();
        let place = [
            partition / across / down,
            partition / across % down,
            partition % across,
        ];
        let [samples, rows, columns] = [0, 1, 2].map(|axis| {
            let core = &self.core[axis];
            let own = block(place[axis], self.steps[axis], core.len());
            core.start + own.start..core.start + own.end
        });
        let Some([height, width]) = self.flattened else {
            return [samples, rows, columns];
        };
        let row = |sample: usize, row: usize| (sample * height + row) * width;
        let end = row(samples.end - 1, rows.end - 1) + columns.end;
        [
            0..1,
            0..1,
            row(samples.start, rows.start) + columns.start..end,
        ]
    }

    fn writes_in_place(&self) -> bool {
        self.count() == 1 && !self.adds
    }

    fn copies_lens(&self) -> [usize; 2] {
        let copies = if self.writes_in_place() { 0 } else { self.wave };
        self.lens.map(|len| (copies * len).next_multiple_of(LINE))
    }

    pub fn scratch(&self) -> usize {
        self.copies_lens().iter().sum()
    }

    /// Lends `compute` each wave's copies and the rest of `scratch`, and adds the copies up. It must
    /// set those of the weight, and add to those of the bias.
    pub fn sum(
        &self,
        cpu: &Cpu,
        totals: &mut Gradients,
        scratch: &mut [f32],
        compute: &ComputeWave,
    ) {
        let lend = |wave, weight: &mut [f32], mut bias: Option<&mut [f32]>, scratch: &mut [f32]| {
            bias.iter_mut().for_each(|bias| bias.fill(0.0));
            let (lens, weight, bias) = (self.lens, Shared::new(weight), bias.map(Shared::new));
            compute(wave, Copies { lens, weight, bias }, scratch);
        };
        if self.writes_in_place() {
            return lend(0..1, totals.weight, totals.bias.as_deref_mut(), scratch);
        }
        let (weights, scratch) = scratch.split_at_mut(self.copies_lens()[0]);
        let (biases, scratch) = scratch.split_at_mut(self.copies_lens()[1]);
        for wave in blocks(0..self.count(), self.wave) {
            let (count, adds) = (wave.len(), self.adds || wave.start > 0);
            lend(
                wave,
                weights,
                totals.bias.is_some().then_some(&mut *biases),
                scratch,
            );
            add(cpu, weights, count, adds, totals.weight);
            if let Some(bias) = &mut totals.bias {
                add(cpu, biases, count, adds, bias);
            }
        }
    }
}

fn add(cpu: &Cpu, copies: &[f32], count: usize, adds: bool, total: &mut [f32]) {
    let len = total.len();
    cpu.pool.chunks(total, count, &|start, total| {
        if !adds {
            total.copy_from_slice(&copies[start..][..total.len()]);
        }
        for copy in usize::from(!adds)..count {
            let terms = total.iter_mut().zip(&copies[copy * len + start..]);
            terms.for_each(|(total, term)| *total += term);
        }
    });
}

type ComputeWave<'a> = dyn Fn(Range<usize>, Copies, &mut [f32]) + 'a;

impl<'a> Copies<'a> {
    /// The address of a copy's gradient of the weight.
    pub fn weight(&self, copy: usize) -> *mut f32 {
        self.weight.at(copy * self.lens[0])
    }

    /// # Safety
    /// Nothing else may use these `channels` of this copy while the result lives.
    pub unsafe fn bias(&self, copy: usize, channels: &Range<usize>) -> Option<&'a mut [f32]> {
        let start = copy * self.lens[1];
        // SAFETY: the contract is the same.
        self.bias
            .map(|bias| unsafe { bias.slice(start + channels.start..start + channels.end) })
    }

    /// # Safety
    /// Nothing else may use this copy while the result lives.
    pub unsafe fn whole(&self, copy: usize) -> Gradients<'a> {
        let [weights, channels] = self.lens;
        // SAFETY: the contract is the same.
        unsafe {
            Gradients {
                weight: self.weight.slice(copy * weights..(copy + 1) * weights),
                bias: self.bias(copy, &(0..channels)),
            }
        }
    }
}
