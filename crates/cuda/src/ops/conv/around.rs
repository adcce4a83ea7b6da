//! What comes before and after a convolution's products, in a launch each: the reflection that cuDNN lacks, the
//! epilogue, and the bias's gradient.

use plimsoll_cpu::{ConvPass, Epilogue, Matrices};

use super::Job;
use super::own::Conv;
use crate::module::{launch, threads_for};
use crate::ops::copies::room_for;
use crate::ops::reduce::Columns;
use crate::ops::{Divisor, pack, wide};
use crate::span::Floats;
use crate::{Format, Gpu, Result, Span};

/// Sums that go along with another launch. The default is none.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct ColumnSums {
    columns: Columns,
    x: Floats,
    out: u64,
    thread_blocks: u32,
    adds: u32,
}

impl ColumnSums {
    fn new(shape: Matrices, x: Span, out: Span, adds: bool) -> Self {
        let (columns, [thread_blocks, _]) = Columns::over(shape, [&[x], &[], &[out]]);
        Self {
            columns,
            x: x.floats(),
            out: out.address,
            thread_blocks: thread_blocks as u32,
            adds: adds.into(),
        }
    }

    /// Those of all the `rows`, each as long as `out`.
    pub fn of_rows(rows: Span, out: Span, adds: bool) -> Self {
        let (len, inner) = (rows.len() / out.len(), out.len());
        Self::new(
            Matrices::in_blocks([1, len, inner], 0, len),
            rows,
            out,
            adds,
        )
    }

    /// What the launch before a job and the one after it do for the bias's gradient. Only the second adds to
    /// it, since the job may be tried again.
    pub fn for_bias(job: Job, room: Span) -> [Self; 2] {
        let (Some(out), none) = (job.bias_gradient, Self::default()) else {
            return Default::default();
        };
        match gradients(&job.conv) {
            shape if shape.blocks() > 1 => {
                let blocks = room.slice(0..shape.blocks() * shape.inner);
                [
                    Self::new(shape, job.y, blocks, false),
                    Self::of_rows(blocks, out, job.adds),
                ]
            }
            _ if job.adds => [none, Self::of_rows(job.y, out, true)],
            _ => [Self::of_rows(job.y, out, false), none],
        }
    }

    /// The room that those take, for up to the batch's samples.
    pub fn scratch(conv: &plimsoll_cpu::Conv) -> usize {
        let shape = gradients(conv);
        room_for((shape.blocks() * shape.inner, Format::F32))
    }

    fn grid(&self, count: usize, wide: u32) -> [usize; 2] {
        [
            self.thread_blocks as usize + threads_for(count / pack(wide))[0],
            1,
        ]
    }
}

/// The output's gradient, with a row for each pixel.
fn gradients(conv: &plimsoll_cpu::Conv) -> Matrices {
    let [height, width] = conv.out_size();
    Gpu::matrices([1, conv.batch * height * width, conv.out_channels])
}

#[repr(C)]
struct Finish {
    made: Floats,
    addend: Floats,
    out: Floats,
    bias: u64,
    channels: Divisor,
    count: u32,
    wide: u32,
    folds: u32,
    slope: f32,
}

impl Gpu {
    /// Makes the sums, and writes out the job's input with its reflection if there is a place for that.
    pub(super) fn prepare(&self, job: Job, padded: Option<Span>, sums: ColumnSums) -> Result<()> {
        let padded = padded.unwrap_or_default();
        let (count, wide) = (padded.len(), wide(job.conv.in_channels, &[job.x, padded]));
        let (grid, conv) = (sums.grid(count, wide), Conv::new(&job.conv));
        // SAFETY: `conv` checked the input, `padded` has the size of its reflection, and the sums were checked.
        unsafe {
            launch!(
                self.module,
                grid,
                conv_prepare(
                    sums,
                    conv,
                    count as u32,
                    wide,
                    job.x.floats(),
                    padded.floats()
                )
            )
        }
    }

    /// Makes the sums, and the job's output from what was `made` of it, if not that itself. A longer one is the
    /// gradient of the input's reflection.
    pub(super) fn finish(
        &self,
        job: Job,
        made: Option<Span>,
        epilogue: Epilogue<Span>,
        sums: ColumnSums,
    ) -> Result<()> {
        let (
            out,
            Epilogue {
                bias,
                addend,
                slope,
            },
        ) = (job.output(), epilogue);
        let is_done = made.or(bias).or(addend).is_none() && slope.is_none();
        let channels = match job.pass {
            ConvPass::Forward => job.conv.out_channels,
            ConvPass::InputGradient => job.conv.in_channels,
            ConvPass::WeightGradient => out.len(),
        };
        let (made, [bias, addend]) = (
            made.unwrap_or(out),
            [bias, addend].map(Option::unwrap_or_default),
        );
        let finish = Finish {
            made: made.floats(),
            addend: addend.floats(),
            out: out.floats(),
            bias: bias.address,
            channels: Divisor::new(channels),
            count: if is_done { 0 } else { out.len() as u32 },
            wide: wide(channels, &[made, addend, out, bias]),
            folds: (made.len() > out.len()).into(),
            slope: slope.unwrap_or(1.0),
        };
        let (grid, conv) = (
            sums.grid(finish.count as usize, finish.wide),
            Conv::new(&job.conv),
        );
        // SAFETY: `conv` checked the output and the epilogue, `made` has the size of either, and the sums were checked.
        unsafe { launch!(self.module, grid, conv_finish(sums, conv, finish)) }
    }
}
