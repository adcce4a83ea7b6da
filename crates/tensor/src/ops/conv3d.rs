//! Convolution of volumes, its transpose and its weight's gradient. The gradients of each are the other two.

use plimsoll_cpu::{Conv, ConvPass};

use super::conv::Epilogue;
use super::conv3d_op::ConvolveVolumes;
use super::depth_window::DepthWindow;
use crate::tensor::Call;
use crate::{Axes, ConvOptions, Error, IndexKind, PadWith, PaddingMode, Result, Tensor};

type Geometry = fn(&ConvOptions, [usize; 4], [usize; 4]) -> Result<Conv>;

#[crate::locate_errors]
impl Tensor {
    /// Convolves volumes `[n, in, d, h, w]` with a weight `[out, in / groups, kd, kh, kw]` and adds a bias `[out]`.
    pub fn conv3d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions<3>,
    ) -> Result<Self> {
        conv3d(self, weight, Epilogue::of_bias(bias), options)
    }

    /// The transpose of [`conv3d`](Self::conv3d), with a weight `[in, out / groups, kd, kh, kw]`.
    pub fn conv_transpose3d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions<3>,
    ) -> Result<Self> {
        conv_transpose3d(self, weight, Epilogue::of_bias(bias), options)
    }
}

/// [`Tensor::conv3d`] with any epilogue.
pub fn conv3d(
    x: &Tensor,
    weight: &Tensor,
    epilogue: Epilogue<'_>,
    options: &ConvOptions<3>,
) -> Result<Tensor> {
    named(x, weight, || {
        let window = Window::of(x, weight, options, ConvOptions::forward_geometry)?;
        if let (PaddingMode::Reflect, padding @ 1..) = (options.padding_mode, options.padding[0]) {
            let mut options = *options;
            options.padding[0] = 0;
            return conv3d(
                &x.pad(&[0, 0, 0, 0, padding, padding], PadWith::Reflect)?,
                weight,
                epilogue,
                &options,
            );
        }
        finished(
            window.pass(ConvPass::Forward, [x, weight], epilogue.bias)?,
            epilogue,
        )
    })
}

/// [`Tensor::conv_transpose3d`] with any epilogue.
pub fn conv_transpose3d(
    x: &Tensor,
    weight: &Tensor,
    epilogue: Epilogue<'_>,
    options: &ConvOptions<3>,
) -> Result<Tensor> {
    named(x, weight, || {
        let window = Window::of(x, weight, options, ConvOptions::transposed_geometry)?;
        let operands = [&options.with_spare_strides(x)?, weight];
        finished(
            window.pass(ConvPass::InputGradient, operands, epilogue.bias)?,
            epilogue,
        )
    })
}

fn named(x: &Tensor, weight: &Tensor, run: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    run().map_err(|error| {
        error.context(format_args!(
            "3-d convolution of {:?} by {:?}",
            x.shape(),
            weight.shape()
        ))
    })
}

fn finished(y: Tensor, Epilogue { addend, slope, .. }: Epilogue<'_>) -> Result<Tensor> {
    let y = match addend.map(|addend| (addend, addend.shape())) {
        Some((_, stray)) if stray != y.shape() => {
            return Err(Error::Shape(format!(
                "the addend is {stray:?}, but the result is {:?}",
                y.shape()
            )));
        }
        Some((addend, _)) => (y + addend)?,
        None => y,
    };
    slope.map_or(Ok(y.clone()), |slope| y.leaky_relu(slope.into()))
}

/// How the window moves within a slice, and through the slices.
#[derive(Clone, Copy, Debug)]
struct Window {
    planar: Conv,
    depth: DepthWindow,
}

impl Window {
    fn of(
        x: &Tensor,
        weight: &Tensor,
        options: &ConvOptions<3>,
        geometry: Geometry,
    ) -> Result<Self> {
        let ([_, channels, depth, height, width], [first, second, taps, rows, columns]) =
            (x.dims()?, weight.dims()?);
        let planar = geometry(
            &options.along([Some(1), Some(2)]),
            [1, channels, height, width],
            [first, second, rows, columns],
        )?;
        let deep = geometry(
            &options.along([Some(0), None]),
            [1, channels, depth, 1],
            [first, second, taps, 1],
        )?;
        Ok(Self {
            planar,
            depth: DepthWindow::of(&deep),
        })
    }

    /// Its operands are those of the same pass over images.
    fn pass(self, pass: ConvPass, operands: [&Tensor; 2], bias: Option<&Tensor>) -> Result<Tensor> {
        use ConvPass::{Forward, InputGradient, WeightGradient};
        let op = ConvolveVolumes::new(
            self.planar,
            self.depth,
            pass,
            operands.map(Tensor::raw),
            bias.is_some(),
        );
        let inputs = Vec::from_iter(operands.into_iter().chain(bias));
        let call = Call::new("3-d convolution", &inputs, &(self, pass), |_| match pass {
            WeightGradient => Axes::whole().with(&[Some(0); 2], IndexKind::Summed),
            _ => Axes::whole().independent(&[Some(0)], 0),
        });
        let [a, b] = [op.laid_out(0, operands[0])?, op.laid_out(1, operands[1])?];
        let bias = bias.map(|bias| bias.raw().standard()).transpose()?;
        let [result] = (a.device()).apply(
            op,
            &Vec::from_iter([a.raw(), b.raw()].into_iter().chain(&bias)),
        )?;
        // A weight is known by its storage while the samples are followed, and its copy would only take room.
        let b = if pass == WeightGradient {
            b
        } else {
            operands[1].clone()
        };
        let (first, second) = (call.needs(1).then_some(a), call.needs(0).then_some(b));
        call.gives(result, move |g, to| {
            // The weight goes first, so that the volumes are freed before their own gradient is made.
            if let Some(first) = first {
                to.give(1, |_| match pass {
                    Forward => self.pass(WeightGradient, [&first, &g], None),
                    InputGradient => self.pass(WeightGradient, [&g, &first], None),
                    WeightGradient => self.pass(Forward, [&first, &g], None),
                })?;
            }
            to.give(2, |bias| g.sum_of(&[0, 2, 3, 4])?.reshape(&bias.shape))?;
            second.map_or(Ok(()), |second| {
                to.give(0, |_| match pass {
                    Forward => self.pass(InputGradient, [&g, &second], None),
                    InputGradient => self.pass(Forward, [&g, &second], None),
                    WeightGradient => self.pass(InputGradient, [&second, &g], None),
                })
            })
        })
    }
}
