//! The kernels' callers. Each `repr(C)` structure here mirrors one of that name in `kernels/`.

mod attention;
mod centred;
mod conv;
mod copies;
mod cublas;
mod elementwise;
mod filter;
mod lanes;
mod lookup;
mod matmul;
mod norm;
mod random;
mod reduce;
mod resample;
mod rotary;
mod rows;
mod squares;
mod update;
mod walk;

pub use attention::AttentionInputs;
pub(crate) use cublas::Cublas;

use std::ops::Range;

use crate::Span;

/// Kernels that index with 32 bits take no more elements than this in one launch. It leaves room
/// below 2³¹ for padding and for the overhang of the last block.
const MAX_INDEX: usize = 2_000_000_000;

/// An array whose element at `index` is `data[Σ index[axis] * strides[axis]]`.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a> {
    /// The elements, starting with the one at index zero.
    pub data: Span<'a>,
    /// The distance in elements between neighbours along each axis. Zero broadcasts.
    pub strides: &'a [usize],
}

impl Strided<'_> {
    /// Panics unless every element of `shape` is there.
    #[track_caller]
    fn expect(self, shape: &[usize]) {
        assert_eq!(shape.len(), self.strides.len(), "each axis needs a stride");
        let last = shape
            .iter()
            .zip(self.strides)
            .try_fold(0_usize, |last, (len, stride)| {
                last.checked_add(len.saturating_sub(1).checked_mul(*stride)?)
            });
        assert!(
            shape.contains(&0) || last.is_some_and(|last| last < self.data.len()),
            "{self:?} does not hold {shape:?}"
        );
    }
}

/// Division by multiplication, after Granlund and Montgomery.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Divisor {
    size: u32,
    magic: u32,
    shift: u32,
}

impl Divisor {
    fn new(size: usize) -> Self {
        assert!((1..1 << 31).contains(&size));
        let (size, power) = (size as u64, size.next_power_of_two() as u64);
        Self {
            size: size as u32,
            magic: (((power - size) << 32) / size + 1) as u32,
            shift: power.ilog2(),
        }
    }
}

/// `0..count` in pieces of at most `most`.
fn pieces(count: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count)
        .step_by(most)
        .map(move |start| start..count.min(start.saturating_add(most)))
}

/// Whether rows of `len` elements in these spans can be read as packs of four, as a kernel's flag.
fn wide(len: usize, spans: &[Span]) -> u32 {
    (len.is_multiple_of(4) && spans.iter().all(|span| span.is_aligned())).into()
}

/// The elements that one thread takes at a time.
fn pack(wide: u32) -> usize {
    if wide == 0 { 1 } else { 4 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn division_by_multiplication_is_exact_below_two_to_the_31() {
        let top = i32::MAX as u32;
        for size in (1..2000).chain([65_535, 65_537, 1 << 30, (1 << 30) + 1, top]) {
            let Divisor { magic, shift, .. } = Divisor::new(size as usize);
            let last_multiple = top / size * size;
            for number in [0, size - 1, size, last_multiple - 1, last_multiple, top] {
                let high = ((u64::from(number) * u64::from(magic)) >> 32) as u32;
                assert_eq!((high + number) >> shift, number / size, "{number} / {size}");
            }
        }
    }
}
