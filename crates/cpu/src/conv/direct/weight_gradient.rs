//! The weight gradient.
//!
//! A task owns some channels of each side, and a partition of the tiles.

use std::{marker::PhantomData, ops::Range};

use super::{sides::Sides, tile::Tile};
use crate::{
    Cpu,
    conv::{
        Conv, Gradients,
        image::{Image, depthwise_tile_size, tile_size},
        partitions::{Copies, Partitions},
    },
    pool::{LINE, Work, block, even_step, part},
    product::Matrix,
    simd::Vector,
};

/// Small weights make few tasks, so the pixels are shared out too, up to about this many tasks.
const WANTED_TASKS: usize = 64;
/// The pixels that pay for writing a partition's copy and adding it to the others.
const MIN_PARTITION: usize = 1024;
/// Pixels in a tile, so that what one register tile reads stays in the first-level cache.
const PIXELS: usize = 128;
/// The most channels of each side in a task: with one tap, and with several.
const MAX_CHANNELS: usize = 256;
const MAX_ROW_CHANNELS: usize = 128;
const MAX_COLUMN_CHANNELS: usize = 64;

pub struct Plan<'a, V> {
    cpu: &'a Cpu,
    conv: &'a Conv,
    sides: Sides,
    /// The channels of the rows and of the columns in a task.
    steps: [usize; 2],
    tile: [usize; 2],
    /// Tiles down and across one grid.
    tiles: [usize; 2],
    partitions: Partitions,
    work: Work,
    vector: PhantomData<fn() -> V>,
}

impl<'a, V: Vector> Plan<'a, V> {
    pub fn new(cpu: &'a Cpu, conv: &'a Conv) -> Self {
        let sides = Sides::new::<V>(conv);
        let Sides {
            grid,
            stripes,
            rows,
            columns,
            ..
        } = sides;
        let limits = match conv.taps() {
            _ if sides.depthwise => [1, MAX_CHANNELS],
            1 => [MAX_CHANNELS, MAX_CHANNELS],
            _ => [MAX_ROW_CHANNELS, MAX_COLUMN_CHANNELS],
        };
        let mut steps = [
            even_step(rows.channels, limits[0], LINE),
            even_step(columns.channels, limits[1], V::PANEL),
        ];
        let (windowed, step) = if sides.transposed || rows.taps() > 1 {
            (rows, steps[0])
        } else {
            (columns, steps[1])
        };
        let (stride, kernel) = (windowed.stride, windowed.kernel);
        let mut tile = match sides.depthwise {
            true => depthwise_tile_size(grid, stride, kernel),
            false => tile_size(grid, PIXELS, stride, kernel, step.min(windowed.channels)),
        };
        // An even width lets pixels go in pairs.
        tile[1] = even_step(grid[1], tile[1], tile[1].min(2));
        let blocks = |steps: [usize; 2]| {
            rows.channels.div_ceil(steps[0]) * columns.channels.div_ceil(steps[1])
        };
        let by_pixels = conv.batch * stripes[0] * stripes[1] * grid[0] * grid[1] / MIN_PARTITION;
        let partitions = Partitions::new(conv, by_pixels.min(WANTED_TASKS / blocks(steps)));
        // Sharing out channels changes no sum, so it may follow the threads.
        while partitions.count * blocks(steps) < 4 * (cpu.threads() - 1)
            && steps[0].max(steps[1]) > 64
        {
            let wider = usize::from(steps[1] >= steps[0]);
            steps[wider] = (steps[wider] / 2).next_multiple_of([LINE, V::PANEL][wider]);
        }
        Plan {
            cpu,
            conv,
            sides,
            steps,
            tile,
            tiles: [0, 1].map(|axis| grid[axis].div_ceil(tile[axis])),
            partitions,
            work: Work::multiplying(partitions.count * blocks(steps), &conv.products()),
            vector: PhantomData,
        }
    }

    pub fn scratch(&self) -> usize {
        let tasks = self
            .cpu
            .pool
            .scratch(self.work, self.patch_lens().iter().sum());
        let transposing = if self.sides.transposed {
            self.conv.weights()
        } else {
            0
        };
        transposing.max(self.partitions.scratch() + tasks)
    }

    /// The micro-kernel reads whole vectors, and so a little beyond the last pixel.
    fn patch_lens(&self) -> [usize; 2] {
        let pixels = [0, 1].map(|axis| self.sides.pixels(axis, 0, 0..self.tile[axis]));
        let patches = self.sides.patches::<V>((0, pixels), &self.channels(0));
        patches.map(|patch| patch.len() + LINE)
    }

    /// Each side's channels in block number `index`.
    fn channels(&self, index: usize) -> [Range<usize>; 2] {
        let (rows, columns) = (self.sides.rows.channels, self.sides.columns.channels);
        let across = columns.div_ceil(self.steps[1]);
        [
            block(index / across, self.steps[0], rows),
            block(index % across, self.steps[1], columns),
        ]
    }

    pub fn run(&self, mut images: [Image; 2], mut gradients: Gradients, scratch: &mut [f32]) {
        if !self.sides.transposed {
            images.reverse();
        }
        self.partitions
            .sum(self.cpu, &mut gradients, scratch, &|copies, scratch| {
                let each = self.patch_lens().iter().sum();
                self.cpu
                    .pool
                    .run_with(self.work, scratch, each, &|task, scratch| {
                        self.run_task(task, images, copies, scratch);
                    });
            });
        if self.sides.transposed {
            let (data, outputs) = (
                &mut scratch[..gradients.weight.len()],
                self.conv.out_channels,
            );
            data.copy_from_slice(gradients.weight);
            let shape = [outputs, data.len() / outputs];
            Matrix {
                data,
                shape,
                strides: [1, outputs],
            }
            .pack::<V>(gradients.weight, shape[1]);
        }
    }

    fn run_task(&self, task: usize, images: [Image; 2], copies: Copies, scratch: &mut [f32]) {
        let (blocks, [down, across]) = (self.work.tasks / self.partitions.count, self.tiles);
        let (partition, channels) = (task / blocks, self.channels(task % blocks));
        let dy = usize::from(self.sides.transposed);
        let mut bias = match channels[1 - dy].start {
            // SAFETY: one task of each partition has these output channels and the first input channel.
            0 => unsafe { copies.bias(partition, &channels[dy]) },
            _ => None,
        };
        let (first, second) = scratch.split_at_mut(self.patch_lens()[0]);
        let (sides, stripes) = (&self.sides, self.sides.stripes);
        let grids = self.conv.batch * stripes[0] * stripes[1];
        let tiles = part(partition, self.partitions.count, grids * down * across);
        for index in tiles.clone() {
            let grid = index / across / down;
            let rows = part(index / across % down, down, sides.grid[0]);
            let columns = block(index % across, self.tile[1], sides.grid[1]);
            let pixels = [
                sides.pixels(0, grid / stripes[1] % stripes[0], rows),
                sides.pixels(1, grid % stripes[1], columns),
            ];
            let place = (grid / stripes[1] / stripes[0], pixels);
            let tile = Tile::copy::<V>(&self.sides, images, place, &channels, [first, second]);
            if let Some(bias) = &mut bias {
                tile.add_to_bias::<V>(bias);
            }
            let accumulate = index > tiles.start;
            // SAFETY: these channels of this partition's copy are the task's.
            unsafe { tile.add_to_weight::<V>(self.cpu.isa, copies.weight(partition), accumulate) };
        }
    }
}
