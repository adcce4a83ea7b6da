//! Convolution and its gradients, by cuDNN where it can and otherwise by our own kernels.
//!
//! A batch is taken in groups of samples: few enough for 32-bit indices, and for a watchdog.

mod around;
mod grouped;
mod own;
mod route;

use plimsoll_cpu::{Conv, ConvPass, Epilogue, PaddingMode};

use super::copies::{carve, room_for};
use super::{MAX_INDEX, pieces};
use crate::cudnn::{ALIGNMENT, written_by};
use crate::{Error, Format, Gpu, Result, Span};
use around::ColumnSums;

/// The most elements of an image that are reflected or converted at once, unless one sample has more.
const MAX_WRITTEN_OUT: usize = 1 << 25;

/// One pass over one group of samples. Of the three arrays, the pass reads two and writes one.
#[derive(Clone, Copy)]
struct Job<'a> {
    conv: Conv,
    pass: ConvPass,
    x: Span<'a>,
    weight: Span<'a>,
    y: Span<'a>,
    /// That of the forward pass or the input gradient.
    epilogue: Epilogue<Span<'a>>,
    bias_gradient: Option<Span<'a>>,
    /// Whether the gradients of the weight and the bias are added to what is there, as a later group's are.
    adds: bool,
}

impl<'a> Job<'a> {
    fn arrays(&self) -> [Span<'a>; 3] {
        [self.x, self.weight, self.y]
    }

    fn output(&self) -> Span<'a> {
        self.arrays()[written_by(self.pass)]
    }
}

/// A pass's two inputs and its result, as `x`, the weight and `y`.
fn by_role<T>(pass: ConvPass, [first, second, out]: [T; 3]) -> [T; 3] {
    match pass {
        ConvPass::Forward => [first, second, out],
        ConvPass::InputGradient => [out, second, first],
        ConvPass::WeightGradient => [first, out, second],
    }
}

/// The elements of one sample's input, of the weight, and of one sample's output.
fn sizes(conv: &Conv) -> [usize; 3] {
    let count = |[height, width]: [usize; 2], channels: usize| {
        height.saturating_mul(width).saturating_mul(channels)
    };
    [
        count(conv.in_size, conv.in_channels),
        count(
            conv.kernel,
            (conv.in_channels / conv.groups).saturating_mul(conv.out_channels),
        ),
        count(conv.out_size(), conv.out_channels),
    ]
}

/// Copies of the gradients of the weight and of the bias.
fn gradient_copies(conv: &Conv) -> [(usize, Format); 2] {
    [sizes(conv)[1], conv.out_channels].map(|len| (len, Format::F32))
}

/// The same convolution of an input whose reflection has been written out, if it has one.
fn written_out(conv: &Conv) -> Option<Conv> {
    (conv.padding_mode == PaddingMode::Reflect && conv.padding != [0, 0]).then(|| Conv {
        in_size: [0, 1].map(|axis| conv.in_size[axis] + 2 * conv.padding[axis]),
        padding: [0, 0],
        padding_mode: PaddingMode::Zeros,
        ..*conv
    })
}

impl Gpu {
    /// What one sample costs our own kernels, which is the least that a launch takes.
    pub fn conv_flops(conv: &Conv, pass: ConvPass) -> usize {
        own::flops_of_a_sample(conv, pass)
    }

    /// The scratch, within `most`, with which `pass` is expected to be fastest, given the formats
    /// of its two inputs, its result and its epilogue.
    pub fn conv_scratch(
        &self,
        conv: &Conv,
        pass: ConvPass,
        formats: [Format; 3],
        epilogue: Epilogue<Format>,
        most: usize,
    ) -> Result<usize> {
        if conv.batch == 0 {
            return Ok(0);
        }
        let formats = by_role(pass, formats);
        let group = Conv {
            batch: self.group_size(conv, pass, formats)?,
            ..*conv
        };
        let (mut room, mut adds) = (0, false);
        if pass == ConvPass::WeightGradient {
            let has_groups = group.batch < conv.batch;
            adds = has_groups || epilogue.addend.is_some();
            room += epilogue.bias.map_or(0, |_| ColumnSums::scratch(&group));
            if has_groups && epilogue.addend.is_some() {
                room += gradient_copies(conv)
                    .into_iter()
                    .map(room_for)
                    .sum::<usize>();
            }
        }
        let (most, fusion) = (
            most.saturating_sub(room),
            route::fusion(pass, formats, epilogue),
        );
        Ok(room
            + match self.route((&group, pass), formats, fusion, adds, most)? {
                Some(route) => route.scratch(),
                None => own::scratch(&group, pass, most),
            })
    }

    /// Runs one pass. The inputs are `[x, weight]` forward, `[dy, weight]` for the input's
    /// gradient and `[x, dy]` for the weight's. The bias and the weight's gradient are `f32`, and the rest may
    /// have any format.
    ///
    /// With the weight's gradient, a bias is a place for that one's. An addend is `out` itself, and both are then added to.
    pub fn conv(
        &self,
        conv: &Conv,
        pass: ConvPass,
        [first, second]: [Span; 2],
        epilogue: Epilogue<Span>,
        out: Span,
        scratch: Span,
    ) -> Result<()> {
        let [x, weight, y] = by_role(pass, [first, second, out]);
        let [x_size, weight_size, y_size] = sizes(conv);
        x.expect_floats(&[conv.batch, x_size]);
        weight.expect_floats(&[weight_size]);
        y.expect_floats(&[conv.batch, y_size]);
        let channels = if pass == ConvPass::InputGradient {
            conv.in_channels
        } else {
            conv.out_channels
        };
        epilogue.bias.inspect(|bias| bias.expect(&[channels]));
        epilogue
            .addend
            .inspect(|addend| addend.expect_floats(&[out.len()]));
        let mut job = Job {
            conv: *conv,
            pass,
            x,
            weight,
            y,
            epilogue,
            bias_gradient: None,
            adds: false,
        };
        if pass == ConvPass::WeightGradient {
            out.expect(&[weight_size]);
            job.epilogue = Epilogue::of_bias(None);
            (job.bias_gradient, job.adds) = (epilogue.bias, epilogue.addend.is_some());
        }
        if conv.batch == 0 {
            let mut made = [out]
                .into_iter()
                .chain(job.bias_gradient)
                .filter(|_| !job.adds);
            return made.try_for_each(|span| self.fill(0.0, span));
        }
        let group = self.group_size(conv, pass, job.arrays().map(Span::format))?;
        match job.adds && group < conv.batch {
            true => self.add_groups(job, group, scratch),
            false => self.convolve_groups(job, group, scratch),
        }
    }

    /// A shortage in a later group has the job tried again, so the totals change only at the end.
    fn add_groups(&self, job: Job, group: usize, mut scratch: Span) -> Result<()> {
        let [weight, bias] = gradient_copies(&job.conv).map(|copy| carve(&mut scratch, copy));
        let bias_gradient = job.bias_gradient.and(Some(bias));
        self.convolve_groups(
            Job {
                weight,
                bias_gradient,
                adds: false,
                ..job
            },
            group,
            scratch,
        )?;
        let sums = job
            .bias_gradient
            .map(|total| ColumnSums::of_rows(bias, total, true));
        let epilogue = Epilogue {
            addend: Some(job.weight),
            ..job.epilogue
        };
        self.finish(job, Some(weight), epilogue, sums.unwrap_or_default())
    }

    fn convolve_groups(&self, whole: Job, group: usize, scratch: Span) -> Result<()> {
        let of = |batch| Conv {
            batch,
            ..whole.conv
        };
        let (room, scratch) = scratch.split_at(
            whole
                .bias_gradient
                .map_or(0, |_| ColumnSums::scratch(&of(group))),
        );
        for samples in pieces(whole.conv.batch, group) {
            let elements = |all: Span| {
                let each = all.len() / whole.conv.batch;
                samples.start * each..samples.end * each
            };
            let job = Job {
                conv: of(samples.len()),
                x: whole.x.slice(elements(whole.x)),
                y: whole.y.slice(elements(whole.y)),
                epilogue: Epilogue {
                    addend: whole.epilogue.addend.map(|all| all.slice(elements(all))),
                    ..whole.epilogue
                },
                adds: whole.adds || (whole.pass == ConvPass::WeightGradient && samples.start > 0),
                ..whole
            };
            self.convolve_group(job, ColumnSums::for_bias(job, room), scratch)?;
        }
        Ok(())
    }

    fn convolve_group(&self, job: Job, sums: [ColumnSums; 2], scratch: Span) -> Result<()> {
        let (formats, Epilogue { bias, addend, .. }) =
            (job.arrays().map(Span::format), job.epilogue);
        let fusion = route::fusion(job.pass, formats, job.epilogue.map(Span::format))
            .filter(|_| bias.into_iter().chain(addend).all(route::is_aligned));
        // Each failure sets one of cuDNN's engines aside, so this ends.
        while let Some(route) = self.route(
            (&job.conv, job.pass),
            formats,
            fusion,
            job.adds,
            scratch.len(),
        )? && route.is_aligned(job, scratch)
        {
            if self.convolve_with_cudnn(&route, job, sums, scratch)? {
                return Ok(());
            }
        }
        self.prepare(job, None, sums[0])?;
        self.convolve_ourselves(job, bias, scratch)?;
        let epilogue = Epilogue {
            bias: None,
            ..job.epilogue
        };
        let finished = self.finish(job, None, epilogue, sums[1]);
        // The weight's total has changed, so the job cannot be tried again.
        if job.adds {
            self.insist(finished)
        } else {
            finished
        }
    }

    fn group_size(&self, conv: &Conv, pass: ConvPass, formats: [Format; 3]) -> Result<usize> {
        let [x, weight, y] = sizes(&written_out(conv).unwrap_or(*conv));
        if x.max(weight).max(y) > MAX_INDEX {
            return Err(Error::TooLarge(format!(
                "a sample or weight of over {MAX_INDEX} elements"
            )));
        }
        let most = self
            .items_in_a_launch(own::flops_of_a_sample(conv, pass))
            .min(MAX_INDEX / x.max(y).max(1));
        let copied = [
            (x, written_out(conv).is_some() || formats[0] != self.factors),
            (y, formats[2] != self.factors),
        ];
        let most = (copied.into_iter().filter(|&(_, is_copied)| is_copied))
            .fold(most, |most, (size, _)| {
                most.min(MAX_WRITTEN_OUT / size).max(1)
            });
        // Multiples of so many samples keep every group aligned.
        let unit = ALIGNMENT / formats[0].size().min(formats[2].size());
        Ok(conv.batch.min(if most >= unit {
            most / unit * unit
        } else {
            most
        }))
    }
}
