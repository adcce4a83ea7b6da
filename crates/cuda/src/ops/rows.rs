//! Softmax, layer and RMS norm, and cross-entropy.

use plimsoll_cpu::{CrossEntropy, RowFunction};

use crate::module::{THREADS, launch};
use crate::span::Floats;
use crate::{Gpu, Result, Span};

const WARP: usize = 32;
/// Rows longer than this get a block each.
const LONGEST_FOR_A_WARP: usize = 1024;

#[derive(Clone, Copy)]
#[repr(C)]
struct Groups {
    rows: u64,
    len: u64,
    size: u32,
}

impl Groups {
    /// The groups, and the grid that holds them.
    fn over([rows, len]: [usize; 2]) -> (Self, [usize; 2]) {
        let size = match len {
            ..=LONGEST_FOR_A_WARP => len.next_power_of_two().min(WARP),
            _ => THREADS,
        };
        let groups = Self {
            rows: rows as u64,
            len: len as u64,
            size: size as u32,
        };
        (groups, [rows.div_ceil(THREADS / size), 1])
    }
}

#[repr(C)]
struct RowInput {
    data: Floats,
    pitch: u64,
}

impl Gpu {
    /// Makes each row of `out`. An input has its shape, or is one row that serves for all.
    pub fn rowwise(
        &self,
        function: RowFunction,
        shape: [usize; 2],
        inputs: [Span; 3],
        out: Span,
    ) -> Result<()> {
        out.expect_floats(&shape);
        if out.is_empty() {
            return Ok(());
        }
        let [a, b, c] = inputs.map(|input| {
            let is_shared = input.len() == shape[1];
            input.expect_floats(&shape[usize::from(is_shared)..]);
            RowInput {
                data: input.floats(),
                pitch: if is_shared { 0 } else { shape[1] as u64 },
            }
        });
        let (code, norm) = match function {
            RowFunction::Softmax => (0_u32, None),
            RowFunction::LogSoftmax => (1, None),
            RowFunction::SoftmaxGradient => (2, None),
            RowFunction::LogSoftmaxGradient => (3, None),
            RowFunction::Norm(norm) => (4, Some(norm)),
            RowFunction::NormGradient(norm) => (5, Some(norm)),
            RowFunction::NormWeightTerms(norm) => (6, Some(norm)),
        };
        let (centres, epsilon) = norm.map_or((0_u32, 0.0), |it| (it.centres.into(), it.epsilon));
        let ((groups, grid), out) = (Groups::over(shape), out.floats());
        // SAFETY: every array was checked against the shape.
        unsafe {
            launch!(
                self.module,
                grid,
                rowwise(code, centres, epsilon, groups, a, b, c, out)
            )
        }
    }

    /// With no `dy`, writes the losses to `out` and fills `log_sums`. With the losses' gradient as
    /// `dy`, reads `log_sums` and writes the logits' gradient, which may take their place.
    pub fn cross_entropy(
        &self,
        loss: &CrossEntropy,
        [logits, classes, log_sums]: [Span; 3],
        dy: Option<Span>,
        out: Span,
    ) -> Result<()> {
        let rows = &loss.shape[..1];
        logits.expect_floats(&loss.shape);
        assert_eq!(classes.bytes(), rows[0] * size_of::<i64>());
        log_sums.expect(rows);
        dy.inspect(|dy| dy.expect(rows));
        out.expect_floats(if dy.is_some() { &loss.shape } else { rows });
        let ((groups, grid), ignored) = (Groups::over(loss.shape), loss.ignored.unwrap_or(-1));
        let [logits, out] = [logits, out].map(Span::floats);
        let [classes, log_sums, dy] =
            [classes, log_sums, dy.unwrap_or_default()].map(|span| span.address);
        let smoothing = loss.smoothing;
        // SAFETY: every array was checked against the shape, and the kernel checks each class.
        unsafe {
            launch!(
                self.module,
                grid,
                cross_entropy(
                    groups, smoothing, ignored, logits, classes, log_sums, dy, out
                )
            )
        }
    }
}
