//! The transformed weights of the forward pass or of the input gradient, a band of target channels after another.

use std::{marker::PhantomData, ops::Range};

use super::{POINTS, Planes, finish::BAND, transform::transform_runs};
use crate::{
    conv::{sweep::Sweep, weights::Weights},
    pool::{LINE, Pool, Shared, Work, block, blocks},
    product::fixed,
    simd::Vector,
};

pub struct Filters<V> {
    weights: Weights,
    sweeps: [Sweep; 2],
    pub band: Planes,
    /// For fixed point, the layout of the columns that a task transforms before it rounds them.
    unrounded: Option<Planes>,
    vector: PhantomData<fn() -> V>,
}

impl<V: Vector> Filters<V> {
    /// Room for the packed weights that are transformed at a time.
    const TAPS_LEN: usize = 16 * LINE * V::PANEL;

    pub fn new(weights: Weights, sweeps: [Sweep; 2], is_fixed_point: bool) -> Self {
        let rows = if is_fixed_point {
            fixed::len(weights.sources)
        } else {
            weights.sources
        };
        Filters {
            weights,
            sweeps,
            band: Planes::new(rows, BAND.min(weights.targets), V::PANEL),
            unrounded: is_fixed_point.then(|| Planes::new(weights.sources, LINE, LINE)),
            vector: PhantomData,
        }
    }

    pub fn len(&self) -> usize {
        self.weights.targets.div_ceil(BAND) * self.band.len()
    }

    /// Where a target channel starts at the first point.
    pub fn start(&self, target: usize) -> usize {
        target / BAND * self.band.len() + self.band.at(0, target % BAND)
    }

    pub fn scratch(&self, pool: &Pool) -> usize {
        pool.scratch(self.work(), self.per_worker())
    }

    fn per_worker(&self) -> usize {
        Self::TAPS_LEN + self.unrounded.map_or(0, Planes::len)
    }

    fn work(&self) -> Work {
        let Weights {
            sources, targets, ..
        } = self.weights;
        Work {
            tasks: match self.unrounded {
                Some(_) => targets / LINE,
                None => sources.div_ceil(LINE) * targets.div_ceil(V::PANEL),
            },
            cost: 2 * POINTS * sources * targets,
        }
    }

    pub fn fill(&self, pool: &Pool, weight: &[f32], out: &mut [f32], scratch: &mut [f32]) {
        let (out, band) = (Shared::new(&mut out[..self.len()]), self.band);
        pool.run_with(self.work(), scratch, self.per_worker(), &|task, scratch| {
            let (taps, points) = scratch.split_at_mut(Self::TAPS_LEN);
            let Some(unrounded) = self.unrounded else {
                let [sources, targets] = self.weights.block(task, [LINE, V::PANEL]);
                let to = out.at(self.start(targets.start));
                // SAFETY: these rows of the panel are the task's.
                return unsafe { self.transform(weight, [&sources, &targets], taps, (to, band)) };
            };
            let Weights {
                sources, targets, ..
            } = self.weights;
            let targets = block(task, LINE, targets);
            for sources in blocks(0..sources, LINE) {
                // SAFETY: the points have that layout, and are the task's own.
                unsafe {
                    self.transform(
                        weight,
                        [&sources, &targets],
                        taps,
                        (points.as_mut_ptr(), unrounded),
                    )
                };
            }
            V::enter(
                #[inline(always)]
                || {
                    for point in 0..POINTS {
                        let from = points[point * unrounded.pitch..].as_ptr();
                        let to = out.at(self.start(targets.start) + point * band.pitch);
                        // SAFETY: both planes have their rows, and these columns are the task's.
                        unsafe {
                            fixed::round_columns::<V>(sources, (from, LINE), (to, band.width))
                        };
                    }
                },
            );
        });
    }

    /// # Safety
    /// `to` is a group of channels in that layout, and no other task may use these sources' rows of it.
    unsafe fn transform(
        &self,
        weight: &[f32],
        channels @ [sources, _]: [&Range<usize>; 2],
        taps: &mut [f32],
        (to, Planes { width, pitch, .. }): (*mut f32, Planes),
    ) {
        let phases = (&self.sweeps, self.sweeps.map(|sweep| sweep.phase(0)));
        self.weights
            .pack::<V>(weight, phases, channels, taps, width);
        let (sides, len) = ([self.sweeps[0].kernel, 6], sources.len() * width);
        // SAFETY: the taps were just packed, and the caller vouches for the rest.
        unsafe {
            transform_runs::<V>(
                sides,
                len,
                (taps.as_ptr(), len),
                (to.add(sources.start * width), pitch),
            )
        };
    }
}
