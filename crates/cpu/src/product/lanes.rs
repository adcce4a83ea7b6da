//! The micro-kernel of depthwise convolution, in which each column has its own A:
//! `C[row, column] = base + Σ A[row, k, column] B[k, column]`.

use super::{Product, Rows, load};
use crate::simd::Vector;

/// Rows of a register tile. The taps of the usual kernels, 9, 25 and 49, waste at most one.
const ROWS: usize = 5;

impl Product {
    /// Runs the product for columns that are adjacent in A as well as in B and C.
    ///
    /// # Safety
    /// As for [`Product::run`], and A's columns too must be valid in whole vectors.
    pub unsafe fn run_lanes<V: Vector>(&self, rows: &Rows) {
        for start in (0..self.columns).step_by(2 * V::LANES) {
            let part = Product {
                a: self.a.wrapping_add(start),
                b: self.b.wrapping_add(start),
                c: self.c.wrapping_add(start),
                columns: (self.columns - start).min(2 * V::LANES),
                base: self.base.offset(start),
                ..*self
            };
            // SAFETY: these are some of the caller's columns.
            unsafe {
                match part.columns > V::LANES {
                    true => part.lane_tiles::<V, 2>(rows.as_slice()),
                    false => part.lane_tiles::<V, 1>(rows.as_slice()),
                }
            }
        }
    }

    #[inline(never)]
    unsafe fn lane_tiles<V: Vector, const W: usize>(self, rows: &[[usize; 2]]) {
        V::enter(
            #[inline(always)]
            || {
                for tile in rows.chunks(ROWS) {
                    // A short tile computes its last row again.
                    let mut starts = [self.a; ROWS];
                    for (row, start) in starts.iter_mut().enumerate() {
                        let [a, c] = tile[row.min(tile.len() - 1)];
                        *start = self.a.wrapping_add(a);
                        V::prefetch(self.c.wrapping_add(c + 2 * W * V::LANES));
                    }
                    // SAFETY: as for `run_lanes`.
                    unsafe {
                        let sums = self.multiply_lanes::<V, W>(starts);
                        for (row, sums) in sums.into_iter().enumerate() {
                            if let Some(&row) = tile.get(row) {
                                self.write(&[row], [sums]);
                            }
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn multiply_lanes<V: Vector, const W: usize>(
        &self,
        starts: [*const f32; ROWS],
    ) -> [[V; W]; ROWS] {
        let mut sums = [[V::splat(0.0); W]; ROWS];
        for index in 0..W {
            let row = self.base.row.wrapping_add(index * V::LANES);
            // SAFETY: only the product's own columns are read.
            let first = unsafe { load(row, self.lanes::<V, W>(index)) };
            sums.iter_mut().for_each(|sums| sums[index] = first);
        }
        for outer in 0..self.outer.count {
            let (mut a, mut b) = (outer * self.outer.a, outer * self.outer.b);
            for _ in 0..self.inner.count {
                for index in 0..W {
                    // SAFETY: A and B are valid in whole vectors.
                    unsafe {
                        let factor = V::load(self.b.add(b + index * V::LANES));
                        for (sums, start) in sums.iter_mut().zip(starts) {
                            let term = V::load(start.add(a + index * V::LANES));
                            sums[index] = term.mul_add(factor, sums[index]);
                        }
                    }
                }
                (a, b) = (a + self.inner.a, b + self.inner.b);
            }
        }
        sums
    }
}
