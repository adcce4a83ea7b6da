//! The register-tiled products under matrix multiplication and every convolution.
//!
//! A product computes `C[row, column] = base + Σ A[row, k] B[k, column]`. Rows of A and C are found
//! through a table, and `k` is two nested loops, so A can be the windows of an image as they lie.
//! An element's bits depend only on its own row and column, never on its place in a tile.

mod dot;
pub mod fixed;
mod outer;
mod pack;
mod pairs;

use std::mem::MaybeUninit;

pub use outer::Kernel;
pub use pack::Matrix;
pub use pairs::{join, pair_rows};

/// Rows of a full register tile.
pub const TILE_ROWS: usize = 6;

pub const LINE_BYTES: usize = 64;

/// The most rows in one product.
pub const MAX_ROWS: usize = 320;

/// Stands in for a missing bias, or for a pixel of padding.
pub static ZEROS: [f32; 1024] = [0.0; 1024];

/// Where each row starts, as offsets into A and into C.
pub struct Rows {
    /// Those that it was made with are set. Clearing the rest would take as long as a small product.
    offsets: [MaybeUninit<[usize; 2]>; MAX_ROWS],
    made: usize,
    len: usize,
}

impl Rows {
    /// The `len` rows whose offsets are `row(index)`.
    #[inline(always)]
    pub fn new(len: usize, row: impl Fn(usize) -> [usize; 2]) -> Rows {
        Rows::grid([1, len], |_| [0; 2], row)
    }

    /// The rows of a grid of `[height, width]`, whose offsets are `down(y) + across(x)`.
    #[inline(always)]
    pub fn grid(
        [height, width]: [usize; 2],
        down: impl Fn(usize) -> [usize; 2],
        across: impl Fn(usize) -> [usize; 2],
    ) -> Rows {
        let mut rows = Rows {
            offsets: [const { MaybeUninit::uninit() }; MAX_ROWS],
            made: height * width,
            len: height * width,
        };
        for y in 0..height {
            let start = down(y);
            for x in 0..width {
                let [a, c] = across(x);
                rows.offsets[y * width + x].write([start[0] + a, start[1] + c]);
            }
        }
        rows
    }

    /// Takes only the first `len` of the rows that it was made with.
    pub fn set_len(&mut self, len: usize) {
        self.len = len.min(self.made);
    }

    fn as_slice(&self) -> &[[usize; 2]] {
        // SAFETY: those rows were set when it was made.
        unsafe { self.offsets[..self.len].assume_init_ref() }
    }
}

/// One of the two loops over `k`: how often it runs, and how far it moves in A and in B.
#[derive(Clone, Copy)]
pub struct Steps {
    pub count: usize,
    pub a: usize,
    pub b: usize,
}

impl Steps {
    pub const ONCE: Steps = Steps {
        count: 1,
        a: 0,
        b: 0,
    };
}

#[derive(Clone, Copy)]
pub struct Product {
    pub a: *const f32,
    pub b: *const f32,
    pub c: *mut f32,
    pub columns: usize,
    pub outer: Steps,
    pub inner: Steps,
    pub base: Base,
    pub ahead: Ahead,
}

/// What a product's sums are added to.
#[derive(Clone, Copy)]
pub struct Base {
    /// One row of the product's columns, the same for every row of C.
    pub row: *const f32,
    /// Elements laid out as C's are. They may be C itself.
    matrix: Option<*const f32>,
}

impl Base {
    pub const ZERO: Base = Base {
        row: ZEROS.as_ptr(),
        matrix: None,
    };

    pub fn matrix(start: *const f32) -> Base {
        Base::matrix_if(true, start)
    }

    pub fn matrix_if(wanted: bool, start: *const f32) -> Base {
        Base {
            matrix: wanted.then_some(start),
            ..Base::ZERO
        }
    }

    /// The base of a product that starts this many columns later.
    pub fn offset(self, columns: usize) -> Base {
        Base {
            row: self.row.wrapping_add(columns),
            matrix: self.matrix.map(|start| start.wrapping_add(columns)),
        }
    }
}

/// Memory that will be read next, which a product prefetches bit by bit. It need not be valid.
#[derive(Clone, Copy)]
pub struct Ahead {
    start: *const u8,
    bytes: usize,
}

impl Ahead {
    pub fn new<T>(start: *const T, len: usize) -> Ahead {
        Ahead {
            start: start.cast(),
            bytes: len * size_of::<T>(),
        }
    }

    /// What follows the `len` elements at `start`, and is as long.
    pub fn following(start: *const f32, len: usize) -> Ahead {
        Ahead::new(start.wrapping_add(len), len)
    }

    /// Part number `index` of `parts`, for products that share the fetching.
    pub fn part(self, index: usize, parts: usize) -> Ahead {
        let bytes = if index < parts { self.bytes / parts } else { 0 };
        Ahead {
            start: self.start.wrapping_add(index * bytes),
            bytes,
        }
    }
}
