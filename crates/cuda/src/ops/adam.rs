use plimsoll_cpu::AdamStep;

use crate::module::launch;
use crate::{Gpu, Result, Span};

/// As many parameters as fit in a launch's 4 KiB of arguments.
const PARAMETERS: usize = 64;
const BLOCK_ELEMENTS: usize = 4096;

/// What Adam reads and changes for one parameter. All four have the same length.
#[derive(Clone, Copy, Debug)]
pub struct AdamState<'a> {
    /// The gradient, which is only read.
    pub gradient: Span<'a>,
    /// The weight.
    pub weight: Span<'a>,
    /// The first moment.
    pub mean: Span<'a>,
    /// The second moment.
    pub square: Span<'a>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct AdamParameter {
    arrays: [u64; 4],
    count: u64,
    first_block: u64,
}

impl Gpu {
    /// Updates weights and their moments in place, 64 parameters to a launch.
    pub fn adam(&self, step: &AdamStep, parameters: &[AdamState]) -> Result<()> {
        let step: [f32; 7] = [
            step.step_size,
            step.one_minus_beta1,
            step.one_minus_beta2,
            step.beta2,
            1.0 / step.correction2_sqrt,
            step.epsilon,
            step.weight_decay,
        ];
        let arrays = |state: &AdamState<'_>| {
            [state.gradient, state.weight, state.mean, state.square].map(|span| {
                span.expect(&[state.weight.len()]);
                span.address
            })
        };
        let checked: Vec<_> = parameters
            .iter()
            .map(|state| (arrays(state), state.weight.len()))
            .collect();
        self.context()
            .all_or_none(checked.chunks(PARAMETERS), |group| {
                let unused = AdamParameter {
                    arrays: [0; 4],
                    count: 0,
                    first_block: u64::MAX,
                };
                let (mut all, mut blocks) = ([unused; PARAMETERS], 0);
                for (place, &(arrays, count)) in all.iter_mut().zip(group) {
                    *place = AdamParameter {
                        arrays,
                        count: count as u64,
                        first_block: blocks as u64,
                    };
                    blocks += count.div_ceil(BLOCK_ELEMENTS);
                }
                // SAFETY: each parameter's four arrays hold its count.
                unsafe { launch!(self.module, [blocks, 1], adam(step, all)) }
            })
    }
}
