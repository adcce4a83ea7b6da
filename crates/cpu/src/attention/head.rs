//! What both passes do to a block of queries of one head.

use std::ops::Range;

use super::{Attention, AttentionInputs, Causal, KEYS, QUERIES, Row};
use crate::{
    Cpu, Strided, Values,
    matmul::Target,
    pool::{Shared, block, blocks},
    product::Matrix,
    random::drop_some,
    simd::vectorised,
};

pub struct Block<'a> {
    pub cpu: &'a Cpu,
    pub attention: &'a Attention,
    pub inputs: &'a AttentionInputs<'a>,
    /// Counts the heads of all samples.
    pub head: usize,
    pub queries: Range<usize>,
}

impl<'a> Block<'a> {
    pub fn new(
        cpu: &'a Cpu,
        attention: &'a Attention,
        inputs: &'a AttentionInputs<'a>,
        [head, number]: [usize; 2],
    ) -> Self {
        Block {
            cpu,
            attention,
            inputs,
            head,
            queries: block(number, QUERIES, attention.queries),
        }
    }

    /// The keys that any of the queries may see, a tile at a time.
    pub fn key_blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let Attention { causal, keys, .. } = *self.attention;
        let seen = causal.map_or(0..keys, |Causal { shift, window }| {
            (self.queries.start + shift + 1).saturating_sub(window)
                ..keys.min(self.queries.end + shift)
        });
        blocks(seen, KEYS)
    }

    fn start(&self, strides: &[usize], row: usize) -> usize {
        let heads = self.attention.heads;
        self.head / heads * strides[0] + self.head % heads * strides[1] + row * strides[2]
    }

    /// Some of the keys or the values that this head reads.
    pub fn shared_rows<'b>(
        &self,
        of: Strided<'b>,
        rows: &Range<usize>,
        width: usize,
    ) -> Matrix<'b> {
        let Attention {
            heads,
            group,
            first_in_group,
            ..
        } = *self.attention;
        let head = self.head / heads * heads + (self.head % heads + first_in_group) / group;
        Block {
            head,
            queries: 0..0,
            ..*self
        }
        .rows(of, rows, width)
    }

    /// Some of this head's rows of an input.
    pub fn rows<'b>(&self, of: Strided<'b>, rows: &Range<usize>, width: usize) -> Matrix<'b> {
        Matrix {
            data: &of.data[self.start(of.strides, rows.start)..],
            shape: [rows.len(), width],
            strides: [of.strides[2], of.strides[3]],
        }
    }

    /// This head's rows of a result, from `row` on.
    pub fn target<'b>(&self, of: Shared<'b>, row: usize, [len, width]: [usize; 2]) -> Target<'b> {
        let pitch = self.attention.heads * width;
        Target {
            data: of,
            start: self.start(&[len * pitch, width, pitch], row),
            pitch,
        }
    }

    /// Copies the block's rows of an input to the columns of a tile.
    pub fn gather(&self, of: Strided, tile: &mut [Row]) {
        let columns = self.rows(of, &self.queries, tile.len()).transposed();
        self.cpu.pack(columns, tile.as_flattened_mut(), QUERIES);
    }

    /// Copies the columns of a tile, times their factors, to the block's rows of a result.
    ///
    /// # Safety
    /// No other task may use those rows.
    pub unsafe fn scatter(&self, tile: &[Row], factors: &Row, to: Shared) {
        let target = self.target(to, self.queries.start, [self.attention.queries, tile.len()]);
        for (query, factor) in factors.iter().enumerate().take(self.queries.len()) {
            let start = target.start + query * target.pitch;
            // SAFETY: the caller vouches for the row.
            let out = unsafe { to.slice(start..start + tile.len()) };
            for (out, row) in out.iter_mut().zip(tile) {
                *out = row[query] * factor;
            }
        }
    }

    /// `c = a b`, or with `adds`, `c += a b`.
    pub fn multiply(&self, a: Matrix, b: &[Row], c: &mut [Row], adds: bool) {
        let c = Target {
            data: Shared::new(c.as_flattened_mut()),
            start: 0,
            pitch: QUERIES,
        };
        // SAFETY: all of C is borrowed.
        unsafe {
            self.cpu
                .small_product(a, b.as_flattened(), QUERIES, c, adds)
        };
    }

    /// The scores of these keys, scaled and masked, given the gathered queries.
    pub fn score(&self, queries: &[Row], keys: &Range<usize>, scores: &mut [Row]) {
        let Attention { causal, scale, .. } = *self.attention;
        let k = self.shared_rows(self.inputs.sequences[1], keys, queries.len());
        self.multiply(k, queries, scores, false);
        vectorised!(self.cpu, {
            for (key, row) in keys.clone().zip(scores.iter_mut()) {
                let seeing = causal.map_or([0, QUERIES], |Causal { shift, window }| {
                    [key, key.saturating_add(window)]
                        .map(|edge| edge.saturating_sub(self.queries.start + shift).min(QUERIES))
                });
                let [first, end] = seeing.map(|query| query as i32);
                for (query, score) in row.iter_mut().enumerate() {
                    let is_blind = ((query as i32) < first) | (query as i32 >= end);
                    *score = if is_blind {
                        f32::NEG_INFINITY
                    } else {
                        *score * scale
                    };
                }
            }
        });
        if let Some(mask) = self.inputs.mask {
            let mut buffer = [0.0; QUERIES];
            let terms = &mut buffer[..self.queries.len()];
            for (key, row) in keys.clone().zip(scores) {
                let start = self.start(mask.strides, self.queries.start) + key * mask.strides[3];
                mask.data.read::<f32>(start, mask.strides[2], terms);
                for (score, &term) in row.iter_mut().zip(&*terms) {
                    *score = match mask.data {
                        Values::Bool(_) if term == 0.0 => f32::NEG_INFINITY,
                        Values::Bool(_) => *score,
                        _ => *score + term,
                    };
                }
            }
        }
    }

    /// What dropout multiplies the weights of one key by.
    pub fn kept(&self, key: usize) -> Row {
        let Attention { dropout, draw, .. } = *self.attention;
        let row = (self.head * self.attention.keys + key) as u64;
        let offset = (row.wrapping_mul(self.attention.queries as u64))
            .wrapping_add(self.queries.start as u64)
            .wrapping_add(draw[1]);
        let mut factors = [0.0; QUERIES];
        vectorised!(
            self.cpu,
            drop_some(dropout, draw[0], offset, &[1.0; QUERIES], &mut factors)
        );
        factors
    }

    /// Where the block's statistics lie.
    pub fn statistics(&self) -> Range<usize> {
        let first = self.head * self.attention.queries;
        2 * (first + self.queries.start)..2 * (first + self.queries.end)
    }
}

#[inline(always)]
pub fn scale_by(row: &mut Row, factors: &Row) {
    for (value, factor) in row.iter_mut().zip(factors) {
        *value *= factor;
    }
}
