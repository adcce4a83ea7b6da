use plimsoll_cpu::Formula;

use super::walk::Walk;
use crate::module::{launch, threads_for};
use crate::{Gpu, Result, Span, Strided};

impl Gpu {
    /// Writes `formula(inputs)` into a window of a larger array, and leaves the rest alone.
    pub fn evaluate(
        &self,
        formula: Formula,
        shape: &[usize],
        inputs: &[Strided],
        window: Strided,
    ) -> Result<()> {
        let is_float = inputs.iter().any(|x| x.data.format().is_float());
        let is_whole = u32::from(formula.is_exact() && !is_float);
        let [b, c] = [1, 2].map(|place| inputs.get(place).copied());
        let walk = Walk::new(shape, [Some(inputs[0]), b, c, Some(window)]);
        self.in_pieces(walk, &|walk| {
            let [a, b, c, out] = walk.starts;
            // SAFETY: the walk was checked against its operands' lengths.
            unsafe {
                launch!(
                    self.module,
                    threads_for(walk.count()),
                    evaluate_formula(formula, is_whole, walk.axes(), a, b, c, out)
                )
            }
        })
    }

    /// `out[i] = start + i * step`, which wraps.
    pub fn count(&self, start: i64, step: i64, out: Span) -> Result<()> {
        // SAFETY: the kernel writes the span's own length.
        unsafe {
            launch!(
                self.module,
                threads_for(out.len()),
                count_up(start, step, out.len() as u64, out.floats())
            )
        }
    }
}
