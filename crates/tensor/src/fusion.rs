//! Running two neighbouring ops as one, without the model changing. The first is born dropped, with
//! its recipe, and the second may read that recipe's inputs in its place. Which ops meet depends on
//! the program alone, so no limit changes a bit.

use std::sync::Arc;

use crate::apply::Job;
use crate::residency::{Recipe, Value};
use crate::{Device, Op, RawTensor, Result};

impl Device {
    /// The output of an op that [waits](Op::waits_for_reader).
    pub(crate) fn put_off(&self, job: &Job<'_>) -> Result<Arc<Value>> {
        // The inputs of a dropped value must not be dropped themselves.
        let _held = self.hold(&job.operands)?;
        let recipe = Recipe::of(job, self.scratch_within(job, self.most_scratch())?);
        let (recipe, [output]) = (
            recipe.expect("an op that waits updates nothing"),
            job.output_layouts(),
        ) else {
            panic!("an op that waits has one output");
        };
        Ok(Value::waiting(self, output, recipe, &job.operands))
    }
}

/// The op and the inputs to run instead, if `op` absorbs the one that its first input waits for.
pub(crate) fn fused(op: &dyn Op, inputs: &[&RawTensor]) -> Option<(Arc<dyn Op>, Vec<RawTensor>)> {
    let (first, rest) = inputs.split_first()?;
    let (producer, mut sources) = first.value().awaited(first.layout())?;
    sources.extend(rest.iter().copied().cloned());
    Some((op.absorb(&*producer)?, sources))
}
