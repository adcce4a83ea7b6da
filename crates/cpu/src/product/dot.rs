//! The micro-kernel for a few columns, which would leave most lanes of the main one idle. Its
//! vectors run along `k`, and each element of C costs one horizontal sum.

use super::{Product, Rows};
use crate::{
    pool::blocks,
    simd::{Element, Vector},
};

/// With three columns this makes twelve sums, which with their operands fill sixteen registers.
const DOT_ROWS: usize = 4;

impl Product {
    /// Runs the product where the inner loop is dense in A and in B, and B's columns are
    /// `column_pitch` apart.
    ///
    /// # Safety
    /// Every element that the product names must be valid, and no other task may use those of C.
    pub unsafe fn run_dots<V: Vector>(&self, rows: &Rows, column_pitch: usize) {
        assert!(self.inner.a == 1 && self.inner.b == 1);
        for columns in blocks(0..self.columns, 3) {
            let product = Product {
                b: self.b.wrapping_add(columns.start * column_pitch),
                c: self.c.wrapping_add(columns.start),
                base: self.base.offset(columns.start),
                ..*self
            };
            // SAFETY: these columns are among the caller's.
            unsafe {
                match columns.len() {
                    1 => product.dots::<V, 1>(rows, column_pitch),
                    2 => product.dots::<V, 2>(rows, column_pitch),
                    _ => product.dots::<V, 3>(rows, column_pitch),
                }
            }
        }
    }

    #[inline(never)]
    unsafe fn dots<V: Vector, const W: usize>(&self, rows: &Rows, column_pitch: usize) {
        let (tiles, rest) = rows.as_slice().as_chunks::<DOT_ROWS>();
        V::enter(
            // SAFETY: as for `run_dots`.
            #[inline(always)]
            || unsafe {
                for rows in tiles {
                    self.dot_tile::<V, DOT_ROWS, W>(rows, column_pitch);
                }
                for &row in rest {
                    self.dot_tile::<V, 1, W>(&[row], column_pitch);
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn dot_tile<V: Vector, const R: usize, const W: usize>(
        &self,
        rows: &[[usize; 2]; R],
        column_pitch: usize,
    ) {
        let mut sums = [[V::splat(0.0); W]; R];
        let (vectors, tail) = (self.inner.count / V::LANES, self.inner.count % V::LANES);
        // SAFETY: whole vectors and the masked tail cover exactly the inner loop.
        unsafe {
            for outer in 0..self.outer.count {
                let mut a = self.a.add(outer * self.outer.a);
                let mut b = self.b.add(outer * self.outer.b);
                for _ in 0..vectors {
                    add_products(&mut sums, (a, rows), (b, column_pitch), V::LANES);
                    (a, b) = (a.add(V::LANES), b.add(V::LANES));
                }
                if tail > 0 {
                    add_products(&mut sums, (a, rows), (b, column_pitch), tail);
                }
            }
            for row in 0..R {
                for (column, sum) in sums[row].iter().enumerate() {
                    let at = rows[row][1] + column;
                    let term = self.base.matrix.map_or(0.0, |matrix| *matrix.add(at));
                    *self.c.add(at) = sum.sum() + *self.base.row.add(column) + term;
                }
            }
        }
    }
}

/// Multiplies the next `lanes` elements of each row by those of each column.
#[inline(always)]
unsafe fn add_products<V: Vector, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    (a, rows): (*const f32, &[[usize; 2]; R]),
    (b, column_pitch): (*const f32, usize),
    lanes: usize,
) {
    // SAFETY: the caller vouches for `lanes` elements of every row and column.
    unsafe {
        let mut columns = [V::splat(0.0); W];
        for (index, column) in columns.iter_mut().enumerate() {
            *column = f32::load_first::<V>(b.add(index * column_pitch), lanes);
        }
        for row in 0..R {
            let values = f32::load_first::<V>(a.add(rows[row][0]), lanes);
            for index in 0..W {
                sums[row][index] = values.mul_add(columns[index], sums[row][index]);
            }
        }
    }
}
