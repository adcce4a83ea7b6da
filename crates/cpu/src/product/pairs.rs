//! Rounding packed operands in place to pairs of bf16, for [`Product::paired_kernel`](super::Product::paired_kernel).
//! The two halves of a pair are consecutive terms of a sum.

use crate::{pool::LINE, simd::to_bf16};

#[inline(always)]
fn round(value: f32) -> u32 {
    to_bf16(value).to_bits().into()
}

/// The bits that two neighbours in a slice have, on a little-endian processor.
#[inline(always)]
fn pair(first: u32, second: u32) -> f32 {
    f32::from_bits(first | second << 16)
}

/// Joins each two rows into one. The rows' `pitch` is
/// whole cache lines, as it is for every instruction set with pairs.
#[inline(always)]
pub fn pair_rows(panel: &mut [f32], pitch: usize) {
    for row in 0..panel.len() / pitch / 2 {
        for at in (0..pitch).step_by(LINE) {
            let first = 2 * row * pitch + at;
            join(panel, row * pitch + at, [first, first + pitch], round);
        }
    }
}

/// Sets a cache line's worth of elements at `to` to the pairs of those at two places.
#[inline(always)]
pub fn join(data: &mut [f32], to: usize, from: [usize; 2], narrow: impl Fn(f32) -> u32) {
    let mut line = [0.0; LINE];
    let (first, second) = (&data[from[0]..][..LINE], &data[from[1]..][..LINE]);
    for lane in 0..LINE {
        line[lane] = pair(narrow(first[lane]), narrow(second[lane]));
    }
    data[to..][..LINE].copy_from_slice(&line);
}
