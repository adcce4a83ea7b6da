//! Choosing how to cut an op. Costs come from sizes and never from timers, so a dry run cuts alike.

use std::ops::Range;

use super::{Index, Indices, Reach, Tile};
use crate::apply::{Effort, Job};
use crate::layout::Few;
use crate::ledger::booked_size;
use crate::residency::{Rates, Runs};
use crate::{DType, Device, Op, Result};

/// What it costs to begin a tile: its launch, and a transfer for each tensor.
const TILE_SECONDS: f64 = 100e-6;

/// One way to cut an op.
#[derive(Clone)]
pub(super) struct Cut {
    /// The grains of each index in a tile.
    pub(super) grains: Vec<usize>,
    pub(super) effort: Effort,
}

/// The most that any of some tiles needs.
pub(super) struct Needs {
    /// The elements of each tensor.
    pub(super) counts: Few<usize>,
    pub(super) scratch: usize,
    pub(super) bytes: usize,
    /// The arithmetic of the longest launch.
    flops: usize,
}

/// An op, and where it can be cut.
pub(crate) struct Cutter<'a, 'v> {
    pub(super) device: &'a Device,
    pub(super) job: &'a Job<'v>,
    pub(super) indices: Indices,
}

impl<'a, 'v> Cutter<'a, 'v> {
    pub(crate) fn new(device: &'a Device, job: &'a Job<'v>) -> Self {
        let indices = job.op.indices(&job.layouts);
        Self {
            device,
            job,
            indices,
        }
    }

    /// The fewest bytes in which the op can run.
    pub(crate) fn floor(&self) -> Result<usize> {
        let [finest, whole] = self.leanest();
        Ok(self.needs(&finest)?.bytes.min(self.needs(&whole)?.bytes))
    }

    fn whole(&self, effort: Effort) -> Cut {
        let grains = self.indices.list.iter().map(Index::grains).collect();
        Cut { grains, effort }
    }

    /// With the least scratch: in the smallest tiles, and whole.
    fn leanest(&self) -> [Cut; 2] {
        let (grains, effort) = (vec![1; self.indices.list.len()], Effort::LEAST);
        [Cut { grains, effort }, self.whole(effort)]
    }

    /// The quickest cut that it finds within `room`, or else the smallest. With no `room` it cuts only to keep
    /// launches short. `stays` tells the tensors that will be in memory.
    pub(super) fn choose(&self, room: Option<usize>, stays: &dyn Fn(usize) -> bool) -> Result<Cut> {
        let most_flops = self.device.most_flops();
        let fits = |needs: &Needs| {
            needs.flops <= most_flops && room.is_none_or(|room| needs.bytes <= room)
        };
        let price = |cut: Cut| {
            let tile = self.specimen(&cut, self.largest_cores(&cut));
            let needs = self.needs_of(&cut, [&tile])?;
            Ok((self.seconds(&cut, &tile, &needs, stays), needs, cut))
        };
        let effort = Effort::within(self.device, room.unwrap_or(usize::MAX));
        let (mut seconds, mut needs, mut cut) = price(self.whole(effort))?;
        loop {
            let load = |of: &Needs| if needs.flops > most_flops { of.flops } else { of.bytes } as f64;
            let finer = self
                .finer(&cut)
                .into_iter()
                .map(price)
                .collect::<Result<Vec<_>>>()?;
            // The fewest seconds more for what it saves.
            let rate = |(more, less, _): &(f64, Needs, Cut)| {
                (more - seconds) / (load(&needs) - load(less))
            };
            let saving = finer
                .into_iter()
                .filter(|(_, less, _)| load(less) < load(&needs));
            let best = saving.min_by(|a, b| rate(a).total_cmp(&rate(b)));
            let is_quicker = room.is_some() && best.as_ref().is_some_and(|best| best.0 < seconds);
            if !is_quicker && fits(&needs) && fits(&self.needs(&cut)?) {
                return Ok(cut);
            }
            match best {
                Some(best) => (seconds, needs, cut) = best,
                None if room
                    .is_none_or(|room| self.needs(&cut).is_ok_and(|it| it.bytes <= room)) =>
                {
                    return Ok(cut);
                }
                None => break,
            }
        }
        let [finest, whole] = self.leanest();
        let is_smaller = self.needs(&finest)?.bytes < self.needs(&whole)?.bytes;
        Ok(if is_smaller { finest } else { whole })
    }

    /// The cuts that halve one index of this one, or its threads.
    fn finer(&self, cut: &Cut) -> Vec<Cut> {
        let list = &self.indices.list;
        let halved = (0..list.len()).filter(|&at| cut.grains[at] > 1).map(|at| {
            let mut finer = cut.clone();
            finer.grains[at] = cut.grains[at].div_ceil(2);
            let outer = (0..at).filter(|&outer| list[at].is_nested && list[outer].is_nested);
            outer.for_each(|outer| finer.grains[outer] = 1);
            finer
        });
        // Few tasks leave threads idle, so half as many may save nothing where fewer still would.
        let threads =
            std::iter::successors(Some(cut.effort.threads / 2), |threads| Some(threads / 2));
        let fewer = threads
            .take_while(|&threads| threads > 0)
            .map(|threads| Cut {
                effort: Effort {
                    threads,
                    ..cut.effort
                },
                ..cut.clone()
            });
        halved.chain(fewer).collect()
    }

    /// The tiles along each index.
    pub(super) fn counts(&self, cut: &Cut) -> Vec<usize> {
        let indices = self.indices.list.iter().zip(&cut.grains);
        indices
            .map(|(index, &grains)| index.grains().div_ceil(grains))
            .collect()
    }

    fn is_sum_cut(&self, cut: &Cut) -> bool {
        let mut indices = self.indices.list.iter().zip(&cut.grains);
        indices.any(|(index, &grains)| index.is_reduced && grains < index.grains())
    }

    pub(super) fn tile(&self, cut: &Cut, cores: Vec<Range<usize>>) -> Tile {
        // A sum that goes on over several tiles is rounded to 16 bits only at its end.
        let (layouts, outputs) = (
            &self.indices.layouts,
            self.job.operands.len()..self.job.layouts.len(),
        );
        let summed =
            outputs.filter(|&place| layouts[place].dtype().is_half() && self.is_sum_cut(cut));
        Tile::new(&self.indices, cores, &Few::from_iter(summed))
    }

    /// It stands for all tiles of its size, of which those that continue need the most.
    fn specimen(&self, cut: &Cut, cores: Vec<Range<usize>>) -> Tile {
        let mut tile = self.tile(cut, cores);
        tile.continues = self.is_sum_cut(cut);
        tile
    }

    /// Along each index, a range for each size that its tiles have. The largest comes last.
    fn telling_cores(&self, cut: &Cut) -> impl Iterator<Item = Vec<Range<usize>>> {
        let indices = self.indices.list.iter().zip(cut.grains.clone());
        indices
            .zip(self.counts(cut))
            .map(|((index, grains), count)| {
                let is_regular = index
                    .axes
                    .iter()
                    .all(|it| !matches!(it.2, Reach::Mapped(_)));
                let edge = if is_regular {
                    index.halo / (grains * index.grain) + 2
                } else {
                    count
                }
                .min(count);
                let tiles = (0..edge).chain(edge.max(count - edge)..count);
                let mut sized = Vec::from_iter(tiles.map(|tile| {
                    let core = index.core(grains, tile);
                    let lens = index.axes.iter().map(|(place, axis, reach)| {
                        index
                            .held(
                                reach,
                                index.with_halo(&core),
                                self.indices.layouts[*place].shape()[*axis],
                            )
                            .len()
                    });
                    (Few::from_iter(lens.chain([core.len()])), core)
                }));
                sized.sort_by(|a, b| a.0.cmp(&b.0));
                sized.dedup_by(|a, b| a.0 == b.0);
                sized.into_iter().map(|(_, core)| core).collect()
            })
    }

    fn largest_cores(&self, cut: &Cut) -> Vec<Range<usize>> {
        self.telling_cores(cut)
            .filter_map(|mut cores| cores.pop())
            .collect()
    }

    pub(super) fn needs(&self, cut: &Cut) -> Result<Needs> {
        let all = self
            .telling_cores(cut)
            .fold(vec![Vec::new()], |earlier, cores| {
                let longer = |core| {
                    earlier
                        .iter()
                        .map(move |it| [it, std::slice::from_ref(core)].concat())
                };
                cores.iter().flat_map(longer).collect()
            });
        self.needs_of(
            cut,
            &Vec::from_iter(all.into_iter().map(|cores| self.specimen(cut, cores))),
        )
    }

    fn needs_of<'t>(&self, cut: &Cut, tiles: impl IntoIterator<Item = &'t Tile>) -> Result<Needs> {
        let mut counts = Few::from_elem(0, self.job.layouts.len());
        let (mut scratch, mut flops, mut bytes) = (0, 0, 0);
        for tile in tiles {
            let own = self.job.op.on_tile(tile);
            let op: &dyn Op = own.as_deref().unwrap_or(&*self.job.op);
            scratch = scratch.max(self.device.scratch_of(
                op,
                &tile.layouts,
                self.job.inputs,
                cut.effort,
            )?);
            flops = flops.max(self.device.longest_launch(op));
            bytes = booked_size(DType::F32, scratch);
            for ((count, window), layout) in counts.iter_mut().zip(&tile.windows).zip(&tile.layouts)
            {
                *count = window.count().max(*count);
                let own = (window.dtype() != layout.dtype()).then_some(window.dtype());
                let buffers = own
                    .into_iter()
                    .chain([layout.dtype()])
                    .map(|dtype| booked_size(dtype, *count));
                bytes = buffers.fold(bytes, usize::saturating_add);
            }
        }
        Ok(Needs {
            counts,
            scratch,
            bytes,
            flops,
        })
    }

    /// A guess at the op's time, were all tiles like this one.
    fn seconds(&self, cut: &Cut, tile: &Tile, needs: &Needs, stays: &dyn Fn(usize) -> bool) -> f64 {
        let (rates, counts, list) = (Rates::of(self.device), self.counts(cut), &self.indices.list);
        let product = |counts: &[usize]| counts.iter().map(|&count| count as f64).product::<f64>();
        let halos = list
            .iter()
            .zip(&counts)
            .filter(|(index, _)| !index.is_reduced);
        let repeated = halos.map(|(index, &count)| {
            1.0 + (2 * index.halo * (count - 1)) as f64 / index.len.max(1) as f64
        });
        let arithmetic = self.job.flops as f64 * repeated.product::<f64>() / rates.flops;
        let passes = product(&counts) * needs.bytes as f64 / rates.memory_bytes;
        let idle = Effort::within(self.device, 0).threads as f64 / cut.effort.threads as f64;
        let transfers = tile.windows.iter().enumerate().map(|(place, window)| {
            // A window moves whenever one of its indices does, and the later ones move first.
            let moves =
                |at: &usize| counts[*at] > 1 && list[*at].axes.iter().any(|it| it.0 == place);
            let loads = product(&counts[..(0..list.len()).rfind(moves).map_or(0, |at| at + 1)]);
            let runs = Runs::between([window, &window.packed(window.dtype())]);
            let ways = [place < self.job.operands.len(), place >= self.job.inputs];
            loads
                * if stays(place) {
                    runs.bytes() as f64 / rates.memory_bytes
                } else {
                    runs.seconds(rates, ways)
                }
        });
        // Its room is taken from other values, which must then be fetched again.
        let displaced = needs.bytes as f64 / rates.fetch_bytes;
        product(&counts) * TILE_SECONDS
            + (arithmetic + passes) * idle
            + transfers.sum::<f64>()
            + displaced
    }
}
