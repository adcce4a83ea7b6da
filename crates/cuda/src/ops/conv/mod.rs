//! Convolution and its gradients, by cuDNN where it can and otherwise by our own kernels.
//!
//! A batch is taken in groups of samples: few enough for 32-bit indices, and for a watchdog.

mod cudnn;
mod descriptors;
mod own;

pub(crate) use cudnn::Cudnn;

use plimsoll_cpu::{Conv, ConvPass, PaddingMode};

use super::{MAX_INDEX, pieces};
use crate::{Error, Gpu, Result, Span, Strided};

/// The most elements of reflected input that are written out at once, unless one sample has more.
const MAX_WRITTEN_OUT: usize = 1 << 25;

/// One pass over one group of samples. Of the three arrays, the pass reads two and writes one.
#[derive(Clone, Copy)]
struct Job<'a> {
    conv: Conv,
    pass: ConvPass,
    x: Span<'a>,
    weight: Span<'a>,
    y: Span<'a>,
    /// Whether the result is added to what is there, as a later group's weight gradient is.
    adds: bool,
}

impl<'a> Job<'a> {
    fn output(&self) -> Span<'a> {
        match self.pass {
            ConvPass::Forward => self.y,
            ConvPass::InputGradient => self.x,
            ConvPass::WeightGradient => self.weight,
        }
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
            conv.in_channels.saturating_mul(conv.out_channels),
        ),
        count(conv.out_size(), conv.out_channels),
    ]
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

/// The scratch for that input. What follows it stays aligned for cuDNN.
fn padding_scratch(conv: &Conv) -> usize {
    written_out(conv).map_or(0, |padded| {
        (conv.batch * sizes(&padded)[0]).next_multiple_of(64)
    })
}

impl Gpu {
    /// The scratch, within `most`, with which `pass` is expected to be fastest.
    pub fn conv_scratch(&self, conv: &Conv, pass: ConvPass, most: usize) -> Result<usize> {
        if conv.batch == 0 {
            return Ok(0);
        }
        let group = Conv {
            batch: self.group_size(conv, pass)?,
            ..*conv
        };
        Ok(match self.cudnn_choice(&group, pass, most)? {
            Some((_, choice)) => padding_scratch(&group) + choice.workspace,
            None => own::scratch(&group, pass, most),
        })
    }

    /// Runs one pass. The inputs are `[x, weight]` forward, `[dy, weight]` for the input's
    /// gradient and `[x, dy]` for the weight's. The first two may add a `bias` to each channel.
    pub fn conv(
        &self,
        conv: &Conv,
        pass: ConvPass,
        [first, second]: [Span; 2],
        bias: Option<Span>,
        out: Span,
        scratch: Span,
    ) -> Result<()> {
        let ([x, weight, y], channels) = match pass {
            ConvPass::Forward => ([first, second, out], conv.out_channels),
            ConvPass::InputGradient => ([out, second, first], conv.in_channels),
            ConvPass::WeightGradient => ([first, out, second], 0),
        };
        let [x_size, weight_size, y_size] = sizes(conv);
        x.expect(&[conv.batch, x_size]);
        weight.expect(&[weight_size]);
        y.expect(&[conv.batch, y_size]);
        bias.inspect(|bias| bias.expect(&[channels]));
        if conv.batch == 0 {
            return self.fill(0.0, out);
        }
        let whole = Job {
            conv: *conv,
            pass,
            x,
            weight,
            y,
            adds: false,
        };
        let bias = bias.filter(|bias| !bias.is_empty());
        // Each failure sets one of cuDNN's algorithms aside, so this ends.
        while !self.convolve_in_groups(whole, bias, scratch)? {}
        Ok(())
    }

    /// Returns false if cuDNN failed, which may have spoilt the sum of the earlier groups.
    fn convolve_in_groups(&self, whole: Job, bias: Option<Span>, scratch: Span) -> Result<bool> {
        let (
            Job {
                conv, pass, x, y, ..
            },
            [x_size, _, y_size],
        ) = (whole, sizes(&whole.conv));
        for samples in pieces(conv.batch, self.group_size(&conv, pass)?) {
            let job = Job {
                conv: Conv {
                    batch: samples.len(),
                    ..conv
                },
                x: x.slice(samples.start * x_size..samples.end * x_size),
                y: y.slice(samples.start * y_size..samples.end * y_size),
                adds: pass == ConvPass::WeightGradient && samples.start > 0,
                ..whole
            };
            // cuDNN's fast kernels assume aligned arrays.
            let is_aligned = [job.x, job.weight, job.y, scratch].map(Span::is_aligned) == [true; 4];
            let chosen = self.cudnn_choice(&job.conv, pass, scratch.len())?;
            let Some((cudnn, choice)) = chosen.filter(|_| is_aligned) else {
                self.convolve_ourselves(job, bias, scratch)?;
                continue;
            };
            if !self.convolve_with_cudnn(cudnn, &choice, job, scratch)? {
                return Ok(false);
            }
            if let Some(data) = bias {
                let shape = [job.output().len() / data.len(), data.len()];
                self.accumulate(
                    &shape,
                    Strided {
                        data,
                        strides: &[0, 1],
                    },
                    job.output(),
                )?;
            }
        }
        Ok(true)
    }

    fn group_size(&self, conv: &Conv, pass: ConvPass) -> Result<usize> {
        let [x, weight, y] = sizes(&written_out(conv).unwrap_or(*conv));
        if x.max(weight).max(y) > MAX_INDEX {
            return Err(Error::TooLarge(format!(
                "a sample or weight of over {MAX_INDEX} elements"
            )));
        }
        let most = self
            .items_in_a_launch(own::flops_of_a_sample(conv, pass))
            .min(MAX_INDEX / x.max(y).max(1));
        let most = written_out(conv).map_or(most, |_| most.min(MAX_WRITTEN_OUT / x).max(1));
        // Multiples of four samples keep every group aligned.
        Ok(conv.batch.min(if most >= 4 { most / 4 * 4 } else { most }))
    }

    /// cuDNN's best algorithm that fits in `scratch` elements, beside any written-out input.
    fn cudnn_choice(
        &self,
        conv: &Conv,
        pass: ConvPass,
        scratch: usize,
    ) -> Result<Option<(&Cudnn, cudnn::Choice)>> {
        let (Ok(cudnn), Some(most)) = (&self.cudnn, scratch.checked_sub(padding_scratch(conv)))
        else {
            return Ok(None);
        };
        let choice = cudnn.choose(&written_out(conv).unwrap_or(*conv), pass, most)?;
        Ok(choice.map(|choice| (cudnn, choice)))
    }

    /// Returns whether cuDNN did the job.
    fn convolve_with_cudnn(
        &self,
        cudnn: &Cudnn,
        choice: &cudnn::Choice,
        job: Job,
        scratch: Span,
    ) -> Result<bool> {
        let (padded, workspace) = scratch.split_at(padding_scratch(&job.conv));
        let Some(conv) = written_out(&job.conv) else {
            return cudnn.run(choice, job, workspace);
        };
        let padded = padded.slice(0..conv.batch * sizes(&conv)[0]);
        if job.pass != ConvPass::InputGradient {
            self.reflect(job, padded)?;
        }
        let done = cudnn.run(
            choice,
            Job {
                conv,
                x: padded,
                ..job
            },
            workspace,
        )?;
        if done && job.pass == ConvPass::InputGradient {
            self.fold_reflection(job, padded)?;
        }
        Ok(done)
    }
}
