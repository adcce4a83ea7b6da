//! A loop of nothing but multiply-adds, whose speed no kernel can pass.

use std::hint::black_box;

use crate::{
    Cpu,
    pool::Work,
    simd::{Vector, dispatch},
};

/// Independent sums: enough to hide the latency of two units, and few enough for 16 registers.
const SUMS: usize = 12;

/// Operations in one task, which takes some microseconds.
const TASK_FLOPS: usize = 3 << 19;

impl Cpu {
    /// Does `flops` operations, rounded up to a task, on all threads and in registers alone.
    pub fn spin(&self, flops: usize) {
        let work = Work::multiplying(flops.div_ceil(TASK_FLOPS), &[flops / 2]);
        self.pool
            .run(work, &|_| dispatch!(self, V => multiply_add::<V>()));
    }
}

fn multiply_add<V: Vector>() {
    V::enter(
        #[inline(always)]
        || {
            let (factor, term) = (V::splat(black_box(0.5)), V::splat(black_box(1.0)));
            let mut sums = black_box([term; SUMS]);
            for _ in 0..TASK_FLOPS / (2 * SUMS * V::LANES) {
                for sum in &mut sums {
                    *sum = sum.mul_add(factor, term);
                }
            }
            black_box(sums);
        },
    );
}
