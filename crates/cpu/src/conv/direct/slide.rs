//! The forward pass and the input gradient.
//!
//! A task owns a region of the target and some of its channels. It copies the patch of the source
//! that the region sees, and the micro-kernel reads the windows from there as they overlap.

use std::ops::Range;

use super::{pairs::ChannelPairs, panels::Panels};
use crate::{
    Cpu, Floats,
    conv::{
        Conv, ConvPass, Operands,
        image::{Image, Patch, plane_pitch, span, tile_size},
        sweep::{Leg, Stripe, Sweep},
        target::Target,
    },
    pool::{Pool, Work, block, blocks, even_step, part},
    product::{Ahead, Base, Product, Rows, Steps},
    simd::Vector,
};

/// The fewest and the most target channels in a task.
const MIN_CHANNELS: usize = 32;
const MAX_CHANNELS: usize = 256;
/// Up to this many pixels, or more for a larger window, the weights outweigh the images.
const FEW_PIXELS: usize = 256;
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
    /// Whether a task takes every region, and packs its own weights. They then stay in its cache.
    own_weights: bool,
    /// Target channels in a task.
    share: usize,
    /// Regions down and across a sample, and in the batch.
    regions: [usize; 2],
    areas: usize,
    /// The most windows in a patch.
    tile: [usize; 2],
    work: Work,
}

/// What a task reads.
struct Inputs<'a, V> {
    source: Image<'a>,
    /// The source again, if the products take pairs of its channels.
    pairs: Option<ChannelPairs<'a>>,
    panels: Panels<V>,
    packed: &'a [f32],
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
        let narrowest = V::PANEL.max(MIN_CHANNELS);
        let own_weights = conv.batch * grid[0] * grid[1] <= FEW_PIXELS * conv.taps().min(4)
            && targets >= narrowest * cpu.threads();
        let shares = if own_weights {
            targets
        } else {
            (8 * cpu.threads()).div_ceil(areas.max(1))
        };
        let share = even_step(
            targets,
            (targets / shares).clamp(MIN_CHANNELS, MAX_CHANNELS),
            V::PANEL,
        );
        let tasks = targets.div_ceil(share) * if own_weights { 1 } else { areas };
        let mut work = Work::multiplying(tasks, &conv.products());
        if targets < V::LANES {
            work.cost = work.cost.saturating_mul(2);
        }
        Plan {
            cpu,
            sweeps,
            panels,
            pointwise: conv.is_pointwise(),
            own_weights,
            share,
            regions,
            areas,
            tile,
            work,
        }
    }

    pub fn scratch(&self) -> usize {
        self.packed_lens()[0] + self.cpu.pool.scratch(self.work, self.per_worker())
    }

    fn patch_len(&self) -> usize {
        let span = |sweep: Sweep, windows| span(windows, sweep.stride, sweep.most_taps());
        let pixels = span(self.sweeps[0], self.tile[0]) * span(self.sweeps[1], self.tile[1]);
        plane_pitch(pixels * self.panels.depth)
    }

    /// The room for packed weights: those that all tasks read, and a task's own.
    fn packed_lens(&self) -> [usize; 2] {
        match self.own_weights {
            true => [0, self.panels.of(0..self.share).len()],
            false => [self.panels.len(), 0],
        }
    }

    fn per_worker(&self) -> usize {
        let staged = self.tile[0] * self.tile[1] * self.share.min(self.panels.weights.targets);
        self.packed_lens()[1] + self.patch_len() + staged
    }

    pub fn run(
        &self,
        Operands {
            source,
            weight,
            target,
        }: Operands,
        scratch: &mut [f32],
    ) {
        let (pool, targets) = (&self.cpu.pool, self.panels.weights.targets);
        let pairs = ChannelPairs::new(self.cpu, source).filter(|_| !self.panels.dots);
        let (packed, scratch) = scratch.split_at_mut(self.packed_lens()[0]);
        if !self.own_weights {
            self.panels.pack(pool, weight, pairs.is_some(), packed);
        }
        let inputs = Inputs {
            source,
            pairs,
            panels: self.panels,
            packed,
        };
        pool.run_with(self.work, scratch, self.per_worker(), &|task, scratch| {
            if !self.own_weights {
                let channels = block(task / self.areas, self.share, targets);
                return self.run_area(&inputs, &target, task % self.areas, &channels, scratch);
            }
            let channels = block(task, self.share, targets);
            let panels = self.panels.of(channels.clone());
            let (packed, scratch) = scratch.split_at_mut(self.packed_lens()[1]);
            panels.pack(&Pool::CALLER, weight, pairs.is_some(), packed);
            let inputs = Inputs {
                panels,
                packed,
                ..inputs
            };
            (0..self.areas)
                .for_each(|area| self.run_area(&inputs, &target, area, &channels, scratch));
        });
    }

    fn run_area(
        &self,
        inputs: &Inputs<V>,
        target: &Target,
        area: usize,
        channels: &Range<usize>,
        scratch: &mut [f32],
    ) {
        let [down, across] = self.regions;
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
                    channels: channels.clone(),
                };
                self.compute(inputs, target, &block, scratch);
            }
        }
    }

    fn compute(&self, inputs: &Inputs<V>, target: &Target, block: &Block, scratch: &mut [f32]) {
        let ([down, across], [rows, columns]) = (self.sweeps, block.stripes);
        let (targets, channels) = (self.panels.weights.targets, block.channels.len());
        let pixel = (block.sample * down.size + rows.first) * across.size + columns.first;
        let first = pixel * targets + block.channels.start;
        let pitches = [down.phases * across.size * targets, across.phases * targets];

        let (buffer, staged) = scratch.split_at_mut(self.patch_len());
        let in_place = target.in_place(first);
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
        sums.base.row = target.bias(block.channels.clone()).as_ptr();
        for row in down.legs(rows) {
            for column in across.legs(columns) {
                self.add_windows(inputs, block, [row, column], &mut sums, buffer);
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
                        unsafe { target.store::<V>(first + y * pitches[0] + x * pitches[1], sums) };
                    }
                }
            },
        );
    }

    /// Adds a rectangle of windows to the block's sums.
    fn add_windows(
        &self,
        Inputs {
            source,
            pairs,
            panels,
            packed,
        }: &Inputs<V>,
        block: &Block,
        legs: [Leg; 2],
        sums: &mut Sums,
        buffer: &mut [f32],
    ) {
        let (sweeps, phases) = (self.sweeps, legs.map(|leg| leg.phase));
        let origin = [0, 1].map(|axis| sweeps[axis].source(phases[axis], legs[axis].first_window));
        let size =
            [0, 1].map(|axis| span(legs[axis].count, sweeps[axis].stride, phases[axis].taps));
        let per_term = if pairs.is_some() { 2 } else { 1 };
        for sources in blocks(0..source.channels, panels.depth) {
            let patch = Patch {
                sample: block.sample,
                origin,
                size,
                channels: sources.start / per_term..sources.end / per_term,
                group: sources.len() / per_term,
            };
            let run = phases[1].taps * patch.group;
            let (a, pitch) = match (source.data, pairs) {
                (Floats::F32(data), _) if self.pointwise => in_place(data, source.channels, &patch),
                (_, Some(pairs)) if self.pointwise => {
                    in_place(pairs.data, source.channels / 2, &patch)
                }
                _ => {
                    match pairs {
                        Some(pairs) => pairs.copy_patch::<V>(&patch, buffer),
                        None => source.copy_patch::<V>(&patch, buffer),
                    }
                    (buffer.as_ptr(), patch.group)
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
            let products = block.channels.len().div_ceil(V::PANEL);
            for (index, targets) in blocks(block.channels.clone(), V::PANEL).enumerate() {
                let (skipped, step) = (index * V::PANEL, panels.step(targets.len()));
                let b = packed
                    .as_ptr()
                    .wrapping_add(panels.at(phases, &sources, targets.start));
                let len = phases[0].taps * run * step;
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
                        true => source.ahead(&patch, 0, size[1]).part(index, products),
                        false => Ahead::new(b.wrapping_add(per_term * len), len),
                    },
                };
                // SAFETY: the patch spans every window, the panel was packed to this shape, and
                // the windows land only on the task's own block.
                unsafe {
                    match pairs {
                        Some(pairs) => (pairs.kernel)(&product, &rows),
                        None if panels.dots => product.run_dots::<V>(&rows, len),
                        None => product.run::<V>(&rows),
                    }
                }
            }
            sums.base = Base::matrix(sums.start);
        }
    }
}

/// Where a patch of a one-row image starts, and the distance between its pixels.
fn in_place<E>(data: &[E], channels: usize, patch: &Patch) -> (*const f32, usize) {
    let pixels = &data[patch.origin[1] as usize * channels..][..patch.size[1] * channels];
    (pixels[patch.channels.start..].as_ptr().cast(), channels)
}
