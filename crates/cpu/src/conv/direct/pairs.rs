//! Laying operands out as pairs of bf16, for [`Product::paired_kernel`]. The two halves of a pair
//! are consecutive terms of a sum: channels in the forward pass and the input gradient, and pixels in
//! the weight gradient.

use half::bf16;

use crate::{
    Cpu, Floats,
    conv::image::{Image, Patch},
    floats::to_bf16,
    pool::LINE,
    product::{Kernel, Product},
    simd::Vector,
};

/// An image of bf16, seen as one of half as many channels.
#[derive(Clone, Copy)]
pub struct ChannelPairs<'a> {
    pub data: &'a [[bf16; 2]],
    pub kernel: Kernel,
    pub image: Image<'a>,
}

impl<'a> ChannelPairs<'a> {
    /// `None` unless the image and the processor allow it.
    pub fn new(cpu: &Cpu, image: Image<'a>) -> Option<Self> {
        let lens = [image.first, image.channels, image.pitch];
        let (Floats::Bf16(data), [0, 0, 0]) = (image.data, lens.map(|len| len % 2)) else {
            return None;
        };
        Some(ChannelPairs {
            data: data.as_chunks().0,
            kernel: Product::paired_kernel(cpu.isa)?,
            image: Image {
                first: image.first / 2,
                channels: image.channels / 2,
                pitch: image.pitch / 2,
                ..image
            },
        })
    }

    /// Copies a patch whose channels are counted in pairs.
    pub fn copy_patch<V: Vector>(&self, patch: &Patch, out: &mut [f32]) {
        self.image.copy_from::<V, _>(self.data, patch, out);
    }
}

/// The bits that two neighbours in a slice have, on a little-endian processor.
#[inline(always)]
fn pair(first: u32, second: u32) -> f32 {
    f32::from_bits(first | second << 16)
}

/// Rounds a panel of weights, and joins each two rows into one, in place. The rows' `pitch` is
/// whole cache lines, as it is for every instruction set with pairs.
#[inline(always)]
pub fn pair_rows(panel: &mut [f32], pitch: usize) {
    let round = |value: f32| u32::from(to_bf16(value).to_bits());
    for row in 0..panel.len() / pitch / 2 {
        for at in (0..pitch).step_by(LINE) {
            let first = 2 * row * pitch + at;
            join(panel, row * pitch + at, [first, first + pitch], round);
        }
    }
}

/// Joins each element of a patch of widened bf16 with the one `pitch` later, in place. The buffer
/// must be a cache line longer than the patch.
#[inline(always)]
pub fn pair_pixels(buffer: &mut [f32], patch: &Patch, pitch: usize) {
    for at in (0..patch.len().saturating_sub(pitch)).step_by(LINE) {
        join(buffer, at, [at, at + pitch], |value| value.to_bits() >> 16);
    }
}

/// Sets a cache line's worth of elements at `to` to the pairs of those at two places.
#[inline(always)]
fn join(data: &mut [f32], to: usize, from: [usize; 2], narrow: impl Fn(f32) -> u32) {
    let mut line = [0.0; LINE];
    let (first, second) = (&data[from[0]..][..LINE], &data[from[1]..][..LINE]);
    for lane in 0..LINE {
        line[lane] = pair(narrow(first[lane]), narrow(second[lane]));
    }
    data[to..][..LINE].copy_from_slice(&line);
}
