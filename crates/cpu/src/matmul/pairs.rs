//! Packing a part of a product's factor as pairs of bf16. The two halves of a pair are consecutive terms
//! of a sum, and a last term alone is paired with zero.

use half::bf16;

use super::factor::Factor;
use crate::{
    Floats,
    floats::each,
    product::Matrix,
    simd::{Element, Vector, copy, for_vectors, to_bf16},
};

/// How far ahead a factor's rows are fetched, which lie too far apart for the processor to foresee.
const ROWS_AHEAD: usize = 8;

impl<'a> Factor<'a> {
    /// The matrix with each two columns as one, if it lies so already.
    pub fn as_paired_columns(self) -> Option<Matrix<'a>> {
        let (Floats::Bf16(data), [rows, columns], [down, 1]) =
            (self.data, self.shape, self.strides)
        else {
            return None;
        };
        // SAFETY: any bits are a valid `f32`.
        let ([], data, _) = (unsafe { data.align_to::<f32>() }) else {
            return None;
        };
        (columns.is_multiple_of(2) && down.is_multiple_of(2)).then_some(Matrix {
            data,
            shape: [rows, columns / 2],
            strides: [down / 2, 1],
        })
    }

    /// Copies it to dense rows in which each two columns are one.
    pub fn pack_paired_columns<'b, V: Vector>(self, out: &'b mut [f32]) -> Matrix<'b> {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        let pairs = columns.div_ceil(2);
        assert!((rows - 1) * down + (columns - 1) * across < self.data.len());
        // SAFETY: any bits are valid in both types.
        let (_, halves, _) = unsafe { out[..rows * pairs].align_to_mut::<bf16>() };
        V::enter(
            #[inline(always)]
            || {
                for (row, to) in halves.chunks_exact_mut(2 * pairs).enumerate() {
                    to[2 * pairs - 1] = bf16::ZERO;
                    if across != 1 {
                        (0..columns).for_each(|at| {
                            to[at] = to_bf16(self.data.at(row * down + at * across))
                        });
                        continue;
                    }
                    // SAFETY: both sides were checked above.
                    each!(Floats, self.data, |from| unsafe {
                        copy::<V>(from.as_ptr().add(row * down), to.as_mut_ptr(), columns)
                    });
                }
            },
        );
        Matrix {
            data: out,
            shape: [rows, pairs],
            strides: [pairs, 1],
        }
    }

    /// Copies a panel to dense rows of `pitch`, in which each two rows are one. `spare` is as long as `out`.
    pub fn pack_paired_panel<V: Vector>(self, out: &mut [f32], spare: &mut [f32], pitch: usize) {
        if self.strides[1] == 1 {
            return self.pack_paired_rows::<V>(out, pitch, false);
        }
        let columns = self.transposed();
        let pairs = columns
            .as_paired_columns()
            .unwrap_or_else(|| columns.pack_paired_columns::<V>(spare));
        pairs.transposed().pack_and_fetch::<V>(out, pitch, false);
    }

    /// Copies dense rows to `[columns / width, rows / 2, width]`, padded with zeros to whole vectors, as `width` is.
    pub fn pack_paired_rows<V: Vector>(self, out: &mut [f32], width: usize, fetches: bool) {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        let plane = rows.div_ceil(2) * width;
        assert!(
            across == 1
                && (rows - 1) * down + columns <= self.data.len()
                && width.is_multiple_of(V::LANES)
        );
        let out = out[..columns.div_ceil(width) * plane].as_mut_ptr();
        each!(Floats, self.data, |data| V::enter(
            #[inline(always)]
            || {
                for pair in 0..rows.div_ceil(2) {
                    let (mut group, mut place) = (pair * width, 0);
                    let (first, has_second) =
                        (data[2 * pair * down..].as_ptr(), 2 * pair + 1 < rows);
                    for_vectors::<V>(
                        columns,
                        // SAFETY: both sides were checked above.
                        #[inline(always)]
                        |at, lanes| unsafe {
                            if fetches {
                                V::prefetch(first.wrapping_add(ROWS_AHEAD * down + at).cast());
                                V::prefetch(
                                    first.wrapping_add((ROWS_AHEAD + 1) * down + at).cast(),
                                );
                            }
                            let second = match has_second {
                                true => Element::load_first(first.add(down + at), lanes),
                                false => V::splat(0.0),
                            };
                            let first = Element::load_first::<V>(first.add(at), lanes);
                            first.paired_with(second).store(out.add(group + place));
                            place += V::LANES;
                            if place == width {
                                (group, place) = (group + plane, 0);
                            }
                        },
                    );
                }
            }
        ));
    }
}
