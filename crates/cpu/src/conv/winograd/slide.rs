//! The forward pass and the input gradient.
//!
//! The weights are transformed once. A task then takes a run of tiles through all three stages, so
//! its transformed values never leave the cache.

use std::{marker::PhantomData, ops::Range};

use super::{
    POINTS, Planes,
    finish::{BAND, Finisher},
    tiling::Tiles,
    transform::transform_runs,
};
use crate::{
    Cpu,
    conv::{Conv, ConvPass, Operands, target::Target, weights::Weights},
    pool::{LINE, Shared, Work, block, blocks, even_step, part},
    product::{Ahead, Base, Product, Rows, Steps, TILE_ROWS},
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
    /// The transformed weights of one band, and a run's transformed sources and results.
    band: Planes,
    sources: Planes,
    results: Planes,
    work: Work,
    vector: PhantomData<fn() -> V>,
}

impl<'a, V: Vector> Plan<'a, V> {
    /// Room for the packed weights that are transformed at a time.
    const TAPS_LEN: usize = 16 * LINE * V::PANEL;

    pub fn new(cpu: &'a Cpu, conv: &Conv, pass: ConvPass) -> Self {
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
        Plan {
            cpu,
            tiles,
            weights,
            runs,
            chunk,
            band: Planes::new(sources, BAND.min(targets), V::PANEL),
            sources: Planes::new(rows, sources, sources),
            results: Planes::new(rows, BAND.min(targets), BAND),
            work: Work::multiplying(runs * chunks, &[count, POINTS, sources + 16, targets + 16]),
            vector: PhantomData,
        }
    }

    pub fn scratch(&self) -> usize {
        let pool = &self.cpu.pool;
        let packing = pool.scratch(self.weight_work(), Self::TAPS_LEN);
        self.transformed_len() + pool.scratch(self.work, self.per_worker()).max(packing)
    }

    fn transformed_len(&self) -> usize {
        self.weights.targets.div_ceil(BAND) * self.band.len()
    }

    fn per_worker(&self) -> usize {
        self.sources.len() + self.results.len() + Finisher::SCRATCH
    }

    pub fn run(&self, operands: Operands, scratch: &mut [f32]) {
        let (transformed, scratch) = scratch.split_at_mut(self.transformed_len());
        self.transform_weights(operands.weight, Shared::new(transformed), scratch);
        let job = |task: usize, scratch: &mut [f32]| {
            let (sources, scratch) = scratch.split_at_mut(self.sources.len());
            let tiles = part(task % self.runs, self.runs, self.tiles.count);
            for (row, tile) in tiles.clone().enumerate() {
                let (out, corner) = (sources.as_mut_ptr(), self.tiles.source(tile));
                // SAFETY: `sources` has this layout and is the task's own.
                unsafe {
                    self.sources
                        .fill_row::<V, 6>(out, row, operands.source, corner)
                };
            }
            let chunk = block(task / self.runs, self.chunk, self.weights.targets);
            for band in blocks(chunk, BAND) {
                let weights = &transformed[band.start / BAND * self.band.len()..];
                self.multiply(
                    (tiles.clone(), sources),
                    (&band, weights),
                    &operands.target,
                    scratch,
                );
            }
        };
        self.cpu
            .pool
            .run_with(self.work, scratch, self.per_worker(), &job);
    }

    /// Computes a band of a run's outputs from the transformed operands.
    fn multiply(
        &self,
        (tiles, sources): (Range<usize>, &[f32]),
        (band, weights): (&Range<usize>, &[f32]),
        target: &Target,
        scratch: &mut [f32],
    ) {
        let (results, scratch) = scratch.split_at_mut(self.results.len());
        let Planes {
            rows: depth,
            width,
            pitch,
        } = self.band;
        let rows = Rows::new(tiles.len(), |row| {
            [row * self.sources.width, row * self.results.width]
        });
        for point in 0..POINTS {
            for columns in blocks(0..band.len(), V::PANEL) {
                let b = weights[point * pitch + columns.start * depth..].as_ptr();
                let product = Product {
                    a: sources[point * self.sources.pitch..].as_ptr(),
                    b,
                    c: results[point * self.results.pitch + columns.start..].as_mut_ptr(),
                    columns: columns.len(),
                    outer: Steps::ONCE,
                    inner: Steps {
                        count: depth,
                        a: 1,
                        b: width,
                    },
                    base: Base::ZERO,
                    ahead: Ahead::following(b, depth * width),
                };
                // SAFETY: each operand is one plane of its layout, and C is the task's own.
                unsafe { product.run::<V>(&rows) };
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

    fn weight_work(&self) -> Work {
        let (sources, targets) = (self.weights.sources, self.weights.targets);
        Work {
            tasks: sources.div_ceil(LINE) * targets.div_ceil(V::PANEL),
            cost: 2 * POINTS * sources * targets,
        }
    }

    fn transform_weights(&self, weight: &[f32], out: Shared, scratch: &mut [f32]) {
        let (sweeps, Planes { width, pitch, .. }) = (self.tiles.sweeps(), self.band);
        let phases = (&sweeps, sweeps.map(|sweep| sweep.phase(0)));
        let job = |task: usize, taps: &mut [f32]| {
            let [sources, targets] = self.weights.block(task, [LINE, V::PANEL]);
            self.weights
                .pack::<V>(weight, phases, [&sources, &targets], taps, width);
            let band = targets.start / BAND * self.band.len();
            let to = out.at(band + self.band.at(sources.start, targets.start % BAND));
            let len = sources.len() * width;
            // SAFETY: the taps were just packed, and these rows of the panel are the task's.
            unsafe {
                transform_runs::<V>(
                    [sweeps[0].kernel, 6],
                    len,
                    (taps.as_ptr(), len),
                    (to, pitch),
                )
            };
        };
        self.cpu
            .pool
            .run_with(self.weight_work(), scratch, Self::TAPS_LEN, &job);
    }
}
