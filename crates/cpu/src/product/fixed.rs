//! Rounding operands to pairs of `i16`, for [`Product::fixed_point_kernel`](super::Product::fixed_point_kernel).
//!
//! Each row of A and each column of B has a unit of its own, which follows its last pair. The unit bounds
//! its Euclidean norm, so by Cauchy and Schwarz no sum leaves `i32`. A typical one of 256 terms keeps 12 bits, where bf16 keeps 8.

use crate::{pool::LINE, simd::Vector};

/// The most terms in a sum.
pub const MAX_TERMS: usize = 1024;

/// The root of `i32::MAX`, less what rounding can add to the norm of so many terms.
const MAX_NORM: f32 = 46_300.0;
const MAX_TERM: f32 = i16::MAX as f32;

/// For each lane, the largest magnitude and the sum of the squares.
#[derive(Clone, Copy)]
struct Sizes<V>(V, V);

impl<V: Vector> Sizes<V> {
    /// # Safety
    /// `count` vectors must be readable, `pitch` apart.
    #[inline(always)]
    unsafe fn of(start: *const f32, count: usize, pitch: usize) -> Self {
        let zero = V::splat(0.0);
        // Two of each, since one would wait for its own last step.
        let mut both = [Self(zero, zero); 2];
        for index in 0..count {
            // SAFETY: the caller's promise.
            let (values, Self(largest, squares)) =
                (unsafe { V::load(start.add(index * pitch)) }, both[0]);
            let sizes = values.if_below(zero, zero.sub(values), values);
            both = [
                both[1],
                Self(
                    largest.if_below(sizes, sizes, largest),
                    values.mul_add(values, squares),
                ),
            ];
        }
        let [Self(a, first), Self(b, second)] = both;
        Self(a.if_below(b, b, a), first.add(second))
    }
}

/// It is infinite or NaN if any of the values is, and then so are their products.
#[inline(always)]
fn unit(largest: f32, squares: f32, terms: usize) -> f32 {
    // Outside this range the squares may have overflowed or vanished.
    let norm = match (1e-15..1e15).contains(&largest) | squares.is_nan() {
        true => squares.sqrt() * MAX_NORM.recip(),
        false => largest * ((terms as f32).sqrt() / MAX_NORM),
    };
    let least = (largest * MAX_TERM.recip()).max(f32::MIN_POSITIVE);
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

/// Rounds a row of whole vectors.
#[inline(always)]
pub fn round_row<V: Vector>(row: &[f32], to: &mut [f32]) {
    // SAFETY: the row has those vectors.
    let Sizes(largest, squares) =
        unsafe { Sizes::<V>::of(row.as_ptr(), row.len() / V::LANES, V::LANES) };
    let unit = unit(largest.largest(), squares.sum(), row.len());
    let scale = unit.recip();
    for (to, [first, second]) in to.iter_mut().zip(row.as_chunks().0) {
        *to = pair(first * scale, second * scale);
    }
    to[row.len() / 2] = unit;
}

/// Rounds a cache line's worth of columns, which is a vector wherever there are pairs. Each side is its first row, and the distance between its rows.
///
/// # Safety
/// `from` must have `terms` rows, and `to` room for [`len`] of that. They may be the same.
#[inline(always)]
pub unsafe fn round_columns<V: Vector>(
    terms: usize,
    from: (*const f32, usize),
    to: (*mut f32, usize),
) {
    // SAFETY: only the rows that the caller vouches for are asked for.
    let read = |row: usize| unsafe { from.0.add(row * from.1).cast::<[f32; LINE]>().read() };
    // SAFETY: as above.
    let write =
        |row: usize, line| unsafe { to.0.add(row * to.1).cast::<[f32; LINE]>().write(line) };
    let [mut units, mut scales] = [[0.0; LINE]; 2];
    assert_eq!(V::LANES, LINE);
    // SAFETY: as above, and each array is a vector.
    unsafe {
        let Sizes(largest, squares) = Sizes::<V>::of(from.0, terms, from.1);
        largest.store(units.as_mut_ptr());
        squares.store(scales.as_mut_ptr());
    }
    for lane in 0..LINE {
        units[lane] = unit(units[lane], scales[lane], terms);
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
