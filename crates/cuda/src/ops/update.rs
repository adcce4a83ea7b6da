use plimsoll_cpu::{Descent, Direction};

use crate::module::launch;
use crate::{Gpu, Result, Span};

/// As many parameters as fit in a launch's 4 KiB of arguments.
const PARAMETERS: usize = 64;
const BLOCK_ELEMENTS: usize = 4096;

#[derive(Clone, Copy)]
#[repr(C)]
struct UpdateParameter {
    arrays: [u64; 4],
    count: u64,
    first_block: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct UpdateStep {
    common: [f32; 4],
    adam: [f32; 5],
    momentum: [f32; 2],
}

impl From<&Descent> for UpdateStep {
    fn from(descent: &Descent) -> Self {
        let mut step = Self {
            common: [
                descent.gradient_scale,
                descent.weight_decay,
                descent.step_size,
                descent.weight_scale,
            ],
            ..Self::default()
        };
        match descent.direction {
            Direction::Gradient => {}
            Direction::Momentum { decay, is_nesterov } => {
                step.momentum = [decay, is_nesterov.into()]
            }
            Direction::Adam(adam) => {
                step.adam = [
                    adam.one_minus_beta1,
                    adam.one_minus_beta2,
                    adam.beta2,
                    1.0 / adam.correction2_sqrt,
                    adam.epsilon,
                ];
            }
        }
        step
    }
}

impl Gpu {
    /// Updates weights and their state in place, 64 parameters to a launch. For each gradient,
    /// `targets` has the [arrays](Descent::targets) that change, all of its length.
    pub fn descend(&self, descent: &Descent, gradients: &[Span], targets: &[Span]) -> Result<()> {
        assert_eq!(gradients.len() * descent.targets(), targets.len());
        let parameters = gradients.iter().zip(targets.chunks(descent.targets()));
        let checked = parameters.map(|(gradient, targets)| {
            let mut arrays = [0; 4];
            for (array, span) in arrays.iter_mut().zip([gradient].into_iter().chain(targets)) {
                span.expect(&[gradient.len()]);
                *array = span.address;
            }
            (arrays, gradient.len())
        });
        let (checked, step): (Vec<_>, _) = (checked.collect(), UpdateStep::from(descent));
        self.context()
            .all_or_none(checked.chunks(PARAMETERS), |group| {
                let unused = UpdateParameter {
                    arrays: [0; 4],
                    count: 0,
                    first_block: u64::MAX,
                };
                let (mut all, mut blocks) = ([unused; PARAMETERS], 0);
                for (place, &(arrays, count)) in all.iter_mut().zip(group) {
                    *place = UpdateParameter {
                        arrays,
                        count: count as u64,
                        first_block: blocks as u64,
                    };
                    blocks += count.div_ceil(BLOCK_ELEMENTS);
                }
                // SAFETY: each of a parameter's arrays is null or holds its count.
                unsafe { launch!(self.module, [blocks, 1], update(step, all)) }
            })
    }
}
