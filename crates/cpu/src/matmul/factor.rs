//! Packing a part of a product's factor, which may be of 16 bits.

use half::bf16;

use crate::{
    Floats,
    floats::each,
    pool::part,
    product::{LINE_BYTES, Matrix},
    simd::{Vector, copy},
};

/// A strided matrix of any type that is not empty.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    pub data: Floats<'a>,
    pub shape: [usize; 2],
    pub strides: [usize; 2],
}

impl<'a> Factor<'a> {
    /// As [`Matrix::pack`]. With 16 bits, `spare` is as long as `out`.
    pub fn pack<V: Vector>(self, out: &mut [f32], spare: &mut [f32], pitch: usize) {
        let [rows, columns] = self.shape;
        if let Some(data) = self.paired_panel::<V>(pitch) {
            transpose_pairs::<V>(data, rows, self.strides[1], spare);
            return split_pairs::<V>(&spare[..rows / 2 * columns], &mut out[..rows * columns]);
        }
        if !self.data.is_half() || self.strides[0] == 1 {
            return self
                .in_f32::<V>(spare)
                .pack_and_fetch::<V>(out, pitch, false);
        }
        if columns < pitch {
            out[..rows * pitch].fill(0.0);
        }
        widen_rows::<V>(self.data, self.shape, self.strides, out, pitch);
    }

    /// As [`Matrix::pack_tiles`].
    pub fn pack_tiles<V: Vector>(self, out: &mut [f32], spare: &mut [f32]) {
        self.in_f32::<V>(spare).pack_tiles(out);
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// Its elements, if it is a full panel of bf16 whose columns lie in aligned pairs, as a weight's do.
    fn paired_panel<V: Vector>(self, pitch: usize) -> Option<&'a [bf16]> {
        let (Floats::Bf16(data), [1, across]) = (self.data, self.strides) else {
            return None;
        };
        let is_whole = self.shape[0].is_multiple_of(16) && [self.shape[1], pitch] == [V::PANEL; 2];
        (is_whole && across.is_multiple_of(2) && data.as_ptr().cast::<f32>().is_aligned())
            .then_some(data)
    }

    /// Where it lies, or widened a column at a time.
    fn in_f32<'b, V: Vector>(self, spare: &'b mut [f32]) -> Matrix<'b>
    where
        'a: 'b,
    {
        let (shape @ [rows, columns], strides @ [down, across]) = (self.shape, self.strides);
        if let Floats::F32(data) = self.data {
            return Matrix {
                data,
                shape,
                strides,
            };
        }
        widen_rows::<V>(self.data, [columns, rows], [across, down], spare, rows);
        Matrix {
            data: spare,
            shape,
            strides: [1, rows],
        }
    }

    /// Prefetches share number `index` of its dense rows or columns.
    pub fn prefetch<V: Vector>(self, index: usize, parts: usize) {
        let (start, size) = self.data.address(0);
        let (runs, len, pitch) = match (self.shape, self.strides) {
            ([rows, columns], [down, 1]) => (rows, columns, down),
            ([rows, columns], [1, across]) => (columns, rows, across),
            _ => return,
        };
        for run in part(index, parts, runs) {
            let first = start.wrapping_add(run * pitch * size);
            for byte in (0..first.addr() % LINE_BYTES + len * size).step_by(LINE_BYTES) {
                V::prefetch(first.wrapping_add(byte).cast());
            }
        }
    }
}

/// Packs a panel with two neighbours of a column as one `f32`, which halves the shuffling.
fn transpose_pairs<V: Vector>(data: &[bf16], rows: usize, across: usize, pairs: &mut [f32]) {
    assert!(
        rows.is_multiple_of(16)
            && V::PANEL.is_multiple_of(8)
            && (V::PANEL - 1) * across + rows <= data.len()
    );
    let (from, to) = (
        data.as_ptr().cast::<f32>(),
        pairs[..rows / 2 * V::PANEL].as_mut_ptr(),
    );
    V::enter(
        #[inline(always)]
        || {
            for column in (0..V::PANEL).step_by(8) {
                for pair in (0..rows / 2).step_by(8) {
                    // SAFETY: both squares lie within what was checked above, and the caller has seen that pairs are aligned.
                    unsafe {
                        V::transpose8(
                            from.add(column * across / 2 + pair),
                            across / 2,
                            to.add(pair * V::PANEL + column),
                            V::PANEL,
                        )
                    };
                }
            }
        },
    );
}

/// Widens each row of a panel of pairs to two.
fn split_pairs<V: Vector>(pairs: &[f32], out: &mut [f32]) {
    V::enter(
        #[inline(always)]
        || {
            let columns = V::PANEL;
            let eights = out.as_chunks_mut::<8>().0.chunks_exact_mut(2 * columns / 8);
            for (pairs, out) in pairs
                .as_chunks::<8>()
                .0
                .chunks_exact(columns / 8)
                .zip(eights)
            {
                // Copies in and out show the compiler that nothing overlaps, so it uses vectors.
                for (at, &pairs) in pairs.iter().enumerate() {
                    let (mut first, mut second) = ([0.0; 8], [0.0; 8]);
                    for lane in 0..8 {
                        first[lane] = f32::from_bits(pairs[lane].to_bits() << 16);
                        second[lane] = f32::from_bits(pairs[lane].to_bits() & 0xffff_0000);
                    }
                    (out[at], out[columns / 8 + at]) = (first, second);
                }
            }
        },
    );
}

/// Copies the rows of a matrix to rows of `f32` that start `pitch` apart.
fn widen_rows<V: Vector>(
    data: Floats,
    [rows, len]: [usize; 2],
    [down, across]: [usize; 2],
    out: &mut [f32],
    pitch: usize,
) {
    assert!(
        (rows - 1) * down + (len - 1) * across < data.len()
            && len <= pitch
            && rows * pitch <= out.len()
    );
    if across != 1 {
        for (row, at) in (0..rows).flat_map(|row| (0..len).map(move |at| (row, at))) {
            out[row * pitch + at] = data.at(row * down + at * across);
        }
        return;
    }
    each!(Floats, data, |from| V::enter(
        #[inline(always)]
        || {
            for row in 0..rows {
                // SAFETY: both sides were checked above.
                unsafe {
                    copy::<V>(
                        from.as_ptr().add(row * down),
                        out.as_mut_ptr().add(row * pitch),
                        len,
                    )
                };
            }
        }
    ));
}
