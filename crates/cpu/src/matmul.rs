//! Matrix products. Each task owns a block of one result and packs what it reads.

use crate::{
    Cpu, Floats, Strided, check,
    pool::{Shared, Work, block, blocks},
    product::{Ahead, Base, MAX_ROWS, Matrix, Panel, Product, Rows, Steps, TILE_ROWS},
    simd::{MAX_LANES, Vector, dispatch},
};

/// The largest block of a task: its rows, the terms summed in registers at a time, and its columns.
const MAX_BLOCK: [usize; 3] = [88 * TILE_ROWS, Matmul::DEPTH, 2048];
/// No block is made smaller than this to give another thread work.
const MIN_SIDE: usize = 32;
/// A task's columns where there are few rows, as in generating text. All their weights fit in the cache.
const STREAMED_COLUMNS: usize = 64;
/// The rows that share a table of offsets. Two tables cover a block.
const GROUP: usize = MAX_ROWS / TILE_ROWS * TILE_ROWS;
const _: () = assert!(MAX_BLOCK[0] <= 2 * GROUP);

/// The products of `[m, k]` by `[k, n]` matrices, over two axes of batch.
#[derive(Clone, Copy, Debug)]
pub struct Matmul {
    /// The lengths of the batch's axes.
    pub batch: [usize; 2],
    /// `[m, k, n]`.
    pub extents: [usize; 3],
}

impl Matmul {
    /// The CPU adds up so many terms at a time, so `k` can be cut at its multiples without changing a bit.
    pub const DEPTH: usize = 256;

    /// The shapes of the two factors and the result.
    pub fn shapes(&self) -> [[usize; 4]; 3] {
        let ([outer, inner], [m, k, n]) = (self.batch, self.extents);
        [[m, k], [k, n], [m, n]].map(|[rows, columns]| [outer, inner, rows, columns])
    }
}

/// What a product is added to.
#[derive(Clone, Copy, Debug)]
pub enum Onto<Bias> {
    /// Zeros, or a bias in each row.
    Bias(Option<Bias>),
    /// What the output holds.
    Output,
}

impl<Bias> Onto<Bias> {
    fn bias(self) -> Option<Bias> {
        match self {
            Self::Bias(bias) => bias,
            Self::Output => None,
        }
    }

    fn is_output(&self) -> bool {
        matches!(self, Self::Output)
    }
}

struct Plan {
    /// The largest block: rows, depth and columns.
    block: [usize; 3],
    work: Work,
    packed_b: usize,
    per_worker: usize,
}

impl Plan {
    fn new(cpu: &Cpu, matmul: &Matmul) -> Plan {
        let ([m, k, n], count) = (matmul.extents, check::elements(&matmul.batch));
        let panel = dispatch!(cpu, V => V::PANEL);
        let most = [m.div_ceil(MIN_SIDE), n.div_ceil(panel.max(MIN_SIDE))];
        let [mut down, mut across] = [m.div_ceil(MAX_BLOCK[0]), n.div_ceil(MAX_BLOCK[2])];
        // Each task packs its rows and its columns, so square blocks pack least.
        let threads = cpu.threads();
        let is_uneven = |tasks: usize| tasks < 8 * threads && !tasks.is_multiple_of(threads);
        while is_uneven(count * down * across) {
            match [down < most[0], across < most[1]] {
                [true, false] => down += 1,
                [true, true] if m / down > n / across => down += 1,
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
        let depth = k.clamp(1, MAX_BLOCK[1]);
        Plan {
            block: [rows, depth, columns],
            // Packing B costs about as much as a dozen rows.
            work: Work::multiplying(tasks, &[count, m.saturating_add(12), k, n]),
            packed_b: depth * panel,
            per_worker: depth * (2 * panel + rows),
        }
    }
}

/// Rows of a shared array, which start `pitch` apart.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub data: Shared<'a>,
    pub start: usize,
    pub pitch: usize,
}

impl Cpu {
    /// The scratch that [`Cpu::matmul`] needs.
    pub fn matmul_scratch(&self, matmul: &Matmul) -> usize {
        let plan = Plan::new(self, matmul);
        self.pool.scratch(plan.work, plan.per_worker)
    }

    /// Multiplies the factors, and adds the result to `onto`. The second, which is most often a
    /// weight, is widened as it is packed.
    pub fn matmul(
        &self,
        matmul: &Matmul,
        (a, b): (Strided, Strided<Floats>),
        onto: Onto<&[f32]>,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (shapes, [_, k, n]) = (matmul.shapes(), matmul.extents);
        check::strided(a.data, &shapes[0], a.strides);
        check::reach(b.data.len(), &shapes[1], b.strides);
        onto.bias()
            .inspect(|bias| check::dense("the bias", bias, &[n]));
        check::dense("the output", out, &shapes[2]);
        let plan = Plan::new(self, matmul);
        check::scratch(scratch, self.pool.scratch(plan.work, plan.per_worker));
        if k == 0 && !onto.is_output() {
            let value = |at: usize| onto.bias().map_or(0.0, |bias| bias[at % n]);
            return (out.iter_mut().enumerate()).for_each(|(at, out)| *out = value(at));
        }
        let out = Shared::new(out);
        self.pool.run_with(plan.work, scratch, plan.per_worker, &|task, own| {
            // SAFETY: everything was checked, and each task has a block of its own.
            dispatch!(self, V => unsafe { multiply::<V>(matmul, &plan, task, (a, b), onto, out, own) });
        });
    }

    /// As [`Matrix::pack`].
    pub(crate) fn pack(&self, matrix: Matrix, out: &mut [f32], pitch: usize) {
        dispatch!(self, V => matrix.pack::<V>(out, pitch));
    }

    /// `c = a b`, or with `adds`, `c += a b`, on this thread. Nothing is empty. The rows of `b` are
    /// `columns` long, and padded to a multiple of [`MAX_LANES`].
    ///
    /// # Safety
    /// No other task may use those elements of `c`.
    pub(crate) unsafe fn small_product(
        &self,
        a: Matrix,
        b: &[f32],
        columns: usize,
        c: Target,
        adds: bool,
    ) {
        let ([height, depth], pitch) = (a.shape, columns.next_multiple_of(MAX_LANES));
        check::strided(a.data, &a.shape, &a.strides);
        assert!(b.len() >= depth * pitch);
        // This checks where C ends.
        c.data.at(c.start + (height - 1) * c.pitch + columns);
        for rows in blocks(0..height, MAX_ROWS) {
            let offsets =
                |row: usize| [a.strides[0], c.pitch].map(|step| (rows.start + row) * step);
            let table = Rows::new(rows.len(), offsets);
            for columns in blocks(0..columns, dispatch!(self, V => V::PANEL)) {
                let c = c.data.at(c.start + columns.start);
                let product = Product {
                    a: a.data.as_ptr(),
                    b: b[columns.start..].as_ptr(),
                    c,
                    columns: columns.len(),
                    outer: Steps::ONCE,
                    inner: Steps {
                        count: depth,
                        a: a.strides[1],
                        b: pitch,
                    },
                    base: Base::matrix_if(adds, c),
                    ahead: Ahead::following(b.as_ptr(), 0),
                };
                // SAFETY: all three were checked above, and the caller has C alone.
                dispatch!(self, V => unsafe { product.run::<V>(&table) });
            }
        }
    }
}

/// The block of matrix number `[outer, inner]` that has the given first element and shape.
fn window<'a>(x: Strided<'a>, first: [usize; 4], shape: [usize; 2]) -> Matrix<'a> {
    let start: usize = (0..4).map(|axis| first[axis] * x.strides[axis]).sum();
    Matrix {
        data: &x.data[start..],
        shape,
        strides: [x.strides[2], x.strides[3]],
    }
}

/// # Safety
/// The arrays have the shapes of `matmul`, and no other thread runs this task.
unsafe fn multiply<V: Vector>(
    matmul: &Matmul,
    plan: &Plan,
    task: usize,
    (a, b): (Strided, Strided<Floats>),
    onto: Onto<&[f32]>,
    out: Shared,
    scratch: &mut [f32],
) {
    let ([m, k, n], [row_step, depth_step, column_step]) = (matmul.extents, plan.block);
    let (down, across) = (m.div_ceil(row_step), n.div_ceil(column_step));
    let (packed_b, scratch) = scratch.split_at_mut(plan.packed_b);
    let (widened, packed_a) = scratch.split_at_mut(plan.packed_b);
    let (number, rows) = (
        task / across / down,
        block(task / across % down, row_step, m),
    );
    let (outer, inner) = (number / matmul.batch[1], number % matmul.batch[1]);
    for depth in blocks(0..k, depth_step) {
        let mut a = window(
            a,
            [outer, inner, rows.start, depth.start],
            [rows.len(), depth.len()],
        );
        // Where a row starts within its tile, where the next tile does, and the step along a row.
        let [row_pitch, tile_pitch, step] = match a.strides {
            // Dense rows are not worth packing if they lie close, or if few panels read them.
            [pitch, 1] if pitch <= MAX_BLOCK[1] || column_step <= 4 * V::PANEL => {
                [pitch, TILE_ROWS * pitch, 1]
            }
            [1, _] => {
                a.pack_tiles(packed_a);
                a.data = packed_a;
                [1, TILE_ROWS * depth.len(), TILE_ROWS]
            }
            _ => {
                a.pack_and_fetch::<V>(packed_a, depth.len(), false);
                a.data = packed_a;
                [depth.len(), TILE_ROWS * depth.len(), 1]
            }
        };
        let offsets = |row: usize| {
            [
                row / TILE_ROWS * tile_pitch + row % TILE_ROWS * row_pitch,
                row * n,
            ]
        };
        let table =
            |first: usize| Rows::new((rows.len() - first).min(GROUP), |row| offsets(first + row));
        // Making a table takes longer than a tiny product does.
        let (upper, lower) = (table(0), (rows.len() > GROUP).then(|| table(GROUP)));
        for columns in blocks(block(task % across, column_step, n), V::PANEL) {
            let pitch = columns.len().next_multiple_of(V::LANES);
            let first = [outer, inner, depth.start, columns.start];
            let start: usize = (0..4).map(|axis| first[axis] * b.strides[axis]).sum();
            let panel = Panel {
                data: b.data.slice(start..b.data.len()),
                shape: [depth.len(), columns.len()],
                strides: [b.strides[2], b.strides[3]],
            };
            let ahead = if m <= TILE_ROWS {
                // The weights stream from memory, so each product fetches a share of the next task's.
                let parts = [k.div_ceil(depth_step), column_step / V::PANEL];
                let part =
                    depth.start / depth_step * parts[1] + columns.start % column_step / V::PANEL;
                panel
                    .following_columns([depth.start, columns.start % column_step], [k, column_step])
                    .part(part, parts[0] * parts[1])
            } else {
                panel.fetch_next::<V>();
                Ahead::following(packed_b.as_ptr(), 0)
            };
            panel.pack::<V>(packed_b, widened, pitch);
            let c = out.at((number * m + rows.start) * n + columns.start);
            let mut base = Base::matrix_if(depth.start > 0 || onto.is_output(), c);
            if let (Some(bias), 0) = (onto.bias(), depth.start) {
                base.row = bias[columns.clone()].as_ptr();
            }
            let product = Product {
                a: a.data.as_ptr(),
                b: packed_b.as_ptr(),
                c,
                columns: columns.len(),
                outer: Steps::ONCE,
                inner: Steps {
                    count: depth.len(),
                    a: step,
                    b: pitch,
                },
                base,
                ahead,
            };
            for table in [&upper].into_iter().chain(&lower) {
                // SAFETY: A was checked, B was just packed, and this block of C is the task's.
                unsafe { product.run::<V>(table) };
            }
        }
    }
}
