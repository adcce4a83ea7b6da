use plimsoll_cpu::Rotate;

use crate::module::{launch, threads_for};
use crate::{Gpu, Result, Span};

impl Gpu {
    /// `table` has a row for each position: its cosines, and then its sines.
    pub fn rotate(&self, of: &Rotate, x: Span, table: Span, out: Span) -> Result<()> {
        let [_, len, heads, width] = of.shape;
        x.expect_floats(&of.shape);
        table.expect_floats(&[len, width]);
        out.expect_floats(&of.shape);
        let (grid, sign) = (
            threads_for(out.len() / 2),
            if of.is_inverse { -1.0_f32 } else { 1.0 },
        );
        let [pairs, len, heads, half] = [out.len() / 2, len, heads, width / 2].map(|it| it as u64);
        let [x, table, out] = [x, table, out].map(|span| span.floats());
        // SAFETY: all three were checked against the shape.
        unsafe {
            launch!(
                self.module,
                grid,
                rotate_pairs(pairs, len, heads, half, sign, x, table, out)
            )
        }
    }
}
