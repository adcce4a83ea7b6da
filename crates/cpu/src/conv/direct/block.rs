//! One step of the forward pass or of the input gradient: a block of the target, from start to end.
//!
//! The patch of the source that the block sees is copied, and the micro-kernel reads the windows
//! from there as they overlap.

use std::ops::Range;

use super::{pairs::ChannelPairs, panels::Panels};
use crate::{
    Floats,
    conv::{
        image::{Image, Patch, span},
        sweep::{Leg, Stripe, Sweep},
        target::Target,
    },
    pool::{blocks, part},
    product::{Ahead, Base, Product, Rows, Steps},
    simd::Vector,
};

/// Pixels of the target that have the same phases, and some of their channels.
pub struct Block {
    pub sample: usize,
    pub stripes: [Stripe; 2],
    pub channels: Range<usize>,
}

/// All that computing a block takes.
#[derive(Clone, Copy)]
pub struct Slider<'a, V> {
    pub sweeps: [Sweep; 2],
    /// Whether each window is one pixel, of an image that is one row.
    pub pointwise: bool,
    pub source: Image<'a>,
    /// The source again, if the products take pairs of its channels.
    pub pairs: Option<ChannelPairs<'a>>,
    pub panels: Panels<V>,
    pub packed: &'a [f32],
    pub target: Target<'a>,
}

/// Where the sums of a block gather: in the target, or staged in scratch.
struct Sums {
    start: *mut f32,
    /// The distances between the block's pixels, down and across.
    pitches: [usize; 2],
    /// What the next product adds to.
    base: Base,
    staged: bool,
}

impl<V: Vector> Slider<'_, V> {
    /// # Safety
    /// No other task may use the block.
    pub unsafe fn compute(&self, block: &Block, buffer: &mut [f32], stage: &mut [f32]) {
        let ([height, width], channels) = (
            block.stripes.map(|stripe| stripe.count),
            block.channels.len(),
        );
        let stage = &mut stage[..height * width * channels];
        let (first, pitches) = self.place(block);
        let mut sums = match self.target.in_place(first) {
            Some((start, base)) => Sums {
                start,
                pitches,
                base,
                staged: false,
            },
            None => Sums {
                start: stage.as_mut_ptr(),
                pitches: [width * channels, channels],
                base: Base::ZERO,
                staged: true,
            },
        };
        sums.base.row = self.target.bias(block.channels.clone()).as_ptr();
        for row in self.sweeps[0].legs(block.stripes[0]) {
            for column in self.sweeps[1].legs(block.stripes[1]) {
                self.add_windows(block, [row, column], &mut sums, buffer);
            }
        }
        if !sums.staged {
            return;
        }
        let run = if pitches[1] == channels { width } else { 1 };
        V::enter(
            #[inline(always)]
            || {
                for (y, row) in stage.chunks_exact(width * channels).enumerate() {
                    for (x, sums) in row.chunks_exact(run * channels).enumerate() {
                        let index = first + y * pitches[0] + x * pitches[1];
                        // SAFETY: these channels of these pixels are the block's.
                        unsafe { self.target.store::<V>(index, sums) };
                    }
                }
            },
        );
    }

    /// The index of a block's first element in the target, and the distances between its pixels.
    fn place(&self, block: &Block) -> (usize, [usize; 2]) {
        let ([down, across], [rows, columns]) = (self.sweeps, block.stripes);
        let pixel = (block.sample * down.size + rows.first) * across.size + columns.first;
        let pitches = [down.spacing * across.size, across.spacing];
        (
            self.target.index(pixel, block.channels.start),
            pitches.map(|pixels| pixels * self.target.pitch),
        )
    }

    /// Adds a rectangle of windows to the block's sums.
    fn add_windows(&self, block: &Block, legs: [Leg; 2], sums: &mut Sums, buffer: &mut [f32]) {
        let (sweeps, phases) = (self.sweeps, legs.map(|leg| leg.phase));
        let size =
            [0, 1].map(|axis| span(legs[axis].count, sweeps[axis].stride, phases[axis].taps));
        let per_term = if self.pairs.is_some() { 2 } else { 1 };
        let products = block.channels.len().div_ceil(V::PANEL);
        for sources in blocks(0..self.panels.weights.sources, self.panels.depth) {
            let terms = sources.start / per_term..sources.end / per_term;
            let run = phases[1].taps * terms.len();
            let patch = Patch {
                sample: block.sample,
                origin: legs.map(|leg| leg.origin),
                size,
                gap: sweeps.map(|sweep| sweep.gap),
                group: terms.len(),
                channels: terms,
            };
            let (a, pitch) = self.fetch(&patch, buffer);
            let line = size[1] * pitch;
            let row = |axis: usize, pitch: usize| {
                let (stride, leg, place) = (sweeps[axis].stride, legs[axis], sums.pitches[axis]);
                move |window: usize| [window * stride * pitch, leg.place(window) * place]
            };
            let rows = Rows::grid(legs.map(|leg| leg.count), row(0, line), row(1, pitch));
            for (index, targets) in blocks(block.channels.clone(), V::PANEL).enumerate() {
                let (skipped, step) = (index * V::PANEL, self.panels.step(targets.len()));
                let b = self.packed.as_ptr().wrapping_add(self.panels.at(
                    phases,
                    &sources,
                    targets.start,
                ));
                let len = phases[0].taps * run * step;
                let product = Product {
                    a,
                    b,
                    c: sums.start.wrapping_add(skipped),
                    columns: targets.len(),
                    outer: Steps {
                        count: phases[0].taps,
                        a: line,
                        b: run * step,
                    },
                    inner: Steps {
                        count: run,
                        a: 1,
                        b: step,
                    },
                    base: sums.base.offset(skipped),
                    ahead: match self.pointwise {
                        true => self.source.ahead(&patch, 0, size[1]).part(index, products),
                        false => Ahead::new(b.wrapping_add(per_term * len), len),
                    },
                };
                if sums.staged && sources.end == self.panels.weights.sources {
                    self.prefetch_target(block, index, products);
                }
                // SAFETY: the patch spans every window, the panel was packed to this shape, and
                // the windows land only on the block.
                unsafe {
                    match self.pairs {
                        Some(pairs) => (pairs.kernel)(&product, &rows),
                        None if self.panels.dots => product.run_dots::<V>(&rows, len),
                        None => product.run::<V>(&rows),
                    }
                }
            }
            sums.base = Base::matrix(sums.start);
        }
    }

    /// Where a patch can be read, and the distance between its pixels.
    fn fetch(&self, patch: &Patch, buffer: &mut [f32]) -> (*const f32, usize) {
        match (self.source.data, self.pairs) {
            (Floats::F32(data), _) if self.pointwise => return in_place(data, self.source, patch),
            (_, Some(pairs)) if self.pointwise => return in_place(pairs.data, pairs.image, patch),
            (_, Some(pairs)) => pairs.copy_patch::<V>(patch, buffer),
            (_, None) => self.source.copy_patch::<V>(patch, buffer),
        }
        (buffer.as_ptr(), patch.group)
    }

    /// Prefetches part number `index` of a block, so that its sums are stored without waiting.
    fn prefetch_target(&self, block: &Block, index: usize, parts: usize) {
        let (first, pitches) = self.place(block);
        let [height, width] = block.stripes.map(|stripe| stripe.count);
        for y in 0..height {
            for x in part(index, parts, width) {
                let start = first + y * pitches[0] + x * pitches[1];
                self.target
                    .prefetch::<V>(start..start + block.channels.len());
            }
        }
    }
}

/// Where a patch of a one-row image starts, and the distance between its pixels.
fn in_place<E>(data: &[E], image: Image, patch: &Patch) -> (*const f32, usize) {
    let pixels = &data[patch.origin[1] as usize * image.pitch..][..patch.size[1] * image.pitch];
    let start = &pixels[image.first + patch.channels.start..];
    (start.as_ptr().cast(), image.pitch)
}
