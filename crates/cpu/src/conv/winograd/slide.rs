//! The forward pass and the input gradient.
//!
//! The weights are transformed once. A task then takes a run of tiles through all three stages, so
//! its transformed values never leave the cache.

use std::ops::Range;

use super::{
    POINTS, Planes,
    filters::Filters,
    finish::{BAND, Finisher},
    tiling::Tiles,
};
use crate::{
    Cpu,
    conv::{Conv, ConvPass, Operands, image::Image, target::Target, weights::Weights},
    pool::{LINE, Work, block, blocks, even_step, part},
    product::{Ahead, Base, Kernel, Product, Rows, Steps, TILE_ROWS, fixed},
    simd::Vector,
};

/// The most tiles in a run, and the most tiles times source channels. Every run reads all the
/// transformed weights, so fewer tiles mean more traffic, and more mean more scratch.
const MAX_TILES: usize = 48;
const MAX_TILE_CHANNELS: usize = 36 * 256;

pub struct Plan<'a, V> {
    cpu: &'a Cpu,
    tiles: Tiles,
    weights: Weights,
    runs: usize,
    /// Target channels in a task.
    chunk: usize,
    filters: Filters<V>,
    /// A run's transformed sources and results.
    sources: Planes,
    results: Planes,
    /// For fixed point, its kernel, and the layout of one tile before it is rounded.
    fixed_point: Option<(Kernel, Planes)>,
    work: Work,
}

impl<'a, V: Vector> Plan<'a, V> {
    pub fn new(cpu: &'a Cpu, conv: &Conv, pass: ConvPass, fixed_point: Option<Kernel>) -> Self {
        let (tiles, weights) = (Tiles::new(conv, pass), Weights::new(conv, pass));
        let Weights {
            sources, targets, ..
        } = weights;
        let (count, threads) = (tiles.count, cpu.threads());

        // How the work is cut changes no sum. Aim for a whole number of tasks for each thread.
        let fewest = count.div_ceil((MAX_TILE_CHANNELS / sources).clamp(2 * TILE_ROWS, MAX_TILES));
        let chunk = even_step(targets, targets.div_ceil(threads.div_ceil(fewest)), BAND);
        let chunks = targets.div_ceil(chunk);
        let balanced = (fewest * chunks).next_multiple_of(threads) / chunks;
        let runs = balanced.min(count / TILE_ROWS).max(fewest);
        let rows = count.div_ceil(runs);
        let width = fixed_point.map_or(sources, |_| fixed::len(sources).next_multiple_of(LINE));
        Plan {
            cpu,
            filters: Filters::new(weights, tiles.sweeps(), fixed_point.is_some()),
            tiles,
            weights,
            runs,
            chunk,
            sources: Planes::new(rows, width, width),
            results: Planes::new(rows, BAND.min(targets), BAND),
            fixed_point: fixed_point.map(|kernel| (kernel, Planes::new(1, sources, sources))),
            work: Work::multiplying(runs * chunks, &[count, POINTS, sources + 16, targets + 16]),
        }
    }

    pub fn scratch(&self) -> usize {
        let pool = &self.cpu.pool;
        self.filters.len()
            + pool
                .scratch(self.work, self.per_worker())
                .max(self.filters.scratch(pool))
    }

    fn per_worker(&self) -> usize {
        let unrounded = self.fixed_point.map_or(0, |(_, planes)| planes.len());
        self.sources.len() + unrounded.max(self.results.len() + Finisher::SCRATCH)
    }

    pub fn run(&self, operands: Operands, scratch: &mut [f32]) {
        let (pool, (filters, scratch)) = (&self.cpu.pool, scratch.split_at_mut(self.filters.len()));
        self.filters.fill(pool, operands.weight, filters, scratch);
        pool.run_with(self.work, scratch, self.per_worker(), &|task, scratch| {
            let (sources, scratch) = scratch.split_at_mut(self.sources.len());
            let tiles = part(task % self.runs, self.runs, self.tiles.count);
            for (row, tile) in tiles.clone().enumerate() {
                self.transform(operands.source, tile, (sources, row), scratch);
            }
            let chunk = block(task / self.runs, self.chunk, self.weights.targets);
            for band in blocks(chunk, BAND) {
                self.multiply(
                    (tiles.clone(), sources),
                    (&band, filters),
                    &operands.target,
                    scratch,
                );
            }
        });
    }

    /// Fills one row of a run's transformed sources.
    fn transform(
        &self,
        image: Image,
        tile: usize,
        (sources, row): (&mut [f32], usize),
        scratch: &mut [f32],
    ) {
        let corner = self.tiles.source(tile);
        let Some((_, unrounded)) = self.fixed_point else {
            // SAFETY: `sources` has this layout.
            return unsafe {
                self.sources
                    .fill_row::<V, 6>(sources.as_mut_ptr(), row, image, corner)
            };
        };
        let points = &mut scratch[..unrounded.len()];
        // SAFETY: `points` has this layout.
        unsafe { unrounded.fill_row::<V, 6>(points.as_mut_ptr(), 0, image, corner) };
        V::enter(
            #[inline(always)]
            || {
                for (from, to) in points
                    .chunks(unrounded.pitch)
                    .zip(sources.chunks_mut(self.sources.pitch))
                {
                    fixed::round_row::<V>(
                        &from[..image.channels],
                        &mut to[row * self.sources.width..],
                    );
                }
            },
        );
    }

    /// Computes a band of a run's outputs from the transformed operands.
    fn multiply(
        &self,
        (tiles, sources): (Range<usize>, &[f32]),
        (band, filters): (&Range<usize>, &[f32]),
        target: &Target,
        scratch: &mut [f32],
    ) {
        let (results, scratch) = scratch.split_at_mut(self.results.len());
        let Planes {
            rows: depth,
            width,
            pitch,
        } = self.filters.band;
        let (kernel, count) = match self.fixed_point {
            Some((kernel, _)) => (kernel, depth - 1),
            None => (Product::run::<V> as Kernel, depth),
        };
        let rows = Rows::new(tiles.len(), |row| {
            [row * self.sources.width, row * self.results.width]
        });
        for point in 0..POINTS {
            for columns in blocks(0..band.len(), V::PANEL) {
                let b = filters[point * pitch + self.filters.start(band.start + columns.start)..]
                    .as_ptr();
                let product = Product {
                    a: sources[point * self.sources.pitch..].as_ptr(),
                    b,
                    c: results[point * self.results.pitch + columns.start..].as_mut_ptr(),
                    columns: columns.len(),
                    outer: Steps::ONCE,
                    inner: Steps {
                        count,
                        a: 1,
                        b: width,
                    },
                    base: Base::ZERO,
                    ahead: Ahead::following(b, depth * width),
                };
                // SAFETY: each operand is one plane of its layout, and C is the task's own.
                unsafe { kernel(&product, &rows) };
            }
        }
        let finisher = Finisher {
            tiles: &self.tiles,
            target,

            band,
            pitch: self.results.pitch,
        };
        for (row, tile) in tiles.enumerate() {
            // SAFETY: this band of this run's tiles is the task's.
            unsafe { finisher.finish::<V>(tile, &results[row * self.results.width..], scratch) };
        }
    }
}
