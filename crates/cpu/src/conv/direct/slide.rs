//! The forward pass and the input gradient.
//!
//! A task owns a region of the target and some of its channels. It copies the patch of the source
//! that the region sees, and the micro-kernel reads the windows from there as they overlap.

use std::ops::Range;

use super::panels::Panels;
use crate::{
    Cpu, Floats,
    conv::{
        Conv, ConvPass, Operands,
        image::{Patch, plane_pitch, span, tile_size},
        sweep::{Leg, Stripe, Sweep},
    },
    pool::{Work, block, blocks, even_step, part},
    product::{Ahead, Base, Product, Rows, Steps},
    simd::Vector,
};

const MAX_CHANNELS: usize = 256;
/// Windows in a tile: enough to pay for fetching the weights once.
const PIXELS: usize = 192;
/// The same where the source is read in place, and the next tile must fit in the cache as well.
const POINTWISE_PIXELS: usize = 48;

pub struct Plan<'a, V> {
    cpu: &'a Cpu,
    sweeps: [Sweep; 2],
    panels: Panels<V>,
    /// Whether each window is one pixel, of an image that is one row.
    pointwise: bool,
    /// Target channels in a task.
    share: usize,
    regions: [usize; 2],
    /// The most windows in a patch.
    tile: [usize; 2],
    work: Work,
}

/// Pixels of the target that have the same phases, and some of their channels.
struct Block {
    sample: usize,
    stripes: [Stripe; 2],
    channels: Range<usize>,
}

/// Where the sums of a [`Block`] gather.
#[derive(Clone, Copy)]
struct Sums {
    start: *mut f32,
    /// The distances between the block's pixels, down and across.
    pitches: [usize; 2],
    /// What the next product adds to.
    base: Base,
}

impl<'a, V: Vector> Plan<'a, V> {
    pub fn new(cpu: &'a Cpu, conv: &Conv, pass: ConvPass) -> Self {
        let sweeps = Sweep::both(conv, pass);
        let panels = Panels::new(conv, pass);
        let targets = panels.weights.targets;
        let grid = sweeps.map(|sweep| sweep.cells());
        let taps = sweeps.map(|sweep| sweep.most_taps());
        let pixels = if conv.is_pointwise() {
            POINTWISE_PIXELS
        } else {
            PIXELS
        };
        let tile = tile_size(
            grid,
            pixels,
            sweeps.map(|sweep| sweep.stride),
            taps,
            panels.depth,
        );
        let regions = [0, 1].map(|axis| grid[axis].div_ceil(tile[axis]));

        // Sharing out channels changes no sum, so it alone may follow the batch and the threads.
        let areas = conv.batch * regions[0] * regions[1];
        let shares = (8 * cpu.threads()).div_ceil(areas.max(1));
        let share = even_step(
            targets,
            (targets / shares).clamp(32, MAX_CHANNELS),
            V::PANEL,
        );
        let mut work = Work::multiplying(areas * targets.div_ceil(share), &conv.products());
        if targets < V::LANES {
            work.cost = work.cost.saturating_mul(2);
        }
        Plan {
            cpu,
            sweeps,
            panels,
            pointwise: conv.is_pointwise(),
            share,
            regions,
            tile,
            work,
        }
    }

    pub fn scratch(&self) -> usize {
        self.panels.len() + self.cpu.pool.scratch(self.work, self.per_worker())
    }

    fn patch_len(&self) -> usize {
        let span = |sweep: Sweep, windows| span(windows, sweep.stride, sweep.most_taps());
        let pixels = span(self.sweeps[0], self.tile[0]) * span(self.sweeps[1], self.tile[1]);
        plane_pitch(pixels * self.panels.depth)
    }

    fn per_worker(&self) -> usize {
        self.patch_len() + self.tile[0] * self.tile[1] * self.share.min(self.panels.weights.targets)
    }

    pub fn run(&self, operands: Operands, scratch: &mut [f32]) {
        let (packed, scratch) = scratch.split_at_mut(self.panels.len());
        self.panels.pack(self.cpu, operands.weight, packed);
        let ([down, across], targets) = (self.regions, self.panels.weights.targets);
        let shares = targets.div_ceil(self.share);
        let job = |task: usize, scratch: &mut [f32]| {
            let area = task / shares;
            let [rows, columns] =
                [(0, area / across % down), (1, area % across)].map(|(axis, region)| {
                    let sweep = self.sweeps[axis];
                    sweep.stripes(part(region, self.regions[axis], sweep.cells()))
                });
            for row in rows {
                for column in columns.clone() {
                    let block = Block {
                        sample: area / across / down,
                        stripes: [row, column],
                        channels: block(task % shares, self.share, targets),
                    };
                    self.compute(&operands, packed, &block, scratch);
                }
            }
        };
        self.cpu
            .pool
            .run_with(self.work, scratch, self.per_worker(), &job);
    }

    fn compute(&self, operands: &Operands, packed: &[f32], block: &Block, scratch: &mut [f32]) {
        let ([down, across], [rows, columns]) = (self.sweeps, block.stripes);
        let (targets, channels) = (self.panels.weights.targets, block.channels.len());
        let pixel = (block.sample * down.size + rows.first) * across.size + columns.first;
        let first = pixel * targets + block.channels.start;
        let pitches = [down.phases * across.size * targets, across.phases * targets];

        let (buffer, staged) = scratch.split_at_mut(self.patch_len());
        let in_place = operands.target.in_place(first);
        let mut sums = match in_place {
            Some((start, base)) => Sums {
                start,
                pitches,
                base,
            },
            None => Sums {
                start: staged.as_mut_ptr(),
                pitches: [columns.count * channels, channels],
                base: Base::ZERO,
            },
        };
        sums.base.row = operands.target.bias(block.channels.clone()).as_ptr();
        for row in down.legs(rows) {
            for column in across.legs(columns) {
                self.add_windows(operands, packed, block, [row, column], &mut sums, buffer);
            }
        }
        if in_place.is_some() {
            return;
        }
        V::enter(
            #[inline(always)]
            || {
                let run = if pitches[1] == channels {
                    columns.count
                } else {
                    1
                };
                for y in 0..rows.count {
                    for x in (0..columns.count).step_by(run) {
                        let sums =
                            &mut staged[(y * columns.count + x) * channels..][..run * channels];
                        // SAFETY: these channels of these pixels are the task's.
                        unsafe {
                            operands
                                .target
                                .store::<V>(first + y * pitches[0] + x * pitches[1], sums)
                        };
                    }
                }
            },
        );
    }

    /// Adds a rectangle of windows to the block's sums.
    fn add_windows(
        &self,
        Operands { source, .. }: &Operands,
        packed: &[f32],
        block: &Block,
        legs: [Leg; 2],
        sums: &mut Sums,
        buffer: &mut [f32],
    ) {
        let (sweeps, phases) = (self.sweeps, legs.map(|leg| leg.phase));
        let origin = [0, 1].map(|axis| sweeps[axis].source(phases[axis], legs[axis].first_window));
        let size =
            [0, 1].map(|axis| span(legs[axis].count, sweeps[axis].stride, phases[axis].taps));
        for sources in blocks(0..source.channels, self.panels.depth) {
            let run = phases[1].taps * sources.len();
            let (a, pitch) = match source.data {
                Floats::F32(data) if self.pointwise => {
                    let first = origin[1] as usize * source.channels + sources.start;
                    (data[first..].as_ptr(), source.channels)
                }
                _ => {
                    let patch = Patch {
                        sample: block.sample,
                        origin,
                        size,
                        channels: sources.clone(),
                        group: sources.len(),
                    };
                    source.copy_patch::<V>(&patch, buffer);
                    (buffer.as_ptr(), sources.len())
                }
            };
            let rows = Rows::grid(
                legs.map(|leg| leg.count),
                |y| {
                    [
                        y * sweeps[0].stride * size[1] * pitch,
                        legs[0].place(y) * sums.pitches[0],
                    ]
                },
                |x| {
                    [
                        x * sweeps[1].stride * pitch,
                        legs[1].place(x) * sums.pitches[1],
                    ]
                },
            );
            let panels = block.channels.len().div_ceil(V::PANEL);
            for (index, targets) in blocks(block.channels.clone(), V::PANEL).enumerate() {
                let (skipped, step) = (index * V::PANEL, self.panels.step(targets.len()));
                let b =
                    packed
                        .as_ptr()
                        .wrapping_add(self.panels.at(phases, &sources, targets.start));
                let product = Product {
                    a,
                    b,
                    c: sums.start.wrapping_add(skipped),
                    columns: targets.len(),
                    outer: Steps {
                        count: phases[0].taps,
                        a: size[1] * pitch,
                        b: run * step,
                    },
                    inner: Steps {
                        count: run,
                        a: 1,
                        b: step,
                    },
                    base: sums.base.offset(skipped),
                    ahead: match self.pointwise {
                        true => source
                            .ahead(origin[1] as usize + size[1], size[1])
                            .part(index, panels),
                        false => Ahead::following(b, phases[0].taps * run * step),
                    },
                };
                // SAFETY: the patch spans every window, the panel was packed to this shape, and
                // the windows land only on the task's own block.
                unsafe {
                    match self.panels.dots {
                        true => product.run_dots::<V>(&rows, phases[0].taps * run),
                        false => product.run::<V>(&rows),
                    }
                }
            }
            sums.base = Base::matrix(sums.start);
        }
    }
}
