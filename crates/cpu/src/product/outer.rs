//! The main micro-kernel: each step adds the outer product of a column of A and a row of B to a
//! tile of C held in registers.

use super::{LINE_BYTES, Product, Rows, TILE_ROWS};
#[cfg(any(target_arch = "x86_64", test))]
use crate::simd::paired::Paired;
use crate::{
    Isa,
    pool::LINE,
    simd::{Element, Vector},
};

/// Steps that share one prefetch and one move of the pointers. A core that is shared with another
/// thread cannot issue those at every step and still keep its multipliers busy.
const UNROLL: usize = 4;

/// How far prefetching has come, and the bytes that it moves at each step.
#[derive(Clone, Copy)]
struct Cursor {
    address: *const u8,
    step: usize,
}

/// [`Product::run`] for some vector type.
pub type Kernel = unsafe fn(&Product, &Rows);

impl Product {
    /// The kernel for an A and a B of bf16 pairs, if `isa` has one.
    pub fn paired_kernel(isa: Isa) -> Option<Kernel> {
        Self::kernel_of_pairs::<false>(isa)
    }

    /// The same for pairs in [fixed point](super::fixed). It takes one outer step, and no bias.
    pub fn fixed_point_kernel(isa: Isa) -> Option<Kernel> {
        Self::kernel_of_pairs::<true>(isa)
    }

    fn kernel_of_pairs<const IS_FIXED_POINT: bool>(isa: Isa) -> Option<Kernel> {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 => {
                Some(Product::run::<Paired<crate::simd::x86::Avx512, IS_FIXED_POINT>>)
            }
            #[cfg(test)]
            Isa::Wide => {
                Some(Product::run::<Paired<crate::simd::portable::Portable<16, 4>, IS_FIXED_POINT>>)
            }
            _ => None,
        }
    }

    /// Runs the product for at most `V::PANEL` columns, which are adjacent in B and in C.
    ///
    /// # Safety
    /// Every element of A, C and the base that the product names must be valid, and so must B's, with its
    /// rows rounded up to whole vectors. No other task may use those elements of C.
    pub unsafe fn run<V: Vector>(&self, rows: &Rows) {
        let rows = rows.as_slice();
        // Few rows cannot keep the multipliers busy, so no tile is two rows shorter than another.
        let tiles = rows.len().div_ceil(TILE_ROWS).max(1);
        let height = rows.len() / tiles;
        let (tall, short) = rows.split_at(rows.len() % tiles * (height + 1));
        // Each step of each tile fetches at most one line.
        let steps = tiles * self.outer.count * self.inner.count;
        let ahead = &mut Cursor {
            address: self.ahead.start,
            step: self.ahead.bytes.div_ceil(steps.max(1)).min(LINE_BYTES),
        };
        for (rows, height) in [(tall, height + 1), (short, height)] {
            // SAFETY: the caller's promise covers every row.
            unsafe {
                match height {
                    _ if rows.is_empty() => {}
                    1 => self.of_height::<V, 1>(rows, ahead),
                    2 => self.of_height::<V, 2>(rows, ahead),
                    3 => self.of_height::<V, 3>(rows, ahead),
                    4 => self.of_height::<V, 4>(rows, ahead),
                    5 => self.of_height::<V, 5>(rows, ahead),
                    _ => self.of_height::<V, TILE_ROWS>(rows, ahead),
                }
            }
        }
    }

    unsafe fn of_height<V: Vector, const R: usize>(&self, rows: &[[usize; 2]], ahead: &mut Cursor) {
        assert!((1..=V::PANEL).contains(&self.columns));
        let tiles = rows.as_chunks::<R>().0;
        // SAFETY: as for `run`.
        unsafe {
            match self.columns.div_ceil(V::LANES) {
                4 if const { V::TILE_VECTORS == 4 } => self.of_shape::<V, R, 4>(tiles, ahead),
                3 if const { V::TILE_VECTORS == 4 } => self.of_shape::<V, R, 3>(tiles, ahead),
                2 => self.of_shape::<V, R, 2>(tiles, ahead),
                _ => self.of_shape::<V, R, 1>(tiles, ahead),
            }
        }
    }

    /// Full tiles of packed operands get a loop whose steps are constants. Only that gains by unrolling.
    unsafe fn of_shape<V: Vector, const R: usize, const W: usize>(
        &self,
        tiles: &[[[usize; 2]; R]],
        ahead: &mut Cursor,
    ) {
        // SAFETY: as for `run`.
        unsafe {
            if const { R == TILE_ROWS && W == V::TILE_VECTORS } {
                match (self.inner.a, self.inner.b == V::PANEL) {
                    (1, true) => return self.tiles::<V, R, W, 1>(tiles, ahead),
                    (TILE_ROWS, true) => return self.tiles::<V, R, W, TILE_ROWS>(tiles, ahead),
                    (LINE, true) => return self.tiles::<V, R, W, LINE>(tiles, ahead),
                    _ => {}
                }
            }
            self.tiles::<V, R, W, 0>(tiles, ahead);
        }
    }

    /// `STEP` is the inner loop's step in A, or zero if that is known only at run time.
    #[inline(never)]
    unsafe fn tiles<V: Vector, const R: usize, const W: usize, const STEP: usize>(
        &self,
        tiles: &[[[usize; 2]; R]],
        ahead: &mut Cursor,
    ) {
        V::enter(
            #[inline(always)]
            || {
                // Copies cannot be changed by writes to C, so they can stay in registers.
                let (product, mut cursor) = (*self, *ahead);
                let matrix = product.base.matrix.filter(|&matrix| matrix != product.c);
                for rows in tiles {
                    for row in rows {
                        // A row that is not aligned ends in one more line.
                        V::prefetch(product.c.wrapping_add(row[1] + W * V::LANES - 1));
                        for line in 0..(W * V::LANES).div_ceil(LINE) {
                            V::prefetch(product.c.wrapping_add(row[1] + line * LINE));
                            if let Some(matrix) = matrix {
                                V::prefetch(matrix.wrapping_add(row[1] + line * LINE));
                            }
                        }
                    }
                    // SAFETY: as for `run`.
                    unsafe {
                        let sums = product.multiply::<V, R, W, STEP>(rows, &mut cursor);
                        product.write(rows, sums);
                    }
                }
                *ahead = cursor;
            },
        );
    }

    #[inline(always)]
    unsafe fn multiply<V: Vector, const R: usize, const W: usize, const STEP: usize>(
        &self,
        rows: &[[usize; 2]; R],
        ahead: &mut Cursor,
    ) -> [[V; W]; R] {
        let mut first = [V::splat(0.0); W];
        for (index, vector) in first.iter_mut().enumerate() {
            // SAFETY: only the product's own columns are read.
            *vector = unsafe {
                f32::load_first(
                    self.base.row.add(index * V::LANES),
                    self.lanes::<V, W>(index),
                )
            };
        }
        let mut sums = [first; R];
        let is_unrolled = STEP > 0 && UNROLL * ahead.step <= LINE_BYTES;
        let (a_step, b_step) = if STEP > 0 {
            (STEP, V::PANEL)
        } else {
            (self.inner.a, self.inner.b)
        };
        for outer in 0..self.outer.count {
            let mut a = self.a.wrapping_add(outer * self.outer.a);
            let mut b = self.b.wrapping_add(outer * self.outer.b);
            let runs = if is_unrolled {
                self.inner.count / UNROLL
            } else {
                0
            };
            for _ in 0..runs {
                for _ in 0..UNROLL {
                    // SAFETY: this is the next step of the inner loop.
                    unsafe { add_outer(&mut sums, (a, rows), b) };
                    (a, b) = (a.wrapping_add(a_step), b.wrapping_add(b_step));
                }
                V::prefetch(ahead.address.cast());
                ahead.address = ahead.address.wrapping_add(UNROLL * ahead.step);
            }
            for _ in runs * UNROLL..self.inner.count {
                // SAFETY: this is the next step of the inner loop.
                unsafe { add_outer(&mut sums, (a, rows), b) };
                V::prefetch(ahead.address.cast());
                ahead.address = ahead.address.wrapping_add(ahead.step);
                (a, b) = (a.wrapping_add(a_step), b.wrapping_add(b_step));
            }
            if V::IS_FIXED_POINT {
                for row in 0..R {
                    for (index, sum) in sums[row].iter_mut().enumerate() {
                        // SAFETY: the units follow the last terms.
                        *sum = sum.in_units(unsafe {
                            [
                                V::splat(*a.add(rows[row][0])),
                                V::load(b.add(index * V::LANES)),
                            ]
                        });
                    }
                }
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
        for row in 0..R {
            for (index, &(mut sum)) in sums[row].iter().enumerate() {
                let (at, lanes) = (rows[row][1] + index * V::LANES, self.lanes::<V, W>(index));
                // SAFETY: only the product's own columns are touched.
                unsafe {
                    if let Some(matrix) = self.base.matrix {
                        sum = sum.add(f32::load_first(matrix.add(at), lanes));
                    }
                    f32::store_first(sum, self.c.add(at), lanes);
                }
            }
        }
    }

    /// How many columns vector number `index` of `W` holds.
    #[inline(always)]
    fn lanes<V: Vector, const W: usize>(&self, index: usize) -> usize {
        if index + 1 < W {
            V::LANES
        } else {
            self.columns - index * V::LANES
        }
    }
}

/// # Safety
/// Each row has an element at `a`, and `b` has `W` whole vectors.
#[inline(always)]
unsafe fn add_outer<V: Vector, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    (a, rows): (*const f32, &[[usize; 2]; R]),
    b: *const f32,
) {
    let mut b_row = [V::splat(0.0); W];
    for (index, vector) in b_row.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *vector = unsafe { V::load(b.add(index * V::LANES)) };
    }
    for row in 0..R {
        // SAFETY: the caller's promise. Pairs of bf16 need not be aligned.
        let factor = V::splat(unsafe { a.add(rows[row][0]).read_unaligned() });
        for index in 0..W {
            sums[row][index] = factor.mul_add(b_row[index], sums[row][index]);
        }
    }
}
