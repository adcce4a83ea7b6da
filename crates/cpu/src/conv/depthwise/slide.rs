//! The forward pass and the input gradient. A task is a stretch of one row of the target.

use std::marker::PhantomData;

use half::{bf16, f16};

use super::{
    MAX_CHANNELS, WINDOWS,
    ahead::Ahead,
    kernel::{self, Kernel, Tile},
    run::Runs,
};
use crate::{
    Cpu, Floats,
    conv::{
        Conv, ConvPass, Operands,
        sweep::{Stripe, Sweep},
        target::Target,
    },
    pool::{LINE, Work, block, blocks, even_step},
    product::Matrix,
    simd::Vector,
};

/// The most windows of a stripe in a task.
const STRETCH: usize = 32 * WINDOWS;

pub struct Plan<'a, V> {
    cpu: &'a Cpu,
    conv: &'a Conv,
    sweeps: [Sweep; 2],
    /// Channels in a task, in whole cache lines.
    chunk: usize,
    /// Tasks across a row, and in all the rows.
    stretches: [usize; 2],
    work: Work,
    vector: PhantomData<fn() -> V>,
}

impl<'a, V: Vector> Plan<'a, V> {
    pub fn new(cpu: &'a Cpu, conv: &'a Conv, pass: ConvPass) -> Self {
        let sweeps @ [down, across] = Sweep::both(conv, pass);
        let (chunk, in_a_row) = (
            even_step(conv.groups, MAX_CHANNELS, LINE),
            across.cells().div_ceil(STRETCH),
        );
        let in_all = conv.batch * down.size * in_a_row;
        let work = Work::multiplying(in_all * conv.groups.div_ceil(chunk), &conv.products());
        Plan {
            cpu,
            conv,
            sweeps,
            chunk,
            stretches: [in_a_row, in_all],
            work: Work {
                cost: work.cost.saturating_mul(2),
                ..work
            },
            vector: PhantomData,
        }
    }

    pub fn scratch(&self) -> usize {
        self.packed_len() + self.cpu.pool.scratch(self.work, WINDOWS * self.chunk)
    }

    fn packed_len(&self) -> usize {
        self.conv.groups.next_multiple_of(LINE) * self.conv.taps()
    }

    pub fn run(&self, operands: Operands, scratch: &mut [f32]) {
        let ((packed, scratch), taps) = (scratch.split_at_mut(self.packed_len()), self.conv.taps());
        for (weights, packed) in
            (operands.weight.chunks(V::LANES * taps)).zip(packed.chunks_mut(V::LANES * taps))
        {
            let (shape, strides) = ([taps, weights.len() / taps], [1, taps]);
            Matrix {
                data: weights,
                shape,
                strides,
            }
            .pack::<V>(packed, V::LANES);
        }
        let packed = &*packed;
        (self.cpu.pool).run_with(self.work, scratch, WINDOWS * self.chunk, &|task, sums| {
            V::enter(
                #[inline(always)]
                || self.run_task(task, operands, packed, sums),
            );
        });
    }

    #[inline(always)]
    fn run_task(&self, task: usize, operands: Operands, packed: &[f32], sums: &mut [f32]) {
        let ([down, across], [in_a_row, in_all]) = (&self.sweeps, self.stretches);
        let channels = block(task / in_all, self.chunk, self.conv.groups);
        let (row, stretch) = (
            task % in_all / in_a_row,
            block(task % in_a_row, STRETCH, across.cells()),
        );
        let kernel: Kernel = match operands.source.data {
            Floats::F32(_) => kernel::slide::<V, f32>,
            Floats::Bf16(_) => kernel::slide::<V, bf16>,
            Floats::F16(_) => kernel::slide::<V, f16>,
        };
        let (target, taps) = (operands.target.of(&channels), self.conv.taps());
        let rows = down.all_legs(Stripe {
            first: row % down.size,
            count: 1,
        });
        let mut runs = Runs::new::<V>(operands.source.of(&channels), &self.sweeps);
        // Stripes take turns, so that the target is written in order.
        let turn = if across.spacing == 1 {
            STRETCH
        } else {
            WINDOWS
        };
        for stripe in blocks(stretch, turn).flat_map(|cells| across.stripes(cells)) {
            let columns = across.all_legs(stripe);
            for places in blocks(0..stripe.count, WINDOWS) {
                let pixels = Pixels {
                    target: &target,
                    first: target.index(
                        row * across.size + stripe.first + places.start * across.spacing,
                        0,
                    ),
                    count: places.len(),
                    spacing: across.spacing,
                    channels: channels.len(),
                };
                let in_place = pixels.in_place::<V>();
                let (windows, pitch) = in_place
                    .unwrap_or((sums.as_mut_ptr(), channels.len().next_multiple_of(V::LANES)));
                let tile = Tile {
                    channels: channels.len(),
                    weights: packed[channels.start * taps..].as_ptr().cast_mut(),
                    taps,
                    windows,
                    pitch,
                    ahead: pixels.ahead(stripe.first % across.spacing),
                };
                let mut bias = Some(target.bias(0..channels.len()));
                // SAFETY: the runs are of these channels and taps, and one task has these channels of this stretch.
                unsafe {
                    runs.for_tile(row / down.size, [&rows, &columns], places, |runs| {
                        kernel(&tile, runs, bias.take())
                    });
                    if in_place.is_none() {
                        pixels.store::<V>(sums, pitch);
                    }
                }
            }
        }
    }
}

/// Where a tile's windows land in the target.
struct Pixels<'a> {
    target: &'a Target<'a>,
    /// The index of their first element.
    first: usize,
    count: usize,
    spacing: usize,
    channels: usize,
}

impl Pixels<'_> {
    /// Their address and pitch, if the kernel can store them itself.
    #[inline(always)]
    fn in_place<V: Vector>(&self) -> Option<(*mut f32, usize)> {
        let is_whole = self.count == WINDOWS && self.channels.is_multiple_of(V::LANES);
        let start = self.target.plain(self.first).filter(|_| is_whole)?;
        Some((start, self.spacing * self.target.pitch))
    }

    /// Each stripe fetches a share of the pixels that they make together.
    #[inline(always)]
    fn ahead(&self, stripe: usize) -> Option<Ahead> {
        let pitch = self.target.pitch;
        let (share, element) = self
            .target
            .address(self.first + stripe * (WINDOWS - 1) * pitch);
        (self.channels == pitch)
            .then(|| Ahead::of(share, element, WINDOWS * self.spacing * pitch * element))
    }

    /// # Safety
    /// No other task may use them.
    #[inline(always)]
    unsafe fn store<V: Vector>(&self, sums: &mut [f32], pitch: usize) {
        let lie_together = [pitch, self.spacing * self.target.pitch] == [self.channels; 2];
        for some in blocks(0..self.count, if lie_together { WINDOWS } else { 1 }) {
            let sums = &mut sums[some.start * pitch..][..some.len() * self.channels];
            // SAFETY: the caller's promise.
            unsafe {
                self.target.store::<V>(
                    self.first + some.start * self.spacing * self.target.pitch,
                    sums,
                )
            };
        }
    }
}
