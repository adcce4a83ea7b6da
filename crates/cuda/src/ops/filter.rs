//! Average pooling and bilinear interpolation. Each method computes what the CPU's does.

use plimsoll_cpu::{Filter, Filtering};

use super::resample::for_samples;
use crate::module::launch;
use crate::{Gpu, Result, Span};

/// The kernels' `Filtering`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Job {
    axes: [[u32; 10]; 2],
    backward: u32,
}

/// The kernels' `FilterAxis`.
fn axis(filtering: &Filtering, axis: usize) -> [u32; 10] {
    let (filter, [kernel, stride, padding]) = match filtering.filters[axis] {
        Filter::Window {
            kernel,
            stride,
            padding,
            counts_padding,
        } => (usize::from(counts_padding), [kernel, stride, padding]),
        Filter::Bins => (2, [0; 3]),
        Filter::Nearest => (3, [0; 3]),
        Filter::Linear { aligns_corners } => (4 + usize::from(aligns_corners), [0; 3]),
    };
    let ([from, to], [first_input, first_output]) = (filtering.whole[axis], filtering.origin[axis]);
    let (inputs, outputs) = (filtering.input[1 + axis], filtering.size[axis]);
    [
        filter,
        from,
        to,
        kernel,
        stride,
        padding,
        first_input,
        first_output,
        inputs,
        outputs,
    ]
    .map(|number| number as u32)
}

impl Gpu {
    /// Filters `x` into `y`.
    pub fn filter(&self, filtering: &Filtering, x: Span, y: Span) -> Result<()> {
        self.filter_pixels(filtering, false, [x, y])
    }

    /// Computes `dx` from `dy`.
    pub fn filter_gradient(&self, filtering: &Filtering, dy: Span, dx: Span) -> Result<()> {
        self.filter_pixels(filtering, true, [dx, dy])
    }

    fn filter_pixels(&self, of: &Filtering, backward: bool, [x, y]: [Span; 2]) -> Result<()> {
        let mut arrays = [(Some(x), of.input), (Some(y), of.output())];
        if backward {
            arrays.reverse();
        }
        let job = Job {
            axes: [axis(of, 0), axis(of, 1)],
            backward: backward.into(),
        };
        // SAFETY: `for_samples` checks the lengths.
        for_samples(arrays, |grid, pixels, [source, target]| unsafe {
            launch!(
                self.module,
                grid,
                filter_pixels(pixels, job, source, target)
            )
        })
    }
}
