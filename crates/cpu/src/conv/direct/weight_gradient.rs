//! The weight gradient.
//!
//! A task owns some channels of each side, and a share of the pixels. It copies a tile of both
//! images at a time, and the product's `k` runs over that tile.

use std::{marker::PhantomData, ops::Range};

use super::{
    pairs::pair_pixels,
    sides::{Side, Sides},
};
use crate::{
    Cpu, Floats,
    conv::{
        Conv, Gradients,
        image::{Image, Patch, tile_size},
        shares::{Copies, Shares},
    },
    pool::{LINE, Work, block, blocks, even_step, part},
    product::{Ahead, Base, Kernel, MAX_ROWS, Matrix, Product, Rows, Steps},
    simd::Vector,
};

/// Small weights make few tasks, so the pixels are shared out too, up to about this many tasks.
const WANTED_TASKS: usize = 64;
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
    shares: Shares,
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
        let mut tile = tile_size(
            grid,
            PIXELS,
            windowed.stride,
            windowed.kernel,
            step.min(windowed.channels),
        );
        // An even width lets pixels go in pairs.
        tile[1] = even_step(grid[1], tile[1], tile[1].min(2));
        let blocks = |steps: [usize; 2]| {
            rows.channels.div_ceil(steps[0]) * columns.channels.div_ceil(steps[1])
        };
        let by_pixels = conv.batch * grid[0] * grid[1] / MIN_SHARE;
        let shares = Shares::new(conv, by_pixels.min(WANTED_TASKS / blocks(steps)));
        // Sharing out channels changes no sum, so it may follow the threads.
        while shares.count * blocks(steps) < 4 * (cpu.threads() - 1) && steps[0].max(steps[1]) > 64
        {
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
            work: Work::multiplying(shares.count * blocks(steps), &conv.products()),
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
        transposing.max(self.shares.scratch() + tasks)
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

    pub fn run(&self, mut images: [Image; 2], mut gradients: Gradients, scratch: &mut [f32]) {
        if !self.sides.transposed {
            images.reverse();
        }
        self.shares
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
        let Sides {
            grid,
            rows,
            columns,
            transposed,
        } = self.sides;
        let (blocks, [down, across]) = (self.work.tasks / self.shares.count, self.tiles);
        let column_blocks = columns.channels.div_ceil(self.steps[1]);
        let share = task / blocks;
        let channels = [
            block(task % blocks / column_blocks, self.steps[0], rows.channels),
            block(task % column_blocks, self.steps[1], columns.channels),
        ];
        let [of_x, of_dy] = if transposed { [0, 1] } else { [1, 0] }.map(|side| &channels[side]);
        // SAFETY: one task of each share has these output channels and the first input channel.
        let mut bias = (of_x.start == 0)
            .then(|| unsafe { copies.bias(share, of_dy) })
            .flatten();
        let tiles = part(share, self.shares.count, self.conv.batch * down * across);
        for index in tiles.clone() {
            let tile = Tile {
                sample: index / across / down,
                pixels: [
                    part(index / across % down, down, grid[0]),
                    block(index % across, self.tile[1], grid[1]),
                ],
                channels: channels.clone(),
                accumulate: index > tiles.start,
            };
            // SAFETY: these channels of this share's copy are the task's.
            unsafe {
                self.add_tile(
                    images,
                    &tile,
                    copies.weight(share),
                    bias.as_deref_mut(),
                    scratch,
                )
            };
        }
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
        let [outer, mut inner] = [0, 1].map(|axis| Steps {
            count: size[axis],
            a: a[axis],
            b: b[axis],
        });
        let mut kernel: Kernel = Product::run::<V>;
        if let Some(paired) = Product::paired_kernel(self.cpu.isa)
            && images
                .iter()
                .all(|image| matches!(image.data, Floats::Bf16(_)))
            && inner.count.is_multiple_of(2)
        {
            V::enter(
                #[inline(always)]
                || {
                    pair_pixels(buffers[0], &patches[0], inner.a);
                    pair_pixels(buffers[1], &patches[1], inner.b);
                },
            );
            (kernel, inner) = (
                paired,
                Steps {
                    count: inner.count / 2,
                    a: 2 * inner.a,
                    b: 2 * inner.b,
                },
            );
        }
        let [channel_pitch, tap_pitch] = match transposed {
            true => [1, rows.channels],
            false => [self.conv.taps(), 1],
        }
        .map(|pitch| pitch * columns.channels);
        let products = tile.channels[1].len().div_ceil(V::PANEL) * columns.taps();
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
                        ahead: self.ahead(images, &patches, index * columns.taps() + tap, products),
                    };
                    // SAFETY: the patches span every window with a vector to spare, and the
                    // caller vouches for C.
                    unsafe { kernel(&product, &table) };
                }
            }
        }
    }

    /// What product number `index` of a tile prefetches: its part of the next tile's rows.
    fn ahead(
        &self,
        images: [Image; 2],
        patches: &[Patch; 2],
        index: usize,
        products: usize,
    ) -> Ahead {
        let rows = patches[0].size[0] + patches[1].size[0];
        let (side, row) = match (index % rows).checked_sub(patches[0].size[0]) {
            Some(row) => (1, row),
            None => (0, index % rows),
        };
        let shift = self.tile[1] * self.side(side).stride[1];
        images[side]
            .ahead(&patches[side], row, shift)
            .part(index / rows, (products / rows).max(1))
    }
}
