//! Packing a panel of a product's second factor, which may be of 16 bits.

use half::bf16;

use super::{Ahead, Matrix, copy};
use crate::{Floats, floats::each, simd::Vector};

const LINE_BYTES: usize = 64;

/// A strided matrix of any type that is not empty, and is at most a panel wide.
#[derive(Clone, Copy)]
pub struct Panel<'a> {
    pub data: Floats<'a>,
    pub shape: [usize; 2],
    pub strides: [usize; 2],
}

impl Panel<'_> {
    /// As [`Matrix::pack`]. `spare` is as long as `out`.
    pub fn pack<V: Vector>(self, out: &mut [f32], spare: &mut [f32], pitch: usize) {
        let Self {
            shape: shape @ [rows, columns],
            strides: strides @ [down, across],
            ..
        } = self;
        assert!((rows - 1) * down + (columns - 1) * across < self.data.len() && columns <= pitch);
        match self.data {
            Floats::F32(data) => Matrix {
                data,
                shape,
                strides,
            }
            .pack_and_fetch::<V>(out, pitch, false),
            Floats::Bf16(data)
                if down == 1
                    && columns == pitch
                    && rows % 16 == 0
                    && columns == V::PANEL
                    && across % 2 == 0
                    && data.as_ptr().cast::<f32>().is_aligned() =>
            {
                transpose_pairs::<V>(data, rows, across, out, spare);
            }
            _ if down == 1 => {
                widen_rows::<V>(self.data, [columns, rows], [across, 1], spare, rows);
                Matrix {
                    data: spare,
                    shape,
                    strides: [1, rows],
                }
                .pack_and_fetch::<V>(out, pitch, false);
            }
            _ => {
                if columns < pitch {
                    out[..rows * pitch].fill(0.0);
                }
                widen_rows::<V>(self.data, shape, strides, out, pitch);
            }
        }
    }

    /// Prefetches the panel to the right of this one.
    pub fn fetch_next<V: Vector>(self) {
        let (([rows, columns], [down, across]), (start, size)) =
            ((self.shape, self.strides), self.start());
        let fetch = |byte: usize| V::prefetch(start.wrapping_add(byte).cast());
        if down == 1 {
            for column in columns..2 * columns {
                (0..rows * size)
                    .step_by(LINE_BYTES)
                    .for_each(|byte| fetch(column * across * size + byte));
            }
        } else if across == 1 && start.addr() % LINE_BYTES < columns * size {
            for line in (0..columns * size).step_by(LINE_BYTES) {
                (0..rows).for_each(|row| {
                    fetch(row * down * size + line + LINE_BYTES.max(columns * size))
                });
            }
        }
    }

    /// The block that follows the one of this shape in which the panel has this `place`, if whole columns lie side by side.
    pub fn following_columns(self, place: [usize; 2], [rows, columns]: [usize; 2]) -> Ahead {
        let (start, size) = self.start();
        let len = if self.strides == [1, rows] {
            rows * columns * size
        } else {
            0
        };
        Ahead::new(
            start
                .wrapping_sub((place[0] + place[1] * rows) * size)
                .wrapping_add(len),
            len,
        )
    }

    /// Its address, and the size of an element.
    fn start(self) -> (*const u8, usize) {
        each!(Floats, self.data, |data| (
            data.as_ptr().cast(),
            size_of_val(&data[0])
        ))
    }
}

/// Two neighbours of a column move as one `f32`, which halves the shuffling.
fn transpose_pairs<V: Vector>(
    data: &[bf16],
    rows: usize,
    across: usize,
    out: &mut [f32],
    spare: &mut [f32],
) {
    let columns = V::PANEL;
    assert!(
        rows.is_multiple_of(16)
            && columns.is_multiple_of(8)
            && (columns - 1) * across + rows <= data.len()
    );
    let (pairs, out) = (&mut spare[..rows / 2 * columns], &mut out[..rows * columns]);
    V::enter(
        #[inline(always)]
        || {
            let columns = V::PANEL;
            let (from, to) = (data.as_ptr().cast::<f32>(), pairs.as_mut_ptr());
            for column in (0..columns).step_by(8) {
                for pair in (0..rows / 2).step_by(8) {
                    // SAFETY: both squares lie within what was checked above, and the caller has seen that pairs are aligned.
                    unsafe {
                        V::transpose8(
                            from.add(column * across / 2 + pair),
                            across / 2,
                            to.add(pair * columns + column),
                            columns,
                        )
                    };
                }
            }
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
                    copy::<V, _>(
                        from.as_ptr().add(row * down),
                        out.as_mut_ptr().add(row * pitch),
                        len,
                    )
                };
            }
        }
    ));
}
