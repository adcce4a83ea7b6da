//! Rounding operands to pairs of `i16`, for [`Product::fixed_point_kernel`](super::Product::fixed_point_kernel).
//!
//! Each row of A and each column of B has a unit of its own, which follows its last pair. The unit bounds
//! its Euclidean norm, so by Cauchy and Schwarz no sum leaves `i32`. A typical one of 256 terms keeps 12 bits, where bf16 keeps 8.

use crate::pool::LINE;

/// The most terms in a sum.
pub const MAX_TERMS: usize = 1024;

/// The root of `i32::MAX`, less what rounding can add to the norm of so many terms.
const MAX_NORM: f32 = 46_300.0;

/// What is known of some values' size.
#[derive(Clone, Copy, Default)]
struct Sizes {
    /// The bits of the largest magnitude, in whose order NaN comes last.
    largest: [u32; LINE],
    squares: [f32; LINE],
}

impl Sizes {
    #[inline(always)]
    fn take(&mut self, values: &[f32; LINE]) {
        for (lane, value) in values.iter().enumerate() {
            self.largest[lane] = self.largest[lane].max(value.abs().to_bits());
            self.squares[lane] += value * value;
        }
    }

    /// Those of all the lanes together. Inlined, this would have the loop before it shuffle its lanes.
    #[inline(never)]
    fn joined(&self) -> (u32, f32) {
        let halves: [f32; LINE / 2] =
            std::array::from_fn(|at| self.squares[at] + self.squares[at + LINE / 2]);
        (
            self.largest.into_iter().fold(0, u32::max),
            halves.iter().sum(),
        )
    }
}

/// It is infinite or NaN if any of the values is, and then so are their products.
#[inline(always)]
fn unit(largest: u32, squares: f32, terms: usize) -> f32 {
    let largest = f32::from_bits(largest);
    // Outside this range the squares may have overflowed or vanished.
    let norm = match (1e-15..1e15).contains(&largest) {
        true => squares.sqrt() / MAX_NORM,
        false => largest * ((terms as f32).sqrt() / MAX_NORM),
    };
    let least = (largest / f32::from(i16::MAX)).max(f32::MIN_POSITIVE);
    if norm < least { least } else { norm }
}

#[inline(always)]
fn pair(first: f32, second: f32) -> f32 {
    // Adding this rounds to an integer and leaves it in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    f32::from_bits((first + ROUNDER).to_bits() & 0xffff | (second + ROUNDER).to_bits() << 16)
}

/// The elements that so many terms take, with their unit.
pub fn len(terms: usize) -> usize {
    terms.div_ceil(2) + 1
}

/// Rounds a row of whole cache lines.
#[inline(always)]
pub fn round_row(row: &[f32], to: &mut [f32]) {
    let (lines, mut sizes) = (row.as_chunks::<LINE>().0, Sizes::default());
    for line in lines {
        sizes.take(line);
    }
    let (largest, squares) = sizes.joined();
    let unit = unit(largest, squares, row.len());
    let scale = unit.recip();
    for (to, [first, second]) in to.iter_mut().zip(row.as_chunks().0) {
        *to = pair(first * scale, second * scale);
    }
    to[row.len() / 2] = unit;
}

/// Rounds a cache line's worth of columns. Each side is its first row, and the distance between its rows.
///
/// # Safety
/// `from` must have `terms` rows, and `to` room for [`len`] of that. They may be the same.
#[inline(always)]
pub unsafe fn round_columns(terms: usize, from: (*const f32, usize), to: (*mut f32, usize)) {
    // SAFETY: only the rows that the caller vouches for are asked for.
    let read = |row: usize| unsafe { from.0.add(row * from.1).cast::<[f32; LINE]>().read() };
    // SAFETY: as above.
    let write =
        |row: usize, line| unsafe { to.0.add(row * to.1).cast::<[f32; LINE]>().write(line) };
    let (mut sizes, mut units, mut scales) = (Sizes::default(), [0.0; LINE], [0.0; LINE]);
    for row in 0..terms {
        sizes.take(&read(row));
    }
    for lane in 0..LINE {
        units[lane] = unit(sizes.largest[lane], sizes.squares[lane], terms);
        scales[lane] = units[lane].recip();
    }
    for row in 0..terms.div_ceil(2) {
        let mut line = read(2 * row);
        let second = if 2 * row + 1 < terms {
            read(2 * row + 1)
        } else {
            [0.0; LINE]
        };
        for lane in 0..LINE {
            line[lane] = pair(line[lane] * scales[lane], second[lane] * scales[lane]);
        }
        write(row, line);
    }
    write(terms.div_ceil(2), units);
}
