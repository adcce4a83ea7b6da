//! Attention, one small tile of scores at a time.
//!
//! A tile has a row for each key and a column for each query. Softmax then runs down the columns,
//! in whole vectors, and keys and values are read where they lie.

mod backward;
mod forward;
mod head;

use crate::{Cpu, Strided, Values, check, pool::Work, simd::MAX_LANES};

/// The columns of a tile, and the most rows.
const QUERIES: usize = 32;
const KEYS: usize = 128;

/// One number for each query of a tile.
type Row = [f32; QUERIES];

/// Scaled dot-product attention. No width is zero.
///
/// Results lie as `[batch, length, heads, width]`, so that joining the heads takes no copy.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// The samples.
    pub batch: usize,
    /// The heads of each.
    pub heads: usize,
    /// The queries of each head.
    pub queries: usize,
    /// The keys and values of each head.
    pub keys: usize,
    /// The length of a query or a key.
    pub width: usize,
    /// The length of a value.
    pub value_width: usize,
    /// So many neighbouring heads share their keys and values.
    pub group: usize,
    /// The first head's place in its group.
    pub first_in_group: usize,
    /// Which keys a query sees, if not all.
    pub causal: Option<Causal>,
    /// Multiplies the dot products.
    pub scale: f32,
    /// The probability that a weight is dropped.
    pub dropout: f32,
    /// The key and offset with which [`Cpu::dropout`] would drop the same weights from
    /// `[batch, heads, keys, queries]`.
    pub draw: [u64; 2],
}

/// Query `i` sees the `window` keys up to key `i + shift`.
#[derive(Clone, Copy, Debug)]
pub struct Causal {
    /// The keys that come before the first query's own.
    pub shift: usize,
    /// At least 1.
    pub window: usize,
}

/// What attention reads.
#[derive(Clone, Copy)]
pub struct AttentionInputs<'a> {
    /// The queries, keys and values, each `[batch, heads, length, width]`.
    pub sequences: [Strided<'a>; 3],
    /// `[batch, heads, queries, keys]`: booleans that allow a score, or numbers to add to it.
    pub mask: Option<Strided<'a, Values<'a>>>,
}

impl Attention {
    /// The shapes of the queries, keys and values.
    pub fn input_shapes(&self) -> [[usize; 4]; 3] {
        let [queries, mut keys, mut values, _] = self.shapes();
        keys[1] = (self.first_in_group + self.heads).div_ceil(self.group);
        values[1] = keys[1];
        [queries, keys, values]
    }

    /// The shapes of their gradients, which each head has for itself, and of the result.
    pub fn shapes(&self) -> [[usize; 4]; 4] {
        let lengths = [self.queries, self.keys, self.keys, self.queries];
        let widths = [self.width, self.width, self.value_width, self.value_width];
        std::array::from_fn(|at| [self.batch, self.heads, lengths[at], widths[at]])
    }

    /// The shape of the scores.
    pub fn scores(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }

    /// The shape of what the gradient needs of the softmax: for each query, what was taken from its
    /// scores, and what their exponentials were multiplied by.
    pub fn statistics(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, 2]
    }

    /// Factors whose product is the number of multiply-adds in the forward pass.
    pub fn cost(&self) -> [usize; 4] {
        let widths = self.width + self.value_width;
        let seen = self
            .causal
            .map_or(self.keys, |causal| self.keys.min(causal.window));
        [self.batch * self.heads, self.queries, seen, widths]
    }

    fn query_blocks(&self) -> usize {
        self.queries.div_ceil(QUERIES)
    }

    fn work(&self, tasks_in_a_head: usize) -> Work {
        Work::multiplying(self.batch * self.heads * tasks_in_a_head, &self.cost())
    }

    /// The gradient's two tiles of scores and five of queries, which is more than the forward pass needs.
    fn per_worker(&self) -> usize {
        let widest = self.width.max(self.value_width).next_multiple_of(MAX_LANES);
        let wanted = QUERIES.saturating_mul(widest.saturating_mul(5).saturating_add(2 * KEYS));
        // A broadcast input can be of any width. No machine has this much, and all threads' sum still fits.
        wanted.min(usize::MAX >> 16)
    }

    fn check(&self, inputs: &AttentionInputs) {
        for (input, shape) in inputs.sequences.iter().zip(self.input_shapes()) {
            check::strided(input.data, &shape, input.strides);
        }
        if let Some(mask) = inputs.mask {
            check::reach(mask.data.len(), &self.scores(), mask.strides);
        }
    }
}

impl Cpu {
    /// The scratch that [`Cpu::attention`] and its gradient need.
    pub fn attention_scratch(&self, attention: &Attention) -> usize {
        let work = attention.work(attention.query_blocks());
        self.pool.scratch(work, attention.per_worker())
    }
}

/// Takes so many rows from the front of `scratch`.
fn take_rows<'a>(scratch: &mut &'a mut [f32], rows: usize) -> &'a mut [Row] {
    let (taken, rest) = std::mem::take(scratch).split_at_mut(rows * QUERIES);
    *scratch = rest;
    taken.as_chunks_mut().0
}
