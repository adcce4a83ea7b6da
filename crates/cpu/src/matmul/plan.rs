//! Cutting a product into the blocks of its tasks.

use super::{Matmul, block::paired_height};
use crate::{
    Cpu, check,
    pool::{LINE, Work},
    product::TILE_ROWS,
    simd::{Vector, dispatch},
};

/// The most rows and columns of a task.
const MAX_BLOCK: [usize; 2] = [88 * TILE_ROWS, 2048];
/// The same where the sums may be staged in scratch.
const MAX_CONVERTED: [usize; 2] = [88 * TILE_ROWS, 512];
/// No block is made smaller than this to give another thread work.
const MIN_SIDE: usize = 32;
/// A task's columns where there are few rows, as in generating text. All their weights fit in the cache.
const STREAMED_COLUMNS: usize = 64;

pub struct Plan {
    /// The largest block's rows and columns.
    pub block: [usize; 2],
    pub work: Work,
    /// Each worker's scratch begins with these, and what is left is to convert either factor in.
    pub staged_len: usize,
    pub b_len: usize,
    pub a_len: usize,
    pub per_worker: usize,
}

impl Plan {
    pub fn new(
        cpu: &Cpu,
        matmul: &Matmul,
        [a_is_half, b_is_half, out_is_half]: [bool; 3],
        may_round: bool,
    ) -> Plan {
        let converts = a_is_half || out_is_half;
        let ([m, k, n], count) = (matmul.extents, check::elements(&matmul.batch));
        let panel = dispatch!(cpu, V => V::PANEL);
        let most = [m.div_ceil(MIN_SIDE), n.div_ceil(panel.max(MIN_SIDE))];
        let largest = if converts { MAX_CONVERTED } else { MAX_BLOCK };
        // Packing a narrow B again costs less than a block of A that outgrows the cache.
        let tallest = if n <= 384 && k <= m {
            largest[0] / 2
        } else {
            largest[0]
        };
        let [mut down, mut across] = [m.div_ceil(tallest), n.div_ceil(largest[1])];
        // Each task packs its rows and its columns, and a row costs about twice as much.
        let threads = cpu.threads();
        let is_uneven = |tasks: usize| tasks < 8 * threads && !tasks.is_multiple_of(threads);
        while is_uneven(count * down * across) {
            match [down < most[0], across < most[1]] {
                [true, false] => down += 1,
                [true, true] if 2 * m / down > n / across => down += 1,
                [_, true] => across += 1,
                _ => break,
            }
        }
        let step = |len: usize, parts: usize, unit| {
            len.div_ceil(parts.max(1)).max(1).next_multiple_of(unit)
        };
        let (rows, columns) = (step(m, down, TILE_ROWS), step(n, across, panel));
        let columns = if m <= TILE_ROWS {
            columns.min(STREAMED_COLUMNS)
        } else {
            columns
        };
        let tasks = count * m.div_ceil(rows) * n.div_ceil(columns);
        // Pairs take an even number of terms.
        let depth = k.clamp(1, Matmul::DEPTH).next_multiple_of(2);
        let a_len = (depth * rows).max(depth / 2 * rows.next_multiple_of(paired_height(rows)));
        let [sums, a_len, b_len] = [
            rows * columns,
            a_len,
            depth * panel.min(n.max(1).next_multiple_of(LINE)),
        ]
        .map(|len| len.next_multiple_of(LINE));
        let (staged_len, spare) = if converts {
            (sums, a_len.max(b_len))
        } else {
            (0, if b_is_half || may_round { b_len } else { 0 })
        };
        Plan {
            block: [rows, columns],
            // Packing B costs about as much as a dozen rows.
            work: Work::multiplying(tasks, &[count, m.saturating_add(12), k, n]),
            staged_len,
            b_len,
            a_len,
            per_worker: staged_len + b_len + a_len + spare,
        }
    }
}
