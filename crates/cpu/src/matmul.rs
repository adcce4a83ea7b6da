//! The matrix product. Each task owns a block of the output and packs what it reads.

use crate::{
    Cpu, Strided, check,
    pool::{Shared, Work, block, blocks, even_step},
    product::{Ahead, Base, MAX_ROWS, Matrix, Product, Rows, Steps, TILE_ROWS},
    simd::{Vector, dispatch},
};

/// Terms summed in registers at a time. A block of A then stays in the second-level cache.
const MAX_DEPTH: usize = 256;
const MAX_COLUMNS: usize = 1024;

struct Plan {
    /// The largest block: rows, depth and columns.
    block: [usize; 3],
    work: Work,
    packed_b: usize,
    per_worker: usize,
}

impl Plan {
    fn new<V: Vector>(cpu: &Cpu, m: usize, k: usize, n: usize) -> Plan {
        let mut rows = even_step(m, MAX_ROWS / TILE_ROWS * TILE_ROWS, TILE_ROWS);
        let mut columns = even_step(n, MAX_COLUMNS, V::PANEL);
        let tasks = |rows: usize, columns: usize| m.div_ceil(rows) * n.div_ceil(columns);
        while cpu.threads() > 1 && tasks(rows, columns) < 4 * cpu.threads() {
            if columns > V::PANEL.max(32) {
                columns = (columns / 2).next_multiple_of(V::PANEL);
            } else if rows > 16 * TILE_ROWS {
                rows = (rows / 2).next_multiple_of(TILE_ROWS);
            } else {
                break;
            }
        }
        let depth = even_step(k, MAX_DEPTH, 1);
        Plan {
            block: [rows, depth, columns],
            // Packing B costs about as much as a dozen rows.
            work: Work::multiplying(tasks(rows, columns), &[m.saturating_add(12), k, n]),
            packed_b: depth * V::PANEL,
            per_worker: depth * (V::PANEL + rows),
        }
    }
}

impl Cpu {
    /// The scratch that [`Cpu::matmul`] needs.
    pub fn matmul_scratch(&self, m: usize, k: usize, n: usize) -> usize {
        let plan = dispatch!(self, V => Plan::new::<V>(self, m, k, n));
        self.pool.scratch(plan.work, plan.per_worker)
    }

    /// Multiplies `a`, which is `[m, k]`, by `b`, which is `[k, n]`.
    #[allow(clippy::too_many_arguments)]
    pub fn matmul(
        &self,
        m: usize,
        k: usize,
        n: usize,
        a: Strided,
        b: Strided,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        check::strided(a.data, &[m, k], a.strides);
        check::strided(b.data, &[k, n], b.strides);
        check::dense("the output", out, &[m, n]);
        check::scratch(scratch, self.matmul_scratch(m, k, n));
        if k == 0 {
            return self.fill(0.0, out);
        }
        dispatch!(self, V => multiply::<V>(self, [m, k, n], a, b, Shared::new(out), scratch));
    }
}

/// The block of `x` that has the given first element and shape.
fn window<'a>(x: Strided<'a>, first: [usize; 2], shape: [usize; 2]) -> Matrix<'a> {
    let strides = [x.strides[0], x.strides[1]];
    let data = &x.data[first[0] * strides[0] + first[1] * strides[1]..];
    Matrix {
        data,
        shape,
        strides,
    }
}

fn multiply<V: Vector>(
    cpu: &Cpu,
    [m, k, n]: [usize; 3],
    a: Strided,
    b: Strided,
    out: Shared,
    scratch: &mut [f32],
) {
    let plan = Plan::new::<V>(cpu, m, k, n);
    let [row_step, depth_step, column_step] = plan.block;
    let across = n.div_ceil(column_step);
    cpu.pool
        .run_with(plan.work, scratch, plan.per_worker, &|task, scratch| {
            let (packed_b, packed_a) = scratch.split_at_mut(plan.packed_b);
            let rows = block(task / across, row_step, m);
            for depth in blocks(0..k, depth_step) {
                let mut a = window(a, [rows.start, depth.start], [rows.len(), depth.len()]);
                // A block that few panels read is not worth packing, if its rows are dense already.
                if a.strides[1] != 1 || column_step > 4 * V::PANEL {
                    a.pack::<V>(packed_a, depth.len());
                    (a.data, a.strides) = (&*packed_a, [depth.len(), 1]);
                }
                let table = Rows::new(rows.len(), |row| [row * a.strides[0], row * n]);
                for columns in blocks(block(task % across, column_step, n), V::PANEL) {
                    let pitch = columns.len().next_multiple_of(V::LANES);
                    window(
                        b,
                        [depth.start, columns.start],
                        [depth.len(), columns.len()],
                    )
                    .pack::<V>(packed_b, pitch);
                    let c = out.at(rows.start * n + columns.start);
                    let product = Product {
                        a: a.data.as_ptr(),
                        b: packed_b.as_ptr(),
                        c,
                        columns: columns.len(),
                        outer: Steps::ONCE,
                        inner: Steps {
                            count: depth.len(),
                            a: 1,
                            b: pitch,
                        },
                        base: Base::matrix_if(depth.start > 0, c),
                        ahead: Ahead::following(packed_b.as_ptr(), 0),
                    };
                    // SAFETY: A was checked, B was just packed, and this block of C is the task's.
                    unsafe { product.run::<V>(&table) };
                }
            }
        });
}
