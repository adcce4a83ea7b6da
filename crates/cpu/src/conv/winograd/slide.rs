//! The forward pass and the input gradient.
//!
//! The weights are transformed once. A task then takes a run of tiles through all three stages, so
//! its transformed values never leave the cache.

use std::{marker::PhantomData, ops::Range};

use super::{
    POINTS, Planes, SIDE,
    tiling::Tiling,
    transform::{Input, Output, Weight, apply},
};
use crate::{
    Cpu,
    conv::{Conv, ConvPass, Operands, sweep::Sweep, target::Target, weights::Weights},
    pool::{LINE, Shared, Work, block, blocks, even_step, part},
    product::{Ahead, Base, Product, Rows, Steps, TILE_ROWS},
    simd::Vector,
};

/// Target channels finished at a time.
const BAND: usize = 64;
/// The most tiles in a task, and the most tiles times source channels. Every task reads all the
/// transformed weights, so fewer tiles mean more traffic, and more mean more scratch.
const MAX_TILES: usize = 48;
const MAX_TILE_CHANNELS: usize = 36 * 256;

pub struct Plan<'a, V> {
    cpu: &'a Cpu,
    tilings: [Tiling; 2],
    weights: Weights,
    /// Tiles in the batch, and the runs that they are cut into.
    tiles: usize,
    runs: usize,
    /// Target channels in a task.
    share: usize,
    /// The transformed weights of one band, and a task's transformed sources and results.
    band: Planes,
    sources: Planes,
    results: Planes,
    work: Work,
    vector: PhantomData<fn() -> V>,
}

impl<'a, V: Vector> Plan<'a, V> {
    /// The packed weights that are transformed at a time.
    const TAPS_LEN: usize = 9 * LINE * V::PANEL;

    pub fn new(cpu: &'a Cpu, conv: &Conv, pass: ConvPass) -> Self {
        let tilings = Sweep::both(conv, pass).map(Tiling::new);
        let weights = Weights::new(conv, pass);
        let Weights {
            sources, targets, ..
        } = weights;
        let tiles = conv.batch * tilings[0].count * tilings[1].count;

        // How the work is cut changes no sum. Aim for a whole number of tasks for each thread.
        let threads = cpu.threads();
        let fewest = tiles.div_ceil((MAX_TILE_CHANNELS / sources).clamp(2 * TILE_ROWS, MAX_TILES));
        let share = even_step(targets, targets.div_ceil(threads.div_ceil(fewest)), BAND);
        let shares = targets.div_ceil(share);
        let balanced = (fewest * shares).next_multiple_of(threads) / shares;
        let runs = balanced.min(tiles / TILE_ROWS).max(fewest);
        let rows = tiles.div_ceil(runs);
        Plan {
            cpu,
            tilings,
            weights,
            tiles,
            runs,
            share,
            band: Planes::new(sources, BAND.min(targets), V::PANEL),
            sources: Planes::new(rows, sources, sources),
            results: Planes::new(rows, BAND.min(targets), BAND),
            work: Work::multiplying(runs * shares, &[tiles, POINTS, sources + 16, targets + 16]),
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
        self.sources.len() + self.results.len() + SIDE * SIDE * BAND
    }

    /// A tile's sample, and its place down and across.
    fn locate(&self, tile: usize) -> (usize, [usize; 2]) {
        let [down, across] = [0, 1].map(|axis| self.tilings[axis].count);
        (tile / across / down, [tile / across % down, tile % across])
    }

    pub fn run(&self, operands: Operands, scratch: &mut [f32]) {
        let (transformed, scratch) = scratch.split_at_mut(self.transformed_len());
        self.transform_weights(operands.weight, Shared::new(transformed), scratch);
        self.cpu
            .pool
            .run_with(self.work, scratch, self.per_worker(), &|task, scratch| {
                let (sources, results) = scratch.split_at_mut(self.sources.len());
                let (results, outputs) = results.split_at_mut(self.results.len());
                let tiles = part(task % self.runs, self.runs, self.tiles);
                for (row, tile) in tiles.clone().enumerate() {
                    let (sample, place) = self.locate(tile);
                    let origin = (
                        sample,
                        [0, 1].map(|axis| self.tilings[axis].source(place[axis])),
                    );
                    // SAFETY: `sources` has that layout and is the task's own.
                    unsafe {
                        self.sources.fill_row::<V, Input, 6>(
                            sources.as_mut_ptr(),
                            row,
                            operands.source,
                            origin,
                        )
                    };
                }
                let rows = Rows::new(tiles.len(), |row| {
                    [row * self.sources.width, row * self.results.width]
                });
                for band in blocks(
                    block(task / self.runs, self.share, self.weights.targets),
                    BAND,
                ) {
                    let weights = &transformed[band.start / BAND * self.band.len()..];
                    for point in 0..POINTS {
                        for columns in blocks(0..band.len(), V::PANEL) {
                            let b = weights
                                [point * self.band.pitch + columns.start * self.band.rows..]
                                .as_ptr();
                            let product = Product {
                                a: sources[point * self.sources.pitch..].as_ptr(),
                                b,
                                c: results[point * self.results.pitch + columns.start..]
                                    .as_mut_ptr(),
                                columns: columns.len(),
                                outer: Steps::ONCE,
                                inner: Steps {
                                    count: self.weights.sources,
                                    a: 1,
                                    b: self.band.width,
                                },
                                base: Base::ZERO,
                                ahead: Ahead::following(b, self.band.rows * self.band.width),
                            };
                            // SAFETY: each operand is one plane of its layout, and C is the task's own.
                            unsafe { product.run::<V>(&rows) };
                        }
                    }
                    for (row, tile) in tiles.clone().enumerate() {
                        self.finish(
                            &operands.target,
                            tile,
                            &band,
                            &results[row * self.results.width..],
                            outputs,
                        );
                    }
                }
            });
    }

    fn weight_work(&self) -> Work {
        let Weights {
            sources, targets, ..
        } = self.weights;
        Work {
            tasks: sources.div_ceil(LINE) * targets.div_ceil(V::PANEL),
            cost: 2 * POINTS * sources * targets,
        }
    }

    fn transform_weights(&self, weight: &[f32], out: Shared, scratch: &mut [f32]) {
        let sweeps = [0, 1].map(|axis| self.tilings[axis].sweep);
        self.cpu.pool.run_with(
            self.weight_work(),
            scratch,
            Self::TAPS_LEN,
            &|task, taps| {
                let [sources, targets] = self.weights.block(task, [LINE, V::PANEL]);
                let width = self.band.width;
                let len = sources.len() * width;
                let phases = sweeps.map(|sweep| sweep.phase(0));
                self.weights.pack::<V>(
                    weight,
                    (&sweeps, phases),
                    [&sources, &targets],
                    taps,
                    width,
                );
                let start = targets.start / BAND * self.band.len()
                    + self.band.at(sources.start, targets.start % BAND);
                let (taps, out, pitch) = (taps.as_ptr(), out.at(start), self.band.pitch);
                V::enter(
                    // SAFETY: nine taps of `len` were just packed, and these rows of the panel are the task's.
                    #[inline(always)]
                    || unsafe {
                        for at in (0..len).step_by(V::LANES) {
                            apply::<V, Weight, 3, 6>(
                                #[inline(always)]
                                |y, x| V::load(taps.add((3 * y + x) * len + at)),
                                #[inline(always)]
                                |y, x, value| value.store(out.add((6 * y + x) * pitch + at)),
                            );
                        }
                    },
                );
            },
        );
    }

    /// Transforms a band of one tile's `results` back, and writes it to the target.
    fn finish(
        &self,
        target: &Target,
        tile: usize,
        band: &Range<usize>,
        results: &[f32],
        outputs: &mut [f32],
    ) {
        let (sample, place) = self.locate(tile);
        let [height, width] = [0, 1].map(|axis| self.tilings[axis].sweep.size);
        let landings = [0, 1].map(|axis| self.tilings[axis].landings(place[axis]));
        let [rows, columns] = landings.each_ref().map(|(landings, len)| &landings[..*len]);
        let (pitch, bias) = (self.results.pitch, target.bias(band.clone()).as_ptr());
        let outputs = outputs[..SIDE * SIDE * BAND].as_mut_ptr();
        let output = |y: usize, x: usize| outputs.wrapping_add((SIDE * y + x) * BAND);
        V::enter(
            // SAFETY: bands are whole vectors, and this band of this tile's pixels is the task's.
            #[inline(always)]
            || unsafe {
                for channel in (0..band.len()).step_by(V::LANES) {
                    let results = results.as_ptr().add(channel);
                    apply::<V, Output, 6, 4>(
                        #[inline(always)]
                        |y, x| V::load(results.add((6 * y + x) * pitch)),
                        #[inline(always)]
                        |y, x, value| value.store(output(y, x).add(channel)),
                    );
                }
                for (y, row) in rows.iter().enumerate() {
                    for (x, column) in columns.iter().enumerate() {
                        if (row.output, column.output) != (y, x) {
                            add::<V>(output(row.output, column.output), output(y, x), band.len());
                        }
                    }
                }
                for (y, row) in rows.iter().enumerate() {
                    for (x, column) in columns.iter().enumerate() {
                        if (row.output, column.output) == (y, x) {
                            add::<V>(output(y, x), bias, band.len());
                            let pixel = (sample * height + row.pixel) * width + column.pixel;
                            let sums = std::slice::from_raw_parts_mut(output(y, x), band.len());
                            target.store::<V>(pixel * self.weights.targets + band.start, sums);
                            // The next tile is most often the one to the right.
                            let next = (pixel + SIDE) * self.weights.targets;
                            target.prefetch::<V>(next + band.start..next + band.end);
                        }
                    }
                }
            },
        );
    }
}

/// # Safety
/// Both runs must be valid for `len` elements, in whole vectors.
#[inline(always)]
unsafe fn add<V: Vector>(sums: *mut f32, terms: *const f32, len: usize) {
    for at in (0..len).step_by(V::LANES) {
        // SAFETY: the vector lies in both runs.
        unsafe {
            V::load(sums.add(at))
                .add(V::load(terms.add(at)))
                .store(sums.add(at))
        };
    }
}
