//! The register-tiled products under matrix multiplication and every convolution.
//!
//! A product computes `C[row, column] = base + Σ A[row, k] B[k, column]`. Rows of A and C are found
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

/// Stands in for a missing bias, or for a pixel of padding.
pub static ZEROS: [f32; 1024] = [0.0; 1024];

/// Where each row starts, as offsets into A and into C.
pub struct Rows {
    offsets: [[usize; 2]; MAX_ROWS],
    len: usize,
}

impl Rows {
    /// The `len` rows whose offsets are `row(index)`.
    pub fn new(len: usize, row: impl Fn(usize) -> [usize; 2]) -> Rows {
        Rows::grid([1, len], |_| [0; 2], row)
    }

    /// The rows of a grid of `[height, width]`, whose offsets are `down(y) + across(x)`.
    pub fn grid(
        [height, width]: [usize; 2],
        down: impl Fn(usize) -> [usize; 2],
        across: impl Fn(usize) -> [usize; 2],
    ) -> Rows {
        let mut offsets = [[0; 2]; MAX_ROWS];
        (0..width).for_each(|x| offsets[x] = across(x));
        // The first line holds the plain values of `across`, so it is finished last.
        for y in (0..height).rev() {
            let [a, c] = down(y);
            for x in 0..width {
                offsets[y * width + x] = [offsets[x][0] + a, offsets[x][1] + c];
            }
        }
        Rows {
            offsets,
            len: height * width,
        }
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
    pub base: Base,
}

/// What a product's sums are added to.
#[derive(Clone, Copy)]
pub enum Base {
    /// C itself. Its rows may then coincide, and are added in order.
    Existing,
    /// One row of the product's columns, the same for every row of C.
    Row(*const f32),
}

impl Base {
    /// C's contents if there are any, and otherwise zero.
    pub fn existing_if(started: bool) -> Base {
        if started {
            Base::Existing
        } else {
            Base::Row(ZEROS.as_ptr())
        }
    }

    /// The row to add to when the result goes to `c`.
    #[inline(always)]
    fn row(self, c: *const f32) -> *const f32 {
        match self {
            Base::Existing => c,
            Base::Row(row) => row,
        }
    }
}
