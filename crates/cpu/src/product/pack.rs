//! Copying operands into the layouts that the micro-kernels read fastest.

use super::TILE_ROWS;
use crate::{
    pool::{LINE, blocks},
    simd::{Vector, copy},
};

/// A strided matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub data: &'a [f32],
    pub shape: [usize; 2],
    pub strides: [usize; 2],
}

impl Matrix<'_> {
    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// Copies the matrix, which is not empty, to dense rows of `pitch` elements padded with zeros.
    pub fn pack<V: Vector>(self, out: &mut [f32], pitch: usize) {
        self.pack_and_fetch::<V>(out, pitch, true);
    }

    /// As [`pack`](Self::pack), which also `fetches` what follows each dense run.
    pub fn pack_and_fetch<V: Vector>(self, out: &mut [f32], pitch: usize, fetches: bool) {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        assert!(rows > 0 && (1..=pitch).contains(&columns));
        let from = self.data[..=(rows - 1) * down + (columns - 1) * across].as_ptr();
        let out = &mut out[..rows * pitch];
        if columns < pitch {
            out.fill(0.0);
        }
        let to = out.as_mut_ptr();
        V::enter(
            // SAFETY: the slicing above proved the last element of each side to be in bounds.
            #[inline(always)]
            || unsafe {
                if across == 1 {
                    for row in 0..rows {
                        if fetches {
                            prefetch_next::<V>(from.add(row * down), columns);
                        }
                        copy::<V>(from.add(row * down), to.add(row * pitch), columns);
                    }
                    return;
                }
                let squares = if down == 1 {
                    [rows / 8, columns / 8]
                } else {
                    [0, 0]
                };
                for column in (0..squares[1]).map(|square| 8 * square) {
                    for column in (column..column + 8).filter(|_| fetches) {
                        prefetch_next::<V>(from.add(column * across), rows);
                    }
                    for row in (0..squares[0]).map(|square| 8 * square) {
                        let to = to.add(row * pitch + column);
                        V::transpose8(from.add(row + column * across), across, to, pitch);
                    }
                }
                for column in 0..columns {
                    let done = if column < 8 * squares[1] {
                        8 * squares[0]
                    } else {
                        0
                    };
                    for row in done..rows {
                        *to.add(row * pitch + column) = *from.add(row * down + column * across);
                    }
                }
            },
        );
    }

    /// Copies a matrix whose columns are dense to `[tiles, columns, TILE_ROWS]`, which takes no
    /// transposing.
    pub fn pack_tiles(self, out: &mut [f32]) {
        // Columns read side by side, which fill whole lines of each tile.
        const TOGETHER: usize = 8;
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        assert!(down == 1 && (columns - 1) * across + rows <= self.data.len());
        let (whole, out) = (rows / TILE_ROWS, out.as_chunks_mut::<TILE_ROWS>().0);
        assert!(out.len() >= rows.div_ceil(TILE_ROWS) * columns);
        for some in blocks(0..columns, TOGETHER) {
            for tile in 0..whole {
                for column in some.clone() {
                    // SAFETY: both sides were checked above.
                    unsafe {
                        let from = self.data.as_ptr().add(column * across + tile * TILE_ROWS);
                        *out.get_unchecked_mut(tile * columns + column) = *from.cast();
                    }
                }
            }
            for (column, row) in
                some.flat_map(|at| (whole * TILE_ROWS..rows).map(move |row| (at, row)))
            {
                out[whole * columns + column][row % TILE_ROWS] = self.data[column * across + row];
            }
        }
    }
}

/// Prefetches the run that follows the `len` elements at `start`, which is most often packed next.
#[inline(always)]
fn prefetch_next<V: Vector>(start: *const f32, len: usize) {
    for line in 0..len.div_ceil(LINE) {
        V::prefetch(start.wrapping_add(len + line * LINE));
    }
}
