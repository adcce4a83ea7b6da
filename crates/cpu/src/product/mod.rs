//! The register-tiled products under matrix multiplication and every convolution.
//!
//! A product computes `C[row, column] (+)= Σ A[row, k] B[k, column]`. Rows of A and C are found
//! through a table, and `k` is two nested loops, so A can be the windows of an image as they lie.
//! An element's bits depend only on its own row and column, never on its place in a tile.

mod dot;
mod outer;
mod pack;

pub use pack::{Matrix, copy};

/// Rows of a full register tile.
pub const TILE_ROWS: usize = 6;

/// The most rows in one product.
pub const MAX_ROWS: usize = 320;

/// Where each row starts, as offsets into A and into C.
pub struct Rows {
    offsets: [[usize; 2]; MAX_ROWS],
    len: usize,
}

impl Rows {
    /// The `len` rows whose offsets are `row(index)`.
    pub fn new(len: usize, row: impl Fn(usize) -> [usize; 2]) -> Rows {
        let mut rows = Rows {
            offsets: [[0; 2]; MAX_ROWS],
            len: 0,
        };
        (0..len).for_each(|index| rows.push(row(index)));
        rows
    }

    #[inline]
    pub fn push(&mut self, offsets: [usize; 2]) {
        self.offsets[self.len] = offsets;
        self.len += 1;
    }

    fn as_slice(&self) -> &[[usize; 2]] {
        &self.offsets[..self.len]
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
    /// Whether to add to C. Rows of C may then coincide, and are added in order.
    pub accumulate: bool,
}
