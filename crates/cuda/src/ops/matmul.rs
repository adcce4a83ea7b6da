//! The matrix product, and the tiling that our convolutions share with it.

use super::copies::Copies;
use super::cublas::{Cublas, LEAST_WORKSPACE, Operand, WORKSPACE};
use super::{MAX_INDEX, pieces};
use crate::module::launch;
use crate::span::Floats;
use crate::{Error, Format, Gpu, Result, Span, Strided};

pub(super) const TILE: usize = 64;
const TILE_DEPTH: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Product {
    pub out: Floats,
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
            out: out.floats(),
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

#[repr(C)]
struct Matrix {
    data: Floats,
    strides: [u64; 2],
}

impl Gpu {
    /// The scratch, within `most`, with which [`matmul`](Self::matmul) is fastest, given the length
    /// and format of the spans of its factors and its result.
    pub fn matmul_scratch(&self, spans: [(usize, Format); 3], most: usize) -> usize {
        let copies = self.copies_for_cublas(spans).scratch();
        let mut sizes = [WORKSPACE, LEAST_WORKSPACE]
            .map(|size| copies + size)
            .into_iter();
        sizes
            .find(|&size| self.cublas.is_ok() && size <= most)
            .unwrap_or(0)
    }

    fn copies_for_cublas(&self, [a, b, out]: [(usize, Format); 3]) -> Copies {
        let copy = |(len, own), wanted| (own != wanted).then_some((len, wanted));
        let result = if out.1 == self.factors {
            out.1
        } else {
            Format::F32
        };
        Copies([
            copy(a, self.factors),
            copy(b, self.factors),
            copy(out, result),
        ])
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
        out.expect_floats(&[m, n]);
        if k == 0 || out.is_empty() {
            return self.fill(0.0, out);
        }
        if k.max(n) > MAX_INDEX {
            return Err(Error::TooLarge(format!(
                "a side of over {MAX_INDEX} elements"
            )));
        }
        let copies = self.copies_for_cublas([a.data, b.data, out].map(|x| (x.len(), x.format())));
        let suits_cublas = scratch.len() >= copies.scratch() + LEAST_WORKSPACE
            && scratch.address.is_multiple_of(256)
            && Operand::new(a, [m, k])
                .and(Operand::new(b, [k, n]))
                .is_some();
        let Some(cublas) = self.cublas.as_ref().ok().filter(|_| suits_cublas) else {
            return self.multiply_in_pieces(None, [m, k, n], [a, b], out);
        };
        let ([a_copy, b_copy, out_copy], workspace) = copies.carve(scratch);
        let mut factors = [a, b];
        for (factor, copy) in factors.iter_mut().zip([a_copy, b_copy]) {
            if let Some(copy) = copy {
                self.convert(std::mem::replace(&mut factor.data, copy), copy)?;
            }
        }
        let result = out_copy.unwrap_or(out);
        self.multiply_in_pieces(Some((cublas, workspace)), [m, k, n], factors, result)?;
        out_copy.map_or(Ok(()), |copy| self.convert(copy, out))
    }

    fn multiply_in_pieces(
        &self,
        cublas: Option<(&Cublas, Span)>,
        [m, k, n]: [usize; 3],
        [a, b]: [Strided; 2],
        out: Span,
    ) -> Result<()> {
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
                (Some((cublas, workspace)), Some(a), Some(b)) => {
                    // SAFETY: the operands and the output were checked against the extents.
                    unsafe { cublas.multiply(extents, a, b, out, workspace) }?
                }
                _ => {
                    let product = Product::new(extents, out);
                    let [a, b] = [a, b].map(|x| Matrix {
                        data: x.data.floats(),
                        strides: [0, 1].map(|axis| x.strides[axis] as u64),
                    });
                    // SAFETY: as above.
                    unsafe { launch!(self.module, product.grid(), matmul(product, a, b)) }?;
                }
            }
        }
        Ok(())
    }
}
