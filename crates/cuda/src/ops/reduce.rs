//! Sums down blocks of rows. The order of a sample's additions does not depend on its batch.

use plimsoll_cpu::Matrices;

use super::{pack, wide};
use crate::module::{launch, threads_for};
use crate::span::Floats;
use crate::{Gpu, Result, Span};

/// Up to this many rows are summed by one thread.
pub(super) const SHORT: usize = 32;
const MAX_LANES: usize = 8;
/// The elements and the fewest rows of a block, which give each thread eight rows or more.
const BLOCK_ELEMENTS: usize = 1 << 14;
const BLOCK_ROWS: usize = 256;
/// So few rows are one block, which spares the launches that join blocks: any, or more where there are
/// enough columns to keep a small card busy. A thread block then takes fewer columns, down to a sector of the cache.
const WHOLE_ROWS: [usize; 2] = [1 << 12, 1 << 14];
const MANY_COLUMNS: usize = 128;
const FEWEST_COLUMNS: usize = 8;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Columns {
    len: u64,
    inner: u64,
    block: u64,
    lanes: u32,
    tiles: u32,
    blocks: u32,
    wide: u32,
}

#[repr(C)]
struct SummedPair {
    x: [Floats; 2],
    out: [u64; 2],
}

impl Columns {
    /// With the grid that covers them.
    pub(super) fn new(shape: Matrices, wide: u32) -> (Self, [usize; 2]) {
        let packs = shape.inner / pack(wide);
        let most = (BLOCK_ELEMENTS / shape.block).max(FEWEST_COLUMNS) / pack(wide);
        let lanes = packs.min(most).next_power_of_two().min(MAX_LANES);
        let tiles = packs.div_ceil(lanes);
        let columns = Self {
            len: shape.len as u64,
            inner: shape.inner as u64,
            block: shape.block as u64,
            lanes: lanes as u32,
            tiles: tiles as u32,
            blocks: shape.blocks() as u32,
            wide,
        };
        (columns, [shape.outer * shape.blocks() * tiles, 1])
    }

    /// Checks the `images`, the `tables` of a row for each matrix, and the `results` of one for each block.
    #[track_caller]
    pub(super) fn over(
        shape: Matrices,
        [images, tables, results]: [&[Span]; 3],
    ) -> (Self, [usize; 2]) {
        images
            .iter()
            .for_each(|it| it.expect_floats(&shape.extents()));
        tables
            .iter()
            .for_each(|it| it.expect(&[shape.outer, shape.inner]));
        results.iter().for_each(|it| it.expect(&shape.results()));
        Self::new(
            shape,
            wide(shape.inner, &[images, tables, results].concat()),
        )
    }
}

impl Gpu {
    /// `[outer, len, inner]`, in the blocks that suit a GPU.
    pub fn matrices(extents: [usize; 3]) -> Matrices {
        let [_, len, inner] = extents;
        let whole = WHOLE_ROWS[usize::from(inner >= MANY_COLUMNS)];
        let rows = if len <= whole { whole } else { BLOCK_ROWS };
        Matrices {
            column_grain: MAX_LANES * pack(1),
            ..Matrices::in_blocks(extents, BLOCK_ELEMENTS, rows)
        }
    }

    /// The sum of each column of each block, times `scale`, for one array or for two.
    pub fn sum(&self, shape: Matrices, scale: f64, arrays: &[Span], outs: &[Span]) -> Result<()> {
        assert!(matches!([arrays.len(), outs.len()], [1, 1] | [2, 2]));
        if shape.block <= SHORT && shape.blocks() == 1 && arrays.len() == 1 {
            return self.sum_short(shape.extents(), scale, false, arrays[0], outs[0]);
        }
        let (columns, [blocks, _]) = Columns::over(shape, [arrays, &[], outs]);
        let ends = [0, arrays.len() - 1];
        let (grid, pair) = (
            [blocks, arrays.len()],
            SummedPair {
                x: ends.map(|at| arrays[at].floats()),
                out: ends.map(|at| outs[at].address),
            },
        );
        // SAFETY: the lengths were just checked.
        unsafe { launch!(self.module, grid, sum_parts(columns, scale, pair)) }
    }

    pub(super) fn sum_short(
        &self,
        extents: [usize; 3],
        scale: f64,
        adds: bool,
        x: Span,
        out: Span,
    ) -> Result<()> {
        let [outer, len, inner] = extents;
        x.expect_floats(&extents);
        out.expect(&[outer, inner]);
        let [count, len, inner] = [out.len(), len, inner].map(|extent| extent as u64);
        let (grid, adds) = (threads_for(out.len()), u32::from(adds));
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                sum_short(count, len, inner, scale, adds, x.floats(), out.address)
            )
        }
    }
}
