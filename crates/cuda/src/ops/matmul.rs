//! The matrix product, and the tiling that our convolutions share with it.

use plimsoll_cpu::Matmul;

use super::copies::Copies;
use super::cublas::{Cublas, LEAST_WORKSPACE, Operand, WORKSPACE};
use super::{MAX_INDEX, pieces};
use crate::module::launch;
use crate::span::Floats;
use crate::{Error, Format, Gpu, Result, Span, Strided};

pub(super) const TILE: usize = 64;
const TILE_DEPTH: usize = 16;
/// The multiply-adds from which each product of a batch is worth a call of cuBLAS.
const WORTH_A_CALL: usize = 1 << 26;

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
struct Matrices {
    data: Floats,
    strides: [u64; 4],
}

/// Whether our kernel takes the whole batch at once.
fn runs_together(matmul: &Matmul) -> bool {
    let each = matmul.extents.into_iter().fold(1, usize::saturating_mul);
    matmul.batch != [1, 1] && each < WORTH_A_CALL
}

/// The elements from the first of one matrix to its last.
fn reach([.., rows, columns]: [usize; 4], strides: &[usize]) -> usize {
    match rows.min(columns) {
        0 => 0,
        _ => (rows - 1) * strides[2] + (columns - 1) * strides[3] + 1,
    }
}

impl Gpu {
    /// The scratch, within `most`, with which [`matmul`](Self::matmul) is fastest, given the strides
    /// of its factors, and their formats and the result's.
    pub fn matmul_scratch(
        &self,
        matmul: &Matmul,
        strides: [[usize; 4]; 2],
        formats: [Format; 3],
        most: usize,
    ) -> usize {
        let ([a, b, _], [m, _, n]) = (matmul.shapes(), matmul.extents);
        let lengths = [reach(a, &strides[0]), reach(b, &strides[1]), m * n];
        let copies = self.copies_for_cublas([0, 1, 2].map(|at| (lengths[at], formats[at])));
        let sizes = [WORKSPACE, LEAST_WORKSPACE].map(|size| copies.scratch() + size);
        (sizes.into_iter())
            .find(|&size| self.cublas.is_ok() && !runs_together(matmul) && size <= most)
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

    /// Multiplies the factors, and adds the bias to each row.
    pub fn matmul(
        &self,
        matmul: &Matmul,
        factors: [Strided; 2],
        bias: Option<Span>,
        out: Span,
        scratch: Span,
    ) -> Result<()> {
        let (shapes, [m, k, n]) = (matmul.shapes(), matmul.extents);
        (0..2).for_each(|at| factors[at].expect(&shapes[at]));
        out.expect_floats(&shapes[2]);
        if out.is_empty() {
            return Ok(());
        }
        if k.max(n) > MAX_INDEX {
            return Err(Error::TooLarge(format!(
                "a side of over {MAX_INDEX} elements"
            )));
        }
        if k == 0 {
            self.fill(0.0, out)?;
        } else if runs_together(matmul) {
            self.multiply_together(matmul, factors, out)?;
        } else {
            for number in 0..out.len() / (m * n) {
                let (outer, inner) = (number / matmul.batch[1], number % matmul.batch[1]);
                let pair = [0, 1].map(|at| {
                    let Strided { data, strides } = factors[at];
                    let start = outer * strides[0] + inner * strides[1];
                    Strided {
                        data: data.slice(start..start + reach(shapes[at], strides)),
                        strides: &strides[2..],
                    }
                });
                let out = out.slice(number * m * n..(number + 1) * m * n);
                self.multiply_pair(matmul.extents, pair, out, scratch)?;
            }
        }
        bias.map_or(Ok(()), |bias| {
            let (data, strides) = (bias, &[0, 1]);
            self.accumulate(&[out.len() / n, n], Strided { data, strides }, out)
        })
    }

    /// Our own kernel. The arrays have been checked, and none is empty.
    fn multiply_together(&self, matmul: &Matmul, factors: [Strided; 2], out: Span) -> Result<()> {
        let ([m, k, n], inner) = (matmul.extents, matmul.batch[1] as u64);
        let [a, b] = factors.map(|x| Matrices {
            data: x.data.floats(),
            strides: std::array::from_fn(|axis| x.strides[axis] as u64),
        });
        let flops = [2, m.next_multiple_of(TILE), k, n.next_multiple_of(TILE)];
        let most = self.items_in_a_launch(flops.into_iter().fold(1, usize::saturating_mul));
        for pairs in pieces(
            out.len() / (m * n),
            most.min(MAX_INDEX / k).min(u16::MAX.into()),
        ) {
            let out = out.slice(pairs.start * m * n..pairs.end * m * n);
            let product = Product {
                part_depth: k as u32,
                ..Product::new([m, k * pairs.len(), n], out)
            };
            let first = pairs.start as u64;
            // SAFETY: the factors and the output were checked against the extents.
            unsafe {
                launch!(
                    self.module,
                    product.grid(),
                    matmul(product, first, inner, a, b)
                )
            }?;
        }
        Ok(())
    }

    fn multiply_pair(
        &self,
        [m, k, n]: [usize; 3],
        [a, b]: [Strided; 2],
        out: Span,
        scratch: Span,
    ) -> Result<()> {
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
                    let strides = [a, b].map(|x| [0, 0, x.strides[0], x.strides[1]]);
                    let factors = [(a.data, &strides[0]), (b.data, &strides[1])]
                        .map(|(data, strides)| Strided { data, strides });
                    let batch = [1, 1];
                    self.multiply_together(&Matmul { batch, extents }, factors, out)?;
                }
            }
        }
        Ok(())
    }
}
