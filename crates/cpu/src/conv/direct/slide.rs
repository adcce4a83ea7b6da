//! The forward pass and the input gradient.
//!
//! A task owns a region of the target and some of its channels. It copies the patch of the source
//! that the region sees, and the micro-kernel reads the windows from there as they overlap.

use std::{marker::PhantomData, ops::Range};

use crate::{
    Cpu,
    conv::{
        Conv, ConvPass, Operands,
        image::{Patch, span, tile_size},
        sweep::{Phase, Sweep},
        weights::Weights,
    },
    pool::{LINE, Shared, Work, block, blocks, even_step, part},
    product::{Base, MAX_ROWS, Product, Rows, Steps, ZEROS, copy},
    simd::Vector,
};

/// Terms summed in registers at a time, so that a panel of weights stays in the cache.
const MAX_DEPTH: usize = 768;
/// The same for the dot-product kernel, whose panels are thin and whose sums are dear to finish.
const MAX_DOT_DEPTH: usize = 2048;
const MAX_CHANNELS: usize = 256;

pub struct Plan<'a, V> {
    cpu: &'a Cpu,
    sweeps: [Sweep; 2],
    weights: Weights,
    /// Source channels in a patch, and target channels in a task.
    steps: [usize; 2],
    /// Whether the target has so few channels that the dot-product kernel is faster.
    dots: bool,
    regions: [usize; 2],
    /// The most windows in a patch.
    tile: [usize; 2],
    work: Work,
    vector: PhantomData<fn() -> V>,
}

/// The part of the target that a task owns.
struct Region {
    sample: usize,
    pixels: [Range<usize>; 2],
    channels: Range<usize>,
}

impl Region {
    fn bias<'a>(&self, operands: Operands<'a>) -> &'a [f32] {
        let channels = self.channels.clone();
        operands
            .bias
            .map_or(&ZEROS[..channels.len()], |bias| &bias[channels])
    }
}

impl<'a, V: Vector> Plan<'a, V> {
    pub fn new(cpu: &'a Cpu, conv: &Conv, pass: ConvPass) -> Self {
        let sweeps = Sweep::both(conv, pass);
        let weights = Weights::new(conv, pass);
        let Weights {
            sources, targets, ..
        } = weights;
        let taps = sweeps.map(|sweep| sweep.most_taps());
        let depth_for = |terms: usize| {
            let limit = (terms / (taps[0] * taps[1]) / LINE * LINE).clamp(LINE, MAX_CHANNELS);
            even_step(sources, limit, LINE).min(sources)
        };
        // Compare the two kernels' instructions for one pixel. A horizontal sum is worth eight.
        let run = taps[1] * depth_for(MAX_DOT_DEPTH);
        let dots =
            targets < V::LANES && targets * (taps[0] * run.div_ceil(V::LANES) + 8) < taps[0] * run;
        let depth = depth_for(if dots { MAX_DOT_DEPTH } else { MAX_DEPTH });

        let grid = sweeps.map(|sweep| sweep.size.div_ceil(sweep.phases));
        let tile = tile_size(grid, sweeps.map(|sweep| sweep.stride), taps, depth);
        let regions = [0, 1].map(|axis| sweeps[axis].regions(tile[axis]));
        // Leave room for the usual mirrored positions, so that an outer region is still one patch.
        let [height, width] = [0, 1].map(|axis| tile[axis] + (2 * sweeps[axis].mirrored).min(4));

        // Sharing out channels changes no sum, so it alone may follow the batch and the threads.
        let areas = conv.batch * regions[0] * regions[1];
        let shares = (8 * cpu.threads()).div_ceil(areas.max(1));
        let share = even_step(
            targets,
            (targets / shares).clamp(32, MAX_CHANNELS),
            V::PANEL,
        );
        let mut work = Work::multiplying(areas * targets.div_ceil(share), &conv.products());
        work.cost = work
            .cost
            .saturating_mul(if targets < V::LANES { 2 } else { 1 });
        Plan {
            cpu,
            sweeps,
            weights,
            steps: [depth, share],
            dots,
            regions,
            tile: [height, width.min(MAX_ROWS / height)],
            work,
            vector: PhantomData,
        }
    }

    pub fn scratch(&self) -> usize {
        self.packed_len() + self.cpu.pool.scratch(self.work, self.patch_len())
    }

    pub fn run(&self, operands: Operands, scratch: &mut [f32]) {
        let (packed, scratch) = scratch.split_at_mut(self.packed_len());
        self.pack(operands.weight, packed);
        let ([down, across], targets) = (self.regions, self.weights.targets);
        let shares = targets.div_ceil(self.steps[1]);
        self.cpu
            .pool
            .run_with(self.work, scratch, self.patch_len(), &|task, patch| {
                let area = task / shares;
                let region = Region {
                    sample: area / across / down,
                    pixels: [
                        part(area / across % down, down, self.sweeps[0].size),
                        part(area % across, across, self.sweeps[1].size),
                    ],
                    channels: block(task % shares, self.steps[1], targets),
                };
                if !self.covers_once(&region) {
                    self.start_from_bias(operands, &region);
                }
                for phases in self.phases() {
                    let [rows, columns] = [0, 1].map(|axis| {
                        let windows = self.sweeps[axis].windows(phases[axis], &region.pixels[axis]);
                        let step = even_step(windows.len(), self.tile[axis], 1);
                        blocks(windows, step)
                    });
                    for rows in rows {
                        for columns in columns.clone() {
                            self.add_windows(
                                operands,
                                packed,
                                &region,
                                phases,
                                [rows.clone(), columns],
                                patch,
                            );
                        }
                    }
                }
            });
    }

    fn phases(&self) -> impl Iterator<Item = [Phase; 2]> {
        let [down, across] = &self.sweeps;
        down.phases()
            .flat_map(|row| across.phases().map(move |column| [row, column]))
    }

    fn patch_len(&self) -> usize {
        let span = |sweep: Sweep, windows| span(windows, sweep.stride, sweep.most_taps());
        span(self.sweeps[0], self.tile[0]) * span(self.sweeps[1], self.tile[1]) * self.steps[0]
    }

    /// Weights of one target channel.
    fn terms(&self) -> usize {
        self.sweeps[0].kernel * self.sweeps[1].kernel * self.weights.sources
    }

    /// The row length of a packed panel with this many columns.
    fn pitch(&self, columns: usize) -> usize {
        if self.dots {
            columns
        } else {
            columns.next_multiple_of(V::LANES)
        }
    }

    fn packed_len(&self) -> usize {
        (self.pitch(self.weights.targets) * self.terms()).next_multiple_of(LINE)
    }

    /// Where a block of packed weights starts. The order is phase, block of source channels, panel
    /// of target channels, tap, source channel, target channel: the order in which they are read.
    fn packed_at(&self, [row, column]: [Phase; 2], sources: &Range<usize>, target: usize) -> usize {
        let earlier = row.earlier_taps * self.sweeps[1].kernel + row.taps * column.earlier_taps;
        let taps = row.taps * column.taps;
        (earlier * self.weights.sources + taps * sources.start) * self.pitch(self.weights.targets)
            + taps * sources.len() * target
    }

    fn pack(&self, weight: &[f32], packed: &mut [f32]) {
        let Weights {
            sources, targets, ..
        } = self.weights;
        let width = if self.dots { 1 } else { V::PANEL };
        let panels = targets.div_ceil(width);
        let work = Work {
            tasks: panels * sources.div_ceil(self.steps[0]),
            cost: 2 * weight.len(),
        };
        let packed = Shared::new(packed);
        self.cpu.pool.run(work, &|task| {
            let sources = block(task / panels, self.steps[0], sources);
            let targets = block(task % panels, width, targets);
            let pitch = self.pitch(targets.len());
            for phases @ [row, column] in self.phases() {
                let start = self.packed_at(phases, &sources, targets.start);
                let len = row.taps * column.taps * sources.len() * pitch;
                // SAFETY: every phase, block and panel has its own part of the packed weights.
                let panel = unsafe { packed.slice(start..start + len) };
                self.weights.pack::<V>(
                    weight,
                    (&self.sweeps, phases),
                    [&sources, &targets],
                    panel,
                    pitch,
                );
            }
        });
    }

    /// The index of a target pixel's first channel.
    fn offset(&self, sample: usize, row: usize, column: usize) -> usize {
        ((sample * self.sweeps[0].size + row) * self.sweeps[1].size + column) * self.weights.targets
    }

    /// Whether exactly one window lands on each pixel, so that none needs a value beforehand.
    fn covers_once(&self, region: &Region) -> bool {
        self.sweeps
            .iter()
            .zip(&region.pixels)
            .all(|(sweep, pixels)| sweep.covers_once(pixels))
    }

    fn start_from_bias(&self, operands: Operands, region: &Region) {
        let bias = region.bias(operands);
        V::enter(
            #[inline(always)]
            || {
                for row in region.pixels[0].clone() {
                    for column in region.pixels[1].clone() {
                        let start = self.offset(region.sample, row, column) + region.channels.start;
                        // SAFETY: these channels of this pixel are the task's.
                        unsafe { copy::<V>(bias.as_ptr(), operands.target.at(start), bias.len()) };
                    }
                }
            },
        );
    }

    /// Adds a rectangle of one phase's windows to the target.
    fn add_windows(
        &self,
        operands: Operands,
        packed: &[f32],
        region: &Region,
        phases: [Phase; 2],
        windows: [Range<usize>; 2],
        buffer: &mut [f32],
    ) {
        let [down, across] = self.sweeps;
        let origin = [0, 1].map(|axis| self.sweeps[axis].source(phases[axis], windows[axis].start));
        let size = [0, 1].map(|axis| {
            span(
                windows[axis].len(),
                self.sweeps[axis].stride,
                phases[axis].taps,
            )
        });
        for sources in blocks(0..self.weights.sources, self.steps[0]) {
            let (depth, run) = (sources.len(), phases[1].taps * sources.len());
            let patch = Patch {
                sample: region.sample,
                origin,
                size,
                channels: sources.clone(),
            };
            operands.source.copy_patch::<V>(&patch, buffer);
            let rows = Rows::grid(
                [windows[0].len(), windows[1].len()],
                |y| {
                    let row = down.target(phases[0], windows[0].start + y);
                    [
                        y * down.stride * size[1] * depth,
                        self.offset(region.sample, row, 0),
                    ]
                },
                |x| {
                    let column = across.target(phases[1], windows[1].start + x);
                    [x * across.stride * depth, self.offset(0, 0, column)]
                },
            );
            for targets in blocks(region.channels.clone(), V::PANEL) {
                let pitch = if self.dots {
                    1
                } else {
                    self.pitch(targets.len())
                };
                let product = Product {
                    a: buffer.as_ptr(),
                    b: packed[self.packed_at(phases, &sources, targets.start)..].as_ptr(),
                    c: operands.target.at(targets.start),
                    columns: targets.len(),
                    outer: Steps {
                        count: phases[0].taps,
                        a: size[1] * depth,
                        b: run * pitch,
                    },
                    inner: Steps {
                        count: run,
                        a: 1,
                        b: pitch,
                    },
                    base: match sources.start == 0 && self.covers_once(region) {
                        true => Base::Row(
                            region.bias(operands)[targets.start - region.channels.start..].as_ptr(),
                        ),
                        false => Base::Existing,
                    },
                };
                // SAFETY: the patch spans every window, the panel was packed to this shape, and
                // the windows land only on the task's own region.
                unsafe {
                    match self.dots {
                        true => product.run_dots::<V>(&rows, phases[0].taps * run),
                        false => product.run::<V>(&rows),
                    }
                }
            }
        }
    }
}
