use std::sync::{Arc, Weak};

use super::Value;
use crate::apply::Job;
use crate::layout::Few;
use crate::{Layout, Op};

/// How to compute a value again, with the same kernel and so the same bits.
///
/// It keeps nothing alive: a value can be dropped only while the inputs are still there anyway.
pub(crate) struct Recipe {
    pub(super) op: Arc<dyn Op>,
    pub(super) layouts: Few<Layout>,
    /// On a GPU the amount of scratch decides the algorithm.
    pub(super) scratch: usize,
    pub(super) flops: u64,
    /// Each input, with the version that the op read.
    inputs: Few<(Weak<Value>, u64)>,
}

impl Recipe {
    /// An op that updates in place has none.
    pub(crate) fn of(job: &Job<'_>, scratch: usize) -> Option<Arc<Self>> {
        (job.inputs == job.operands.len()).then(|| {
            let inputs = job
                .operands
                .iter()
                .map(|input| (Arc::downgrade(input), input.place().version))
                .collect();
            Arc::new(Self {
                op: Arc::clone(&job.op),
                layouts: job.layouts.clone(),
                scratch,
                flops: job.flops,
                inputs,
            })
        })
    }

    pub(super) fn job<'a>(&self, sources: &'a [Arc<Value>]) -> Job<'a> {
        Job {
            op: Arc::clone(&self.op),
            operands: sources.iter().collect(),
            inputs: sources.len(),
            layouts: self.layouts.clone(),
            flops: self.flops,
        }
    }

    /// The inputs, if they are all alive and unchanged, and none is itself dropped. Recomputing is
    /// therefore always one op, however long the chain that made the value.
    pub(super) fn sources(&self) -> Option<Vec<Arc<Value>>> {
        let source = |(input, version): &(Weak<Value>, u64)| {
            input.upgrade().filter(|input| {
                let place = input.place();
                place.version == *version && place.sources.is_none()
            })
        };
        self.inputs.iter().map(source).collect()
    }

    /// The bytes that the op reads and writes.
    pub(super) fn traffic(&self) -> f64 {
        self.layouts
            .iter()
            .map(|layout| (layout.span().len() * layout.dtype().size()) as f64)
            .sum()
    }
}
