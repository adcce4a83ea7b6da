//! The matrix product, and the tiling that our convolutions share with it.

use super::cublas::{LEAST_WORKSPACE, Operand, WORKSPACE};
use super::{MAX_INDEX, pieces};
use crate::module::launch;
use crate::{Error, Gpu, Result, Span, Strided};

pub(super) const TILE: usize = 64;
const TILE_DEPTH: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Product {
    pub out: u64,
    pub bias: u64,
    rows: u32,
    columns: u32,
    depth: u32,
    part_depth: u32,
    pub adds: u32,
}

impl Product {
    /// Each extent must be at most [`MAX_INDEX`].
    pub fn new([rows, depth, columns]: [usize; 3], out: Span) -> Self {
        let [rows, depth, columns] = [rows, depth, columns].map(|extent| extent as u32);
        Self {
            out: out.address,
            bias: 0,
            rows,
            columns,
            depth,
            part_depth: depth.max(1),
            adds: 0,
        }
    }

    /// Deals the terms among at most `parts` results, which lie one after another.
    pub fn in_parts(self, parts: usize) -> Self {
        let part_depth = (self.depth as usize)
            .div_ceil(parts)
            .next_multiple_of(TILE_DEPTH);
        Self {
            part_depth: part_depth.max(1) as u32,
            ..self
        }
    }

    /// The tiles and the parts.
    pub fn grid(self) -> [usize; 2] {
        let tiles = |extent: u32| (extent as usize).div_ceil(TILE);
        let parts = self.depth.div_ceil(self.part_depth).max(1);
        [tiles(self.rows) * tiles(self.columns), parts as usize]
    }
}

impl Gpu {
    /// The scratch, within `most`, with which [`matmul`](Self::matmul) is fastest.
    pub fn matmul_scratch(&self, most: usize) -> usize {
        let mut sizes = [WORKSPACE, LEAST_WORKSPACE].into_iter();
        sizes
            .find(|&size| self.cublas.is_ok() && size <= most)
            .unwrap_or(0)
    }

    /// Multiplies `a`, which is `[m, k]`, by `b`, which is `[k, n]`.
    pub fn matmul(
        &self,
        [m, k, n]: [usize; 3],
        a: Strided,
        b: Strided,
        out: Span,
        scratch: Span,
    ) -> Result<()> {
        a.expect(&[m, k]);
        b.expect(&[k, n]);
        out.expect(&[m, n]);
        if k == 0 || out.is_empty() {
            return self.fill(0.0, out);
        }
        if k.max(n) > MAX_INDEX {
            return Err(Error::TooLarge(format!(
                "a side of over {MAX_INDEX} elements"
            )));
        }
        let has_workspace = scratch.len() >= LEAST_WORKSPACE && scratch.address.is_multiple_of(256);
        let cublas = self.cublas.as_ref().ok().filter(|_| has_workspace);
        let most_rows = self
            .items_in_a_launch((2 * k).saturating_mul(n.next_multiple_of(TILE)))
            .clamp(TILE, MAX_INDEX);
        for rows in pieces(m, most_rows) {
            let extents = [rows.len(), k, n];
            let a = Strided {
                data: a.data.slice(rows.start * a.strides[0]..a.data.len()),
                ..a
            };
            let out = out.slice(rows.start * n..rows.end * n);
            match (
                cublas,
                Operand::new(a, [rows.len(), k]),
                Operand::new(b, [k, n]),
            ) {
                (Some(cublas), Some(a), Some(b)) => {
                    // SAFETY: the operands and the output were checked against the extents.
                    unsafe { cublas.multiply(extents, a, b, out, scratch) }?
                }
                _ => {
                    let product = Product::new(extents, out);
                    let [a, b] =
                        [a, b].map(|x| [x.data.address, x.strides[0] as u64, x.strides[1] as u64]);
                    // SAFETY: as above. Each array has the layout of a `Matrix`.
                    unsafe { launch!(self.module, product.grid(), matmul(product, a, b)) }?;
                }
            }
        }
        Ok(())
    }
}
