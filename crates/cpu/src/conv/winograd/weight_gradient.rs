//! The weight gradient.
//!
//! Tiles are taken in rounds. A round's tiles of `x` and `dy` are transformed, and their products
//! are added to the gradient of the transformed weights, which is transformed back at the end.
//!
//! Where the weights are small, each thread does all that for its own partition of the tiles, and nothing
//! crosses between caches. Otherwise all threads work on each stage together.

use std::{marker::PhantomData, ops::Range};

use super::{Corner, POINTS, Planes, side, tile_count, tile_start, transform::transform_runs};
use crate::{
    Cpu,
    conv::{
        Conv, Gradients,
        image::Image,
        partitions::{Partitions, Pixels},
    },
    pool::{LINE, Pool, Shared, Work, block, blocks, even_step},
    product::{Ahead, Base, Kernel, Product, Rows, Steps, TILE_ROWS, fixed},
    simd::Vector,
};

/// The most tiles in a round, and the most tiles times channels, which comes to 6 MiB.
const MAX_TILES: usize = 64;
const MAX_TILE_CHANNELS: usize = 86 * 512;
/// Channels that lie together in a transformed tile: enough that writing them is not one cache miss
/// after another, and few enough that reading down a column stays in the first-level cache.
const GROUP: usize = 64;
/// The most output channels in one product.
const MAX_OUTPUTS: usize = 44 * TILE_ROWS;
/// Tiles, or output channels, that one task transforms.
const ROWS_PER_TASK: usize = 4;

/// Samples, and the numbers of tiles down and across them.
type Tiles = [Range<usize>; 3];

fn tiles_of(conv: &Conv, [samples, rows, columns]: Pixels) -> Tiles {
    let before = |axis: usize, pixel| tile_count(pixel, side(conv), conv.dilation[axis]);
    [
        samples,
        before(0, rows.start)..before(0, rows.end),
        before(1, columns.start)..before(1, columns.end),
    ]
}

fn count(tiles: &Tiles) -> usize {
    tiles.iter().map(Range::len).product()
}

pub struct Plan<'a, V> {
    cpu: &'a Cpu,
    conv: &'a Conv,
    /// A round's transformed `x` and `dy`, with a row for each tile.
    inputs: Planes,
    outputs: Planes,
    /// The transformed gradient, with a row for each output channel.
    gradient: Planes,
    fixed_point: Option<Kernel>,
    partitions: Partitions,
    /// The partitions as tasks, if there are enough to keep every thread busy.
    apart: Option<Work>,
    vector: PhantomData<fn() -> V>,
}

impl<'a, V: Vector> Plan<'a, V> {
    pub fn new(
        cpu: &'a Cpu,
        conv: &'a Conv,
        whole: &Conv,
        partitions: Partitions,
        fixed_point: Option<Kernel>,
    ) -> Self {
        // The round fixes the order of the sums, so it goes by the whole.
        let limit = MAX_TILE_CHANNELS / (whole.in_channels + whole.out_channels);
        let tiles = tiles_of(conv, partitions.size().map(|len| 0..len));
        let round = even_step(count(&tiles), limit.min(MAX_TILES), 1).max(fixed::len(1));
        Plan {
            cpu,
            conv,
            inputs: Planes::new(round, conv.in_channels, GROUP),
            outputs: Planes::new(round, conv.out_channels, GROUP),
            gradient: Planes::new(conv.out_channels, conv.in_channels, V::PANEL),
            fixed_point,
            apart: (partitions.wave >= cpu.threads())
                .then(|| Work::multiplying(partitions.wave, &conv.products())),
            partitions,
            vector: PhantomData,
        }
    }

    pub fn scratch(&self) -> usize {
        let each = self.per_partition();
        self.partitions.scratch()
            + self
                .apart
                .map_or(each, |work| self.cpu.pool.scratch(work, each))
    }

    fn per_partition(&self) -> usize {
        self.inputs.len() + self.outputs_len() + self.gradient.len()
    }

    /// With the plane of the tiles' sums.
    fn outputs_len(&self) -> usize {
        self.outputs.len() + self.outputs.pitch
    }

    pub fn run(&self, images: [Image; 2], mut gradients: Gradients, scratch: &mut [f32]) {
        self.partitions.sum(
            self.cpu,
            &mut gradients,
            scratch,
            &|wave, copies, scratch| {
                let run = |pool: &Pool, copy: usize, scratch: &mut [f32]| {
                    let tiles = tiles_of(self.conv, self.partitions.pixels(wave.start + copy));
                    // SAFETY: each copy is made once.
                    self.run_tiles(pool, &tiles, images, unsafe { copies.whole(copy) }, scratch);
                };
                let (pool, tasks) = (&self.cpu.pool, wave.len());
                match self.apart {
                    Some(work) => pool.run_with(
                        Work { tasks, ..work },
                        scratch,
                        self.per_partition(),
                        &|copy, scratch| run(&Pool::CALLER, copy, scratch),
                    ),
                    None => (0..tasks).for_each(|copy| run(pool, copy, scratch)),
                }
            },
        );
    }

    fn run_tiles(
        &self,
        pool: &Pool,
        tiles: &Tiles,
        images: [Image; 2],
        mut gradients: Gradients,
        scratch: &mut [f32],
    ) {
        let (inputs, scratch) = scratch.split_at_mut(self.inputs.len());
        let (outputs, scratch) = scratch.split_at_mut(self.outputs_len());
        let gradient = &mut scratch[..self.gradient.len()];
        for round in blocks(0..count(tiles), self.inputs.rows) {
            self.transform_tiles(
                pool,
                (tiles, &round),
                images,
                [Shared::new(inputs), Shared::new(outputs)],
            );
            self.multiply(
                pool,
                (round.len(), round.start > 0),
                [Shared::new(inputs), Shared::new(outputs)],
                Shared::new(gradient),
            );
            if let Some(bias) = &mut gradients.bias {
                self.add_tile_sums(round.len(), outputs, bias);
            }
        }
        self.transform_back(pool, gradient, Shared::new(gradients.weight));
    }

    /// Adds a round's part of the bias's gradient.
    fn add_tile_sums(&self, tiles: usize, outputs: &[f32], bias: &mut [f32]) {
        let plane = &outputs[self.outputs.len()..];
        for (group, totals) in bias.chunks_mut(GROUP).enumerate() {
            let mut sums = [0.0; GROUP];
            for tile in plane[self.outputs.at(0, group * GROUP)..]
                .chunks(self.outputs.width)
                .take(tiles)
            {
                sums.iter_mut()
                    .zip(tile)
                    .for_each(|(sum, term)| *sum += term);
            }
            totals
                .iter_mut()
                .zip(sums)
                .for_each(|(total, sum)| *total += sum);
        }
    }

    fn transform_tiles(
        &self,
        pool: &Pool,
        ([samples, rows, columns], round): (&Tiles, &Range<usize>),
        [x, dy]: [Image; 2],
        [inputs, outputs]: [Shared; 2],
    ) {
        let ([down, across], side) = ([rows.len(), columns.len()], side(self.conv));
        let work = Work {
            tasks: round.len().div_ceil(ROWS_PER_TASK),
            cost: round.len() * POINTS * (x.channels + dy.channels),
        };
        pool.run(work, &|task| {
            for row in block(task, ROWS_PER_TASK, round.len()) {
                let tile = round.start + row;
                let (sample, gap) = (samples.start + tile / across / down, self.conv.dilation);
                let place = [
                    rows.start + tile / across % down,
                    columns.start + tile % across,
                ];
                let origin = [0, 1].map(|axis| tile_start(place[axis], side, gap[axis]) as isize);
                let corner = Corner {
                    sample,
                    origin,
                    gap,
                    side,
                };
                let origin = [0, 1].map(|axis| origin[axis] - self.conv.padding[axis] as isize);
                // SAFETY: the buffers have these layouts, and the row is the task's.
                unsafe {
                    self.inputs
                        .fill_row::<V, 6>(inputs.at(0), row, x, Corner { origin, ..corner });
                    match side {
                        3 => self
                            .outputs
                            .fill_row::<V, 3>(outputs.at(0), row, dy, corner),
                        _ => self
                            .outputs
                            .fill_row::<V, 4>(outputs.at(0), row, dy, corner),
                    }
                }
            }
        });
    }

    fn multiply(
        &self,
        pool: &Pool,
        (tiles, accumulate): (usize, bool),
        [inputs, outputs]: [Shared; 2],
        gradient: Shared,
    ) {
        let Conv {
            in_channels,
            out_channels,
            ..
        } = *self.conv;
        let fair = POINTS * out_channels / (4 * pool.threads());
        let step = even_step(
            out_channels,
            fair.clamp(4 * TILE_ROWS, MAX_OUTPUTS),
            TILE_ROWS,
        );
        // A point is rounded in place, so one task must have all of it.
        let share = if self.fixed_point.is_some() {
            out_channels
        } else {
            step
        };
        let shares = out_channels.div_ceil(share);
        let (kernel, count) = (self.fixed_point)
            .map_or((Product::run::<V> as Kernel, tiles), |kernel| {
                (kernel, tiles.div_ceil(2))
            });
        let work = Work::multiplying(POINTS * shares, &[POINTS, tiles, in_channels, out_channels]);
        pool.run(work, &|task| {
            let point = task / shares;
            let [x, dy] = [
                inputs.at(point * self.inputs.pitch),
                outputs.at(point * self.outputs.pitch),
            ];
            if self.fixed_point.is_some() {
                // SAFETY: these planes are the task's.
                unsafe {
                    round_plane::<V>(x, self.inputs, [tiles, in_channels]);
                    round_plane::<V>(dy, self.outputs, [tiles, out_channels]);
                }
            }
            for own in blocks(block(task % shares, share, out_channels), step) {
                let rows = Rows::new(own.len(), |row| {
                    [
                        self.outputs.at(0, own.start + row),
                        (own.start + row) * self.gradient.width,
                    ]
                });
                for columns in blocks(0..in_channels, V::PANEL) {
                    let b = x.wrapping_add(self.inputs.at(0, columns.start));
                    let c = gradient
                        .at(point * self.gradient.pitch + self.gradient.at(0, columns.start));
                    let product = Product {
                        a: dy,
                        b,
                        c,
                        columns: columns.len(),
                        outer: Steps::ONCE,
                        inner: Steps {
                            count,
                            a: self.outputs.width,
                            b: self.inputs.width,
                        },
                        base: Base::matrix_if(accumulate, c),
                        ahead: Ahead::following(b, tiles * self.inputs.width),
                    };
                    // SAFETY: each operand is one plane of its layout, and these rows of C are the task's.
                    unsafe { kernel(&product, &rows) };
                }
            }
        });
    }

    fn transform_back(&self, pool: &Pool, gradient: &[f32], dweight: Shared) {
        let Conv {
            in_channels,
            out_channels,
            ..
        } = *self.conv;
        let Planes { pitch, width, .. } = self.gradient;
        let work = Work {
            tasks: out_channels.div_ceil(ROWS_PER_TASK),
            cost: gradient.len(),
        };
        pool.run(work, &|task| {
            for inputs in blocks(0..in_channels, width) {
                for output in block(task, ROWS_PER_TASK, out_channels) {
                    let from = gradient[self.gradient.at(output, inputs.start)..].as_ptr();
                    let to = dweight.at(self.conv.taps() * output * in_channels + inputs.start);
                    // SAFETY: channels come in whole vectors, and this output is the task's.
                    unsafe {
                        transform_runs::<V>(
                            [6, self.conv.kernel[0]],
                            inputs.len(),
                            (from, pitch),
                            (to, in_channels),
                        )
                    };
                }
            }
        });
    }
}

/// Rounds one point of so many tiles to fixed point, in place.
///
/// # Safety
/// `plane` has that layout and at least two rows, and no other task may use it.
unsafe fn round_plane<V: Vector>(plane: *mut f32, layout: Planes, [tiles, channels]: [usize; 2]) {
    V::enter(
        #[inline(always)]
        || {
            for channel in (0..channels).step_by(LINE) {
                let columns = plane.wrapping_add(layout.at(0, channel));
                // SAFETY: channels come in whole lines, and the caller vouches for the rest.
                unsafe {
                    fixed::round_columns::<V>(
                        tiles,
                        (columns, layout.width),
                        (columns, layout.width),
                    )
                };
            }
        },
    );
}
