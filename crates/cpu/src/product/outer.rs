//! The main micro-kernel: each step adds the outer product of a column of A and a row of B to a
//! tile of C held in registers.

use super::{Product, Rows, TILE_ROWS};
use crate::{pool::LINE, simd::Vector};

impl Product {
    /// Runs the product for at most `V::PANEL` columns, which are adjacent in B and in C.
    ///
    /// Meanwhile it prefetches C, and what follows B: the next panel of packed weights.
    ///
    /// # Safety
    /// Every element of A, C and the base that the product names must be valid, and so must B's, with its
    /// rows rounded up to whole vectors. No other task may use those elements of C.
    pub unsafe fn run<V: Vector>(&self, rows: &Rows) {
        let rows = rows.as_slice();
        // One or two rows cannot keep the multipliers busy, so they share with a full tile.
        let spare = match rows.len() % TILE_ROWS {
            few @ (1 | 2) if rows.len() > TILE_ROWS => few + TILE_ROWS,
            other => other,
        };
        let (full, rest) = rows.split_at(rows.len() - spare);
        let (first, second) = rest.split_at(if spare > TILE_ROWS { 4 } else { spare });
        for rows in [full, first, second] {
            // SAFETY: the caller's promise covers every row.
            unsafe {
                match rows.len() {
                    0 => {}
                    1 => self.of_height::<V, 1>(rows),
                    2 => self.of_height::<V, 2>(rows),
                    3 => self.of_height::<V, 3>(rows),
                    4 => self.of_height::<V, 4>(rows),
                    5 => self.of_height::<V, 5>(rows),
                    _ => self.of_height::<V, TILE_ROWS>(rows),
                }
            }
        }
    }

    unsafe fn of_height<V: Vector, const R: usize>(&self, rows: &[[usize; 2]]) {
        debug_assert!((1..=V::PANEL).contains(&self.columns));
        let tiles = rows.as_chunks::<R>().0;
        // SAFETY: as for `run`.
        unsafe {
            match self.columns.div_ceil(V::LANES) {
                4 if const { V::TILE_VECTORS == 4 } => self.tiles::<V, R, 4>(tiles),
                3 if const { V::TILE_VECTORS == 4 } => self.tiles::<V, R, 3>(tiles),
                2 => self.tiles::<V, R, 2>(tiles),
                _ => self.tiles::<V, R, 1>(tiles),
            }
        }
    }

    #[inline(never)]
    unsafe fn tiles<V: Vector, const R: usize, const W: usize>(&self, tiles: &[[[usize; 2]; R]]) {
        V::enter(
            #[inline(always)]
            || {
                let depth = self.outer.count * self.inner.count;
                let next = self.b.wrapping_add(depth * self.inner.b);
                for (index, rows) in tiles.iter().enumerate() {
                    // A tile fetches one line a step, so a wide panel takes several tiles.
                    let share = index.min((W * V::LANES - 1) / LINE) * depth * LINE;
                    for row in rows {
                        for line in 0..(W * V::LANES).div_ceil(LINE) {
                            V::prefetch(self.c.wrapping_add(row[1] + line * LINE));
                        }
                    }
                    // SAFETY: as for `run`.
                    unsafe {
                        let sums = self.multiply::<V, R, W>(rows, next.wrapping_add(share));
                        self.write(rows, sums);
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn multiply<V: Vector, const R: usize, const W: usize>(
        &self,
        rows: &[[usize; 2]; R],
        mut ahead: *const f32,
    ) -> [[V; W]; R] {
        let mut sums = [[V::splat(0.0); W]; R];
        for outer in 0..self.outer.count {
            let mut a = self.a.wrapping_add(outer * self.outer.a);
            let mut b = self.b.wrapping_add(outer * self.outer.b);
            for _ in 0..self.inner.count {
                let mut b_row = [V::splat(0.0); W];
                for (index, vector) in b_row.iter_mut().enumerate() {
                    // SAFETY: B's rows are valid in whole vectors.
                    *vector = unsafe { V::load(b.add(index * V::LANES)) };
                }
                for row in 0..R {
                    // SAFETY: this is an element of A.
                    let factor = V::splat(unsafe { *a.add(rows[row][0]) });
                    for index in 0..W {
                        sums[row][index] = factor.mul_add(b_row[index], sums[row][index]);
                    }
                }
                V::prefetch(ahead);
                ahead = ahead.wrapping_add(LINE);
                a = a.wrapping_add(self.inner.a);
                b = b.wrapping_add(self.inner.b);
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn write<V: Vector, const R: usize, const W: usize>(
        &self,
        rows: &[[usize; 2]; R],
        sums: [[V; W]; R],
    ) {
        let Product { c, base, .. } = *self;
        let last = self.columns - (W - 1) * V::LANES;
        for row in 0..R {
            let c = c.wrapping_add(rows[row][1]);
            let base = base.row(c);
            for (index, &sum) in sums[row].iter().enumerate() {
                // SAFETY: only the product's own columns are touched.
                unsafe {
                    let (c, base) = (c.add(index * V::LANES), base.add(index * V::LANES));
                    if index + 1 < W || last == V::LANES {
                        sum.add(V::load(base)).store(c);
                    } else {
                        sum.add(V::load_first(base, last)).store_first(c, last);
                    }
                }
            }
        }
    }
}
