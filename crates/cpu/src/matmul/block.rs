//! One task of a product. For each stretch of the depth it packs its rows of A, and then takes B a
//! panel at a time, while it prefetches the next.

use std::ops::Range;

use super::{Matmul, Onto, factor::Factor, plan::Plan};
use crate::{
    Floats, Strided,
    floats::{SharedFloats, Start},
    pool::{LINE, block, blocks},
    product::{Ahead, Base, Kernel, Product, Rows, Steps, TILE_ROWS},
    simd::Vector,
};

/// The rows between two bursts of prefetching, which then are short enough not to stall.
const GROUP: usize = 8 * TILE_ROWS;

/// The rows that lie together where a transposed A of so many is packed in pairs: a group, or all in whole vectors.
pub fn paired_height(rows: usize) -> usize {
    GROUP.min(rows.next_multiple_of(LINE))
}

/// The most elements of A that are worth fetching a task ahead.
const MAX_FOLLOWING: usize = 1 << 18;

/// Their lengths have been checked.
pub struct Operands<'a> {
    pub matmul: &'a Matmul,
    pub plan: &'a Plan,
    pub factors: [Strided<'a, Floats<'a>>; 2],
    /// The kernel to use, if the factors are rounded to pairs of bf16.
    pub paired: Option<Kernel>,
    pub onto: Onto<&'a [f32]>,
    pub out: SharedFloats<'a>,
}

/// Where the micro-kernel finds a block of A.
struct Left {
    start: *const f32,
    /// The rows that lie together: all, or a number that divides a [`GROUP`].
    height: usize,
    /// The distances between those rows, between such sets of them, and between terms.
    pitches: [usize; 3],
}

impl Left {
    fn row(&self, row: usize) -> usize {
        row / self.height * self.pitches[1] + row % self.height * self.pitches[0]
    }
}

/// A task's part of one result.
struct Block {
    number: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl<'a> Operands<'a> {
    /// # Safety
    /// No other thread runs this task.
    pub unsafe fn multiply<V: Vector>(&self, task: usize, scratch: &mut [f32]) {
        let ([m, _, n], [row_step, column_step]) = (self.matmul.extents, self.plan.block);
        let (down, across) = (m.div_ceil(row_step), n.div_ceil(column_step));
        let own = Block {
            number: task / across / down,
            rows: block(task / across % down, row_step, m),
            columns: block(task % across, column_step, n),
        };
        let (first, width) = (
            (own.number * m + own.rows.start) * n + own.columns.start,
            own.columns.len(),
        );
        let (stage, scratch) = scratch.split_at_mut(self.plan.staged_len);
        if let Start::F32(out) = self.out.start() {
            // SAFETY: this block of the output is the task's.
            return unsafe { self.sum::<V>(&own, (out.add(first), n), scratch) };
        }
        let stage = &mut stage[..own.rows.len() * width];
        // SAFETY: so is each row of it.
        let out = |row: usize| unsafe { self.out.slice(first + row * n..first + row * n + width) };
        if self.onto.is_output() {
            (stage.chunks_mut(width).enumerate())
                .for_each(|(row, sums)| out(row).as_floats().widen(sums));
        }
        // SAFETY: the stage has the block's shape.
        unsafe { self.sum::<V>(&own, (stage.as_mut_ptr(), width), scratch) };
        (stage.chunks(width).enumerate()).for_each(|(row, sums)| out(row).narrow(sums));
    }

    /// # Safety
    /// `sums` has the block's rows, `pitch` apart, and no other task uses them.
    unsafe fn sum<V: Vector>(
        &self,
        own: &Block,
        (sums, pitch): (*mut f32, usize),
        scratch: &mut [f32],
    ) {
        let (
            Block {
                number,
                rows,
                columns,
            },
            [m, k, _],
        ) = (own, self.matmul.extents);
        let (packed_b, scratch) = scratch.split_at_mut(self.plan.b_len);
        let (packed_a, spare) = scratch.split_at_mut(self.plan.a_len);
        let (kernel, per_term) =
            (self.paired).map_or((Product::run::<V> as Kernel, 1), |kernel| (kernel, 2));
        let groups = rows.len().div_ceil(GROUP);
        let products = k.div_ceil(Matmul::DEPTH) * columns.len().div_ceil(V::PANEL) * groups;
        let (following, mut done) = (self.following(own), 0);
        for depth in blocks(0..k, Matmul::DEPTH) {
            let left =
                self.pack_left::<V>(self.window(0, *number, [rows, &depth]), packed_a, spare);
            let mut table = Rows::new(rows.len().min(GROUP), |row| [left.row(row), row * pitch]);
            for panel in blocks(columns.clone(), V::PANEL) {
                let (b, b_step) = self.pack_right::<V>(
                    self.window(1, *number, [&depth, &panel]),
                    packed_b,
                    spare,
                );
                let next = (m > TILE_ROWS)
                    .then(|| self.next_panel::<V>(own, [&depth, &panel]))
                    .flatten();
                for (index, group) in blocks(0..rows.len(), GROUP).enumerate() {
                    next.inspect(|next| next.prefetch::<V>(index, groups));
                    let c = sums.wrapping_add(group.start * pitch + panel.start - columns.start);
                    let mut base = Base::matrix_if(depth.start > 0 || self.onto.is_output(), c);
                    if let (Some(bias), 0) = (self.onto.bias(), depth.start) {
                        base.row = bias[panel.clone()].as_ptr();
                    }
                    let product = Product {
                        a: left.start.wrapping_add(left.row(group.start)),
                        b,
                        c,
                        columns: panel.len(),
                        outer: Steps::ONCE,
                        inner: Steps {
                            count: depth.len().div_ceil(per_term),
                            a: left.pitches[2],
                            b: b_step,
                        },
                        base,
                        ahead: following.part(done, products),
                    };
                    table.set_len(group.len());
                    // SAFETY: A and B were checked or packed, and the caller vouches for the sums.
                    unsafe { kernel(&product, &table) };
                    done += 1;
                }
            }
        }
    }

    fn next_panel<V: Vector>(
        &self,
        own: &Block,
        [depth, panel]: [&Range<usize>; 2],
    ) -> Option<Factor<'a>> {
        let (k, end) = (self.matmul.extents[1], own.columns.end);
        let (depth, first) = match panel.end < end {
            true => (depth.clone(), panel.end),
            false => (
                depth.end..k.min(depth.end + Matmul::DEPTH),
                own.columns.start,
            ),
        };
        (!depth.is_empty())
            .then(|| self.window(1, own.number, [&depth, &(first..end.min(first + V::PANEL))]))
    }

    /// What the next task will read from memory, if that is small and in one piece: the weights where there are
    /// few rows, and the rows where there are few columns.
    fn following(
        &self,
        Block {
            number,
            rows,
            columns,
        }: &Block,
    ) -> Ahead {
        let [m, k, n] = self.matmul.extents;
        let (block, is_worthwhile) = match (
            m <= TILE_ROWS,
            self.factors
                .map(|factor| [factor.strides[2], factor.strides[3]]),
        ) {
            (true, [_, b]) => (self.window(1, *number, [&(0..k), columns]), b == [1, k]),
            (false, [a, _]) => (
                self.window(0, *number, [rows, &(0..k)]),
                a == [k, 1] && columns.len() == n && rows.len() * k <= MAX_FOLLOWING,
            ),
        };
        let len = if is_worthwhile {
            block.shape[0] * block.shape[1]
        } else {
            0
        };
        let (start, size) = block.data.address(len);
        Ahead::new(start, len * size)
    }

    /// Some rows and columns of a factor's matrix with this number.
    fn window(
        &self,
        side: usize,
        number: usize,
        [rows, columns]: [&Range<usize>; 2],
    ) -> Factor<'a> {
        let (Strided { data, strides }, inner) = (self.factors[side], self.matmul.batch[1]);
        let first = [number / inner, number % inner, rows.start, columns.start];
        let start: usize = (0..4).map(|axis| first[axis] * strides[axis]).sum();
        Factor {
            data: data.slice(start..data.len()),
            shape: [rows.len(), columns.len()],
            strides: [strides[2], strides[3]],
        }
    }

    fn pack_left<V: Vector>(&self, a: Factor, packed: &mut [f32], spare: &mut [f32]) -> Left {
        let (depth, panels) = (a.shape[1], self.plan.block[1] / V::PANEL);
        let in_rows = |start, pitch| Left {
            start,
            height: GROUP,
            pitches: [pitch, GROUP * pitch, 1],
        };
        // Dense rows are not worth packing if they lie close, or if few panels read them.
        let stays = |pitch: usize| pitch <= Matmul::DEPTH || panels <= 12;
        match (a.data, a.strides) {
            (_, [1, across]) if self.paired.is_some() && across != 1 => {
                let height = paired_height(a.shape[0]);
                a.transposed().pack_paired_rows::<V>(packed, height, true);
                Left {
                    start: packed.as_ptr(),
                    height,
                    pitches: [1, height * depth.div_ceil(2), height],
                }
            }
            _ if self.paired.is_some() => {
                let pairs = (a
                    .as_paired_columns()
                    .filter(|pairs| stays(pairs.strides[0])))
                .unwrap_or_else(|| a.pack_paired_columns::<V>(packed));
                in_rows(pairs.data.as_ptr(), pairs.strides[0])
            }
            (Floats::F32(data), [pitch, 1]) if stays(pitch) => in_rows(data.as_ptr(), pitch),
            (Floats::F32(data), [1, pitch]) if panels == 1 => Left {
                start: data.as_ptr(),
                height: TILE_ROWS,
                pitches: [1, TILE_ROWS, pitch],
            },
            (_, [1, _]) => {
                a.pack_tiles::<V>(packed, spare);
                Left {
                    start: packed.as_ptr(),
                    height: TILE_ROWS,
                    pitches: [1, TILE_ROWS * depth, TILE_ROWS],
                }
            }
            _ => {
                a.pack::<V>(packed, spare, depth);
                in_rows(packed.as_ptr(), depth)
            }
        }
    }

    /// Where the micro-kernel finds a panel of B, and the distance between its terms.
    fn pack_right<V: Vector>(
        &self,
        b: Factor,
        packed: &mut [f32],
        spare: &mut [f32],
    ) -> (*const f32, usize) {
        let pitch = b.shape[1].next_multiple_of(V::LANES);
        match (b.data, b.strides) {
            _ if self.paired.is_some() => b.pack_paired_panel::<V>(packed, spare, pitch),
            // Two tiles do not pay for a copy.
            (Floats::F32(data), [down, 1])
                if self.plan.block[0] <= 2 * TILE_ROWS && pitch == b.shape[1] =>
            {
                return (data.as_ptr(), down);
            }
            _ => b.pack::<V>(packed, spare, pitch),
        }
        (packed.as_ptr(), pitch)
    }
}
