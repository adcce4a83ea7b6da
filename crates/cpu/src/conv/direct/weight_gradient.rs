//! The weight gradient.
//!
//! A task owns some channels of each side, and a share of the pixels. It copies a tile of both
//! images at a time, and the product's `k` runs over that tile.

use std::{marker::PhantomData, ops::Range};

use super::sides::{Side, Sides};
use crate::{
    Cpu,
    conv::{
        Conv, Gradients,
        image::{Image, tile_size},
    },
    pool::{LINE, Shared, Work, block, blocks, even_step, part},
    product::{Ahead, Base, MAX_ROWS, Matrix, Product, Rows, Steps},
    simd::Vector,
};

/// Small weights make few tasks, so the pixels are shared out too, up to about this many tasks.
/// Each share has its own copy of the gradient, and together those stay under `MAX_COPIES` elements.
const WANTED_TASKS: usize = 64;
const MAX_COPIES: usize = 1 << 20;
/// The pixels that pay for writing a share's copy and adding it to the others.
const MIN_SHARE: usize = 1024;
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
    /// Tiles down and across one sample.
    tiles: [usize; 2],
    /// Shares of the tiles. It fixes the order of the sums, so it must not follow the threads.
    shares: usize,
    work: Work,
    vector: PhantomData<fn() -> V>,
}

/// A rectangle of the grid, and the channels of the rows and of the columns that a task takes.
struct Tile {
    sample: usize,
    pixels: [Range<usize>; 2],
    channels: [Range<usize>; 2],
    accumulate: bool,
}

impl<'a, V: Vector> Plan<'a, V> {
    /// Channels that lie together in the patches of the rows and of the columns.
    const GROUPS: [usize; 2] = [LINE, V::PANEL];

    pub fn new(cpu: &'a Cpu, conv: &'a Conv) -> Self {
        let sides = Sides::new::<V>(conv);
        let Sides {
            grid,
            rows,
            columns,
            ..
        } = sides;
        let limits = match conv.taps() {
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
        let tile = tile_size(
            grid,
            PIXELS,
            windowed.stride,
            windowed.kernel,
            step.min(windowed.channels),
        );
        let blocks = |steps: [usize; 2]| {
            rows.channels.div_ceil(steps[0]) * columns.channels.div_ceil(steps[1])
        };
        let shares = (WANTED_TASKS / blocks(steps))
            .min(MAX_COPIES / conv.weights())
            .min(conv.batch * grid[0] * grid[1] / MIN_SHARE)
            .max(1);
        // A power of two divides evenly among the usual numbers of threads.
        let shares = 1 << shares.ilog2();
        // Sharing out channels changes no sum, so it may follow the threads.
        while shares * blocks(steps) < 4 * (cpu.threads() - 1) && steps[0].max(steps[1]) > 64 {
            let wider = usize::from(steps[1] >= steps[0]);
            steps[wider] = (steps[wider] / 2).next_multiple_of(Self::GROUPS[wider]);
        }
        Plan {
            cpu,
            conv,
            sides,
            steps,
            tile,
            tiles: [0, 1].map(|axis| grid[axis].div_ceil(tile[axis])),
            shares,
            work: Work::multiplying(shares * blocks(steps), &conv.products()),
            vector: PhantomData,
        }
    }

    pub fn scratch(&self) -> usize {
        let [rows, columns] = self.patch_lens();
        self.copies_lens().iter().sum::<usize>() + self.cpu.pool.scratch(self.work, rows + columns)
    }

    /// The room for every share's gradient of the weight and of the bias. A lone share of the
    /// right layout writes the weight's in place.
    fn copies_lens(&self) -> [usize; 2] {
        let in_place = self.shares == 1 && !self.sides.transposed;
        let weights = if in_place { 0 } else { self.conv.weights() };
        [weights, self.conv.out_channels].map(|len| (self.shares * len).next_multiple_of(LINE))
    }

    fn side(&self, index: usize) -> Side {
        [self.sides.rows, self.sides.columns][index]
    }

    /// The micro-kernel reads whole vectors, and so a little beyond the last pixel.
    fn patch_lens(&self) -> [usize; 2] {
        [0, 1].map(|index| {
            let (side, pixels) = (self.side(index), self.tile.map(|count| 0..count));
            let channels = 0..side.channels.min(self.steps[index]);
            side.patch((0, &pixels), channels, Self::GROUPS[index])
                .len()
                + LINE
        })
    }

    pub fn run(&self, mut images: [Image; 2], gradients: Gradients, scratch: &mut [f32]) {
        let Sides {
            grid,
            rows,
            columns,
            transposed,
        } = self.sides;
        let (weights, outputs) = (self.conv.weights(), self.conv.out_channels);
        let (copies, scratch) = scratch.split_at_mut(self.copies_lens()[0]);
        let (bias_copies, scratch) = scratch.split_at_mut(self.copies_lens()[1]);
        let out = Shared::new(if copies.is_empty() {
            &mut *gradients.weight
        } else {
            &mut *copies
        });
        bias_copies.fill(0.0);
        let bias = gradients.bias.as_ref().map(|_| Shared::new(bias_copies));
        if !transposed {
            images.reverse();
        }
        let (blocks, [down, across]) = (self.work.tasks / self.shares, self.tiles);
        let column_blocks = columns.channels.div_ceil(self.steps[1]);
        let job = |task: usize, scratch: &mut [f32]| {
            let share = task / blocks;
            let channels = [
                block(task % blocks / column_blocks, self.steps[0], rows.channels),
                block(task % column_blocks, self.steps[1], columns.channels),
            ];
            let [of_x, of_dy] =
                if transposed { [0, 1] } else { [1, 0] }.map(|side| &channels[side]);
            let mut bias = bias.filter(|_| of_x.start == 0).map(|bias| {
                // SAFETY: one task of each share has these output channels and the first input.
                unsafe { bias.slice(share * outputs + of_dy.start..share * outputs + of_dy.end) }
            });
            let tiles = part(share, self.shares, self.conv.batch * down * across);
            for index in tiles.clone() {
                let tile = Tile {
                    sample: index / across / down,
                    pixels: [
                        part(index / across % down, down, grid[0]),
                        part(index % across, across, grid[1]),
                    ],
                    channels: channels.clone(),
                    accumulate: index > tiles.start,
                };
                // SAFETY: these channels of this share's copy are the task's.
                unsafe {
                    self.add_tile(
                        images,
                        &tile,
                        out.at(share * weights),
                        bias.as_deref_mut(),
                        scratch,
                    )
                };
            }
        };
        self.cpu
            .pool
            .run_with(self.work, scratch, self.patch_lens().iter().sum(), &job);

        if let Some(bias) = gradients.bias {
            self.add_copies(bias_copies, bias);
        }
        if !copies.is_empty() {
            self.add_copies(copies, gradients.weight);
        }
        if transposed {
            copies[..weights].copy_from_slice(gradients.weight);
            let shape = [outputs, weights / outputs];
            let transpose = Matrix {
                data: copies,
                shape,
                strides: [1, outputs],
            };
            transpose.pack::<V>(gradients.weight, shape[1]);
        }
    }

    fn add_copies(&self, copies: &[f32], total: &mut [f32]) {
        let len = total.len();
        self.cpu.pool.chunks(total, self.shares, &|start, total| {
            total.copy_from_slice(&copies[start..][..total.len()]);
            for share in 1..self.shares {
                let terms = total.iter_mut().zip(&copies[share * len + start..]);
                terms.for_each(|(total, term)| *total += term);
            }
        });
    }

    /// # Safety
    /// `gradient` must be as long as the weights, and no other task may use the tile's channels.
    unsafe fn add_tile(
        &self,
        images: [Image; 2],
        tile: &Tile,
        gradient: *mut f32,
        bias: Option<&mut [f32]>,
        scratch: &mut [f32],
    ) {
        let Sides {
            rows,
            columns,
            transposed,
            ..
        } = self.sides;
        let buffers: [_; 2] = scratch.split_at_mut(self.patch_lens()[0]).into();
        let patches = [0, 1].map(|side| {
            let (pixels, channels) = ((tile.sample, &tile.pixels), tile.channels[side].clone());
            let patch = self.side(side).patch(pixels, channels, Self::GROUPS[side]);
            images[side].copy_patch::<V>(&patch, buffers[side]);
            patch
        });
        let size = [0, 1].map(|axis| tile.pixels[axis].len());
        if let Some(bias) = bias {
            let dy = usize::from(transposed);
            V::enter(
                #[inline(always)]
                || {
                    self.side(dy)
                        .add_channels(&patches[dy], buffers[dy], size, bias)
                },
            );
        }

        let (a, b) = (rows.pitches(&patches[0]), columns.pitches(&patches[1]));
        let [outer, inner] = [0, 1].map(|axis| Steps {
            count: size[axis],
            a: a[axis],
            b: b[axis],
        });
        let [channel_pitch, tap_pitch] = match transposed {
            true => [1, rows.channels],
            false => [self.conv.taps(), 1],
        }
        .map(|pitch| pitch * columns.channels);
        let panels = tile.channels[1].len().div_ceil(V::PANEL);
        let channels = &tile.channels[0];
        for taps in blocks(0..rows.taps(), MAX_ROWS / channels.len()) {
            let table = Rows::grid(
                [taps.len(), channels.len()],
                |y| {
                    [
                        rows.tap(&patches[0], taps.start + y),
                        (taps.start + y) * tap_pitch,
                    ]
                },
                |x| [patches[0].channel(x), (channels.start + x) * channel_pitch],
            );
            for (index, panel) in blocks(tile.channels[1].clone(), V::PANEL).enumerate() {
                for tap in 0..columns.taps() {
                    let b = patches[1].channel(index * V::PANEL) + columns.tap(&patches[1], tap);
                    let c = gradient.wrapping_add(tap * columns.channels + panel.start);
                    let product = Product {
                        a: buffers[0].as_ptr(),
                        b: buffers[1][b..].as_ptr(),
                        c,
                        columns: panel.len(),
                        outer,
                        inner,
                        base: Base::matrix_if(tile.accumulate, c),
                        ahead: match self.conv.is_pointwise() {
                            true => images[index % 2]
                                .ahead(tile.pixels[1].end, size[1])
                                .part(index / 2, panels.div_ceil(2)),
                            false => Ahead::following(buffers[1].as_ptr(), 0),
                        },
                    };
                    // SAFETY: the patches span every window with a vector to spare, and the
                    // caller vouches for C.
                    unsafe { product.run::<V>(&table) };
                }
            }
        }
    }
}
