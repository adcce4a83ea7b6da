//! The weight gradient. A task owns some channels, and a partition of the pixels.

use std::{marker::PhantomData, ops::Range};

use half::{bf16, f16};

use super::{
    MAX_CHANNELS, WINDOWS,
    ahead::Ahead,
    kernel::{self, Kernel, Tile},
    run::Runs,
};
use crate::{
    Cpu, Floats,
    conv::{
        Conv, ConvPass, Gradients,
        image::Image,
        partitions::{Partitions, Pixels},
        sweep::{Stripe, Sweep},
    },
    floats::each,
    pool::{LINE, Work, block, blocks, even_step},
    simd::{Vector, copy},
};

pub struct Plan<'a, V> {
    cpu: &'a Cpu,
    conv: &'a Conv,
    partitions: Partitions,
    /// Channels in a task, in whole cache lines.
    chunk: usize,
    work: Work,
    vector: PhantomData<fn() -> V>,
}

impl<'a, V: Vector> Plan<'a, V> {
    pub fn new(cpu: &'a Cpu, conv: &'a Conv, partitions: Partitions) -> Self {
        // Sharing out channels changes no sum, so it may follow the threads.
        let share = conv
            .groups
            .div_ceil(cpu.threads().div_ceil(partitions.wave));
        let chunk = even_step(conv.groups, share.min(MAX_CHANNELS), LINE);
        let work = Work::multiplying(
            partitions.wave * conv.groups.div_ceil(chunk),
            &conv.products(),
        );
        Plan {
            cpu,
            conv,
            partitions,
            chunk,
            work,
            vector: PhantomData,
        }
    }

    pub fn scratch(&self) -> usize {
        self.partitions.scratch() + self.cpu.pool.scratch(self.work, self.per_worker())
    }

    fn per_worker(&self) -> usize {
        (self.conv.taps() + WINDOWS) * self.chunk
    }

    pub fn run(&self, images: [Image; 2], mut gradients: Gradients, scratch: &mut [f32]) {
        let (chunks, taps) = (self.conv.groups.div_ceil(self.chunk), self.conv.taps());
        self.partitions.sum(
            self.cpu,
            &mut gradients,
            scratch,
            &|wave, copies, scratch| {
                let work = Work {
                    tasks: wave.len() * chunks,
                    ..self.work
                };
                self.cpu
                    .pool
                    .run_with(work, scratch, self.per_worker(), &|task, scratch| {
                        let (copy, channels) = (
                            task / chunks,
                            block(task % chunks, self.chunk, self.conv.groups),
                        );
                        let (sums, windows) = scratch.split_at_mut(taps * self.chunk);
                        // SAFETY: one task of each partition has these channels.
                        let bias = unsafe { copies.bias(copy, &channels) };
                        let (pixels, images) = (
                            self.partitions.pixels(wave.start + copy),
                            images.map(|image| image.of(&channels)),
                        );
                        V::enter(
                            #[inline(always)]
                            || self.sum(pixels, images, [sums, windows], bias),
                        );
                        for (own, channel) in channels.enumerate() {
                            let first = (own - own % V::LANES) * taps + own % V::LANES;
                            for tap in 0..taps {
                                // SAFETY: as above.
                                unsafe {
                                    *copies.weight(copy).add(channel * taps + tap) =
                                        sums[first + tap * V::LANES]
                                };
                            }
                        }
                    });
            },
        );
    }

    /// Sets `sums` to the gradient of the weights, in a [`Tile`]'s layout, and adds to that of the bias.
    #[inline(always)]
    fn sum(
        &self,
        [samples, rows, columns]: Pixels,
        [x, dy]: [Image; 2],
        [sums, windows]: [&mut [f32]; 2],
        mut bias: Option<&mut [f32]>,
    ) {
        let kernel: Kernel = match x.data {
            Floats::F32(_) => kernel::gather::<V, f32>,
            Floats::Bf16(_) => kernel::gather::<V, bf16>,
            Floats::F16(_) => kernel::gather::<V, f16>,
        };
        let sweeps @ [down, across] = &Sweep::both(self.conv, ConvPass::Forward);
        let mut runs = Runs::new::<V>(x, sweeps);
        sums.fill(0.0);
        windows.fill(0.0);
        for (sample, row) in samples.flat_map(|sample| rows.clone().map(move |row| (sample, row))) {
            let legs_down = down.all_legs(Stripe {
                first: row,
                count: 1,
            });
            for stripe in across.stripes_of(columns.clone()) {
                let legs_across = across.all_legs(stripe);
                for places in blocks(0..stripe.count, WINDOWS) {
                    let first =
                        dy.offset(sample, row, stripe.first + places.start * across.spacing);
                    let step = across.spacing * dy.pitch;
                    let is_whole = places.len() == WINDOWS && dy.channels.is_multiple_of(LINE);
                    let (windows, pitch) = match dy.data {
                        Floats::F32(data) if is_whole => (&data[first..], step),
                        _ => {
                            self.copy_windows(
                                dy,
                                first..first + places.len() * step,
                                across.spacing,
                                windows,
                            );
                            (&*windows, self.chunk)
                        }
                    };
                    if let Some(bias) = &mut bias {
                        add_windows(windows, pitch, bias);
                    }
                    let (pixel, element) = dy.data.address(first);
                    let ahead = (dy.channels == dy.pitch)
                        .then(|| Ahead::of(pixel, element, WINDOWS * dy.pitch * element));
                    let tile = Tile {
                        channels: x.channels,
                        weights: sums.as_mut_ptr(),
                        taps: self.conv.taps(),
                        windows: windows.as_ptr().cast_mut(),
                        pitch,
                        ahead,
                    };
                    // SAFETY: the runs are of these channels and taps, and the sums are the task's.
                    runs.for_tile(sample, [&legs_down, &legs_across], places, |runs| unsafe {
                        kernel(&tile, runs, None)
                    });
                }
            }
        }
    }

    /// Copies the pixels of `dy` that start `spacing` apart among some `elements`. Any other windows get zeros.
    #[inline(always)]
    fn copy_windows(&self, dy: Image, elements: Range<usize>, spacing: usize, windows: &mut [f32]) {
        let mut starts = elements.step_by(spacing * dy.pitch);
        for window in windows.chunks_exact_mut(self.chunk) {
            let Some(start) = starts.next() else {
                window.fill(0.0);
                continue;
            };
            // SAFETY: both sides have been sliced to this length.
            each!(Floats, dy.data, |data| unsafe {
                copy::<V>(
                    data[start..][..dy.channels].as_ptr(),
                    window[..dy.channels].as_mut_ptr(),
                    dy.channels,
                )
            });
        }
    }
}

#[inline(always)]
fn add_windows(windows: &[f32], pitch: usize, totals: &mut [f32]) {
    for (line, totals) in totals.chunks_mut(LINE).enumerate() {
        let mut sums = [0.0; LINE];
        for window in 0..WINDOWS {
            (sums
                .iter_mut()
                .zip(&windows[window * pitch + line * LINE..][..LINE]))
            .for_each(|(sum, term)| *sum += term);
        }
        totals
            .iter_mut()
            .zip(sums)
            .for_each(|(total, sum)| *total += sum);
    }
}
