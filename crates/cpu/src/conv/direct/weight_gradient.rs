//! The weight gradient.
//!
//! Rows of the product are output channels, `k` runs over a tile of pixels, and columns are one
//! kernel row's taps and input channels, which are adjacent in a patch. Three input channels
//! therefore still fill the vectors, and three output channels are merely a shorter tile.

use std::{marker::PhantomData, ops::Range};

use crate::{
    Cpu,
    conv::{
        Conv,
        image::{Image, Patch, span, tile_size},
    },
    pool::{LINE, Shared, Work, block, blocks, even_step, part},
    product::{Base, Product, Rows, Steps, TILE_ROWS},
    simd::Vector,
};

/// The most output and input channels in a task.
const MAX_CHANNELS: [usize; 2] = [22 * TILE_ROWS, 64];
/// Small weights make few tasks, so the pixels are shared out too, up to about this many tasks.
/// Each share has its own copy of the gradient, and together those stay under `MAX_COPIES` elements.
const WANTED_TASKS: usize = 64;
const MAX_COPIES: usize = 1 << 20;

pub struct Plan<'a, V> {
    cpu: &'a Cpu,
    conv: &'a Conv,
    /// Output and input channels in a task.
    steps: [usize; 2],
    /// Input channels in a patch.
    depth: usize,
    tile: [usize; 2],
    /// Tiles down and across one sample.
    tiles: [usize; 2],
    /// Shares of the tiles. It fixes the order of the sums, so it must not follow the threads.
    shares: usize,
    work: Work,
    vector: PhantomData<fn() -> V>,
}

impl<'a, V: Vector> Plan<'a, V> {
    pub fn new(cpu: &'a Cpu, conv: &'a Conv) -> Self {
        let mut steps = [
            even_step(conv.out_channels, MAX_CHANNELS[0], TILE_ROWS),
            even_step(conv.in_channels, MAX_CHANNELS[1], V::PANEL),
        ];
        let (size, depth) = (conv.out_size(), conv.in_channels.min(V::PANEL));
        let tile = tile_size(size, conv.stride, conv.kernel, depth);
        let tiles = [0, 1].map(|axis| size[axis].div_ceil(tile[axis]));
        let blocks = |steps: [usize; 2]| {
            conv.out_channels.div_ceil(steps[0]) * conv.in_channels.div_ceil(steps[1])
        };
        // A share must do enough to pay for clearing and adding its copy.
        let by_pixels = conv.batch * size[0] * size[1] / 256;
        let shares = (WANTED_TASKS / blocks(steps))
            .min(MAX_COPIES / conv.weights())
            .min(by_pixels)
            .max(1);
        // A power of two divides evenly among the usual numbers of threads.
        let shares = 1 << shares.ilog2();
        // Sharing out channels changes no sum, so it may follow the threads.
        while shares * blocks(steps) < 4 * (cpu.threads() - 1) && steps[0] > 6 * TILE_ROWS {
            steps[0] = (steps[0] / 2).next_multiple_of(TILE_ROWS);
        }
        let mut work = Work::multiplying(shares * blocks(steps), &conv.products());
        if conv.out_channels < TILE_ROWS {
            work.cost = work.cost.saturating_mul(2);
        }
        Plan {
            cpu,
            conv,
            steps,
            depth,
            tile,
            tiles,
            shares,
            work,
            vector: PhantomData,
        }
    }

    pub fn scratch(&self) -> usize {
        self.copies_len() + self.cpu.pool.scratch(self.work, self.per_worker())
    }

    fn copies_len(&self) -> usize {
        let copies = if self.shares > 1 { self.shares } else { 0 };
        (copies * self.conv.weights()).next_multiple_of(LINE)
    }

    /// The micro-kernel reads whole vectors, and so a little beyond the last pixel.
    fn patch_len(&self) -> usize {
        let [height, width] = self.patch_size(self.tile);
        (height * width * self.depth + V::LANES).next_multiple_of(LINE)
    }

    fn per_worker(&self) -> usize {
        self.patch_len() + self.tile[0] * self.tile[1] * self.steps[0]
    }

    fn patch_size(&self, tile: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| span(tile[axis], self.conv.stride[axis], self.conv.kernel[axis]))
    }

    pub fn run(&self, x: Image, dy: Image, dweight: &mut [f32], scratch: &mut [f32]) {
        let (conv, weights) = (self.conv, dweight.len());
        let (copies, scratch) = scratch.split_at_mut(self.copies_len());
        let out = Shared::new(if self.shares > 1 {
            &mut *copies
        } else {
            &mut *dweight
        });
        let blocks = self.work.tasks / self.shares;
        let across = conv.in_channels.div_ceil(self.steps[1]);
        let [rows, columns] = self.tiles;
        self.cpu
            .pool
            .run_with(self.work, scratch, self.per_worker(), &|task, scratch| {
                let share = task / blocks;
                let tiles = part(share, self.shares, conv.batch * rows * columns);
                for index in tiles.clone() {
                    let tile = Tile {
                        sample: index / columns / rows,
                        pixels: [
                            part(index / columns % rows, rows, dy.size[0]),
                            part(index % columns, columns, dy.size[1]),
                        ],
                        outputs: block(task % blocks / across, self.steps[0], conv.out_channels),
                        inputs: block(task % across, self.steps[1], conv.in_channels),
                        accumulate: index > tiles.start,
                    };
                    // SAFETY: these channels of this share's copy are the task's.
                    unsafe { self.add_tile(x, dy, &tile, out.at(share * weights), scratch) };
                }
            });
        if self.shares > 1 {
            self.cpu.pool.chunks(dweight, self.shares, &|start, total| {
                total.copy_from_slice(&copies[start..][..total.len()]);
                for share in 1..self.shares {
                    let copy = &copies[share * weights + start..];
                    total
                        .iter_mut()
                        .zip(copy)
                        .for_each(|(total, term)| *total += term);
                }
            });
        }
    }

    /// # Safety
    /// `gradient` must have the shape of the weights, and no other task may use the tile's channels.
    unsafe fn add_tile(
        &self,
        x: Image,
        dy: Image,
        tile: &Tile,
        gradient: *mut f32,
        scratch: &mut [f32],
    ) {
        let Conv {
            kernel,
            stride,
            padding,
            in_channels,
            ..
        } = *self.conv;
        let (buffer, packed) = scratch.split_at_mut(self.patch_len());
        let [height, width] = [0, 1].map(|axis| tile.pixels[axis].len());
        tile.pack(dy, packed);
        let rows = Rows::new(tile.outputs.len(), |row| {
            let start = row / TILE_ROWS * TILE_ROWS * height * width + row % TILE_ROWS;
            [
                start,
                (tile.outputs.start + row) * self.conv.taps() * in_channels,
            ]
        });
        let size = self.patch_size([height, width]);
        let origin = [0, 1]
            .map(|axis| (tile.pixels[axis].start * stride[axis]) as isize - padding[axis] as isize);
        for inputs in blocks(tile.inputs.clone(), self.depth) {
            let (depth, first) = (inputs.len(), inputs.start);
            x.copy_patch::<V>(
                &Patch {
                    sample: tile.sample,
                    origin,
                    size,
                    channels: inputs,
                },
                buffer,
            );
            // Neighbouring taps are adjacent in the gradient only if the patch has every channel.
            let joined = if depth == in_channels { kernel[1] } else { 1 };
            for tap in (0..self.conv.taps()).step_by(joined) {
                let corner = (tap / kernel[1] * size[1] + tap % kernel[1]) * depth;
                for columns in blocks(0..joined * depth, V::PANEL) {
                    let product = Product {
                        a: packed.as_ptr(),
                        b: buffer[corner + columns.start..].as_ptr(),
                        c: gradient.wrapping_add(tap * in_channels + first + columns.start),
                        columns: columns.len(),
                        outer: Steps {
                            count: height,
                            a: width * TILE_ROWS,
                            b: stride[0] * size[1] * depth,
                        },
                        inner: Steps {
                            count: width,
                            a: TILE_ROWS,
                            b: stride[1] * depth,
                        },
                        base: Base::existing_if(tile.accumulate),
                    };
                    // SAFETY: A was just packed, the patch spans every window with a vector to
                    // spare, and the caller vouches for C.
                    unsafe { product.run::<V>(&rows) };
                }
            }
        }
    }
}

/// A rectangle of output pixels, and the channels whose weights a task computes from it.
struct Tile {
    sample: usize,
    pixels: [Range<usize>; 2],
    outputs: Range<usize>,
    inputs: Range<usize>,
    accumulate: bool,
}

impl Tile {
    /// Lays out the tile of `dy` as `[group of channels, pixel, TILE_ROWS]`.
    fn pack(&self, dy: Image, packed: &mut [f32]) {
        let count = self.pixels[0].len() * self.pixels[1].len();
        let packed = packed.as_chunks_mut::<TILE_ROWS>().0;
        let mut pixel = 0;
        for row in self.pixels[0].clone() {
            for column in self.pixels[1].clone() {
                let values = &dy.data[dy.offset(self.sample, row, column)..][self.outputs.clone()];
                let (groups, rest) = values.as_chunks::<TILE_ROWS>();
                for (index, group) in groups.iter().enumerate() {
                    packed[index * count + pixel] = *group;
                }
                if !rest.is_empty() {
                    packed[groups.len() * count + pixel] =
                        std::array::from_fn(|i| *rest.get(i).unwrap_or(&0.0));
                }
                pixel += 1;
            }
        }
    }
}
