//! Convolution, its transpose and its weight's gradient. The gradients of each are the other two.

use plimsoll_cpu::{Conv, ConvPass};
use smallvec::SmallVec;

use super::conv_op::{Convolve, name};
use crate::tensor::{Call, Flow, is_composing};
use crate::{Axes, ConvOptions, DType, Error, IndexKind, RawTensor, Result, Tensor};

/// What follows a convolution in the same op. The CPU does it while the sums are in registers.
pub type Epilogue<'a> = plimsoll_cpu::Epilogue<&'a Tensor>;

#[crate::locate_errors]
impl Tensor {
    /// Convolves images `[n, in, h, w]` with a weight `[out, in / groups, kh, kw]` and adds a bias
    /// `[out]`.
    pub fn conv2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        conv2d(self, weight, Epilogue::of_bias(bias), options)
    }

    /// The transpose of [`conv2d`](Self::conv2d), with a weight `[in, out / groups, kh, kw]`.
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        conv_transpose2d(self, weight, Epilogue::of_bias(bias), options)
    }
}

/// [`Tensor::conv2d`] with any epilogue.
pub fn conv2d(
    images: &Tensor,
    weight: &Tensor,
    epilogue: Epilogue<'_>,
    options: &ConvOptions,
) -> Result<Tensor> {
    let conv = options.forward_geometry(images.dims()?, weight.dims()?)?;
    convolve(conv, ConvPass::Forward, [images, weight], epilogue)
}

/// [`Tensor::conv_transpose2d`] with any epilogue.
pub fn conv_transpose2d(
    images: &Tensor,
    weight: &Tensor,
    epilogue: Epilogue<'_>,
    options: &ConvOptions,
) -> Result<Tensor> {
    let conv = options.transposed_geometry(images.dims()?, weight.dims()?)?;
    let images = options.with_spare_strides(images)?;
    convolve(conv, ConvPass::InputGradient, [&images, weight], epilogue)
}

/// One pass of a convolution. Its operands are the images and the weight, the result's gradient and
/// the weight, or the images and the result's gradient.
pub fn convolve(
    conv: Conv,
    pass: ConvPass,
    operands: [&Tensor; 2],
    epilogue: Epilogue<'_>,
) -> Result<Tensor> {
    let Epilogue {
        bias,
        addend,
        slope,
    } = epilogue;
    // The gradient goes by the sign of the result, which a negative slope hides.
    if let Some(slope) = slope.filter(|&slope| slope < 0.0) {
        let epilogue = Epilogue {
            slope: None,
            ..epilogue
        };
        return convolve(conv, pass, operands, epilogue)?.leaky_relu(slope.into());
    }
    let [a, b] = [operands[0].standard()?, operands[1].standard()?];
    let inputs = SmallVec::<[_; 4]>::from_iter([&a, &b].into_iter().chain(addend).chain(bias));
    let settings = (Conv { batch: 0, ..conv }, slope, addend.is_some());
    let call = Call::new(name(pass), &inputs, &settings, |_| match pass {
        ConvPass::WeightGradient => Axes::whole().with(&[Some(0); 2], IndexKind::Summed),
        _ => Axes::whole().independent(&[Some(0), None, addend.map(|_| 0)], 0),
    });
    let result = launch(conv, pass, [a.raw(), b.raw()], epilogue)?;
    let saved = Saved {
        conv,
        pass,
        first: call.needs(1).then(|| a.clone()),
        second: call.needs(0).then(|| b.clone()),
        activation: slope.map(|slope| (slope, result.clone())),
        has_addend: addend.is_some(),
    };
    call.gives(result, move |g, to| saved.backward(g, to))
}

#[derive(Clone)]
struct Saved {
    conv: Conv,
    pass: ConvPass,
    /// Each operand, if the other needs a gradient.
    first: Option<Tensor>,
    second: Option<Tensor>,
    /// The slope and the result.
    activation: Option<(f32, RawTensor)>,
    has_addend: bool,
}

impl Saved {
    fn backward(self, mut g: Tensor, to: &mut Flow<'_>) -> Result<()> {
        use ConvPass::{Forward, InputGradient, WeightGradient};
        let Self {
            conv,
            pass,
            first,
            second,
            activation,
            has_addend,
        } = self;
        if let Some((slope, result)) = activation {
            g = g.through_leaky_relu(Tensor::at(to.node(), result), slope)?;
        }
        let run =
            |pass, operands: [&Tensor; 2]| convolve(conv, pass, operands, Epilogue::of_bias(None));
        let bias = 2 + usize::from(has_addend);
        // The weight goes first, so that the images are freed before their own gradient is made.
        if let Some(first) = first.filter(|_| to.wants(1)) {
            match pass {
                Forward if !is_composing() => {
                    add_weight_gradient(conv, [&first, &g], to.wants(bias).then_some(bias), to)?;
                    to.skip(bias);
                }
                InputGradient if !is_composing() => {
                    add_weight_gradient(conv, [&g, &first], None, to)?
                }
                Forward => to.give(1, |_| run(WeightGradient, [&first, &g]))?,
                InputGradient => to.give(1, |_| run(WeightGradient, [&g, &first]))?,
                WeightGradient => to.give(1, |_| run(Forward, [&first, &g]))?,
            }
        }
        to.give(bias, |bias| g.sum_of(&[0, 2, 3])?.reshape(&bias.shape))?;
        if let Some(second) = second {
            to.add_to(0, |so_far, _| {
                let (pass, operands) = match pass {
                    Forward => (InputGradient, [&g, &second]),
                    InputGradient => (Forward, [&g, &second]),
                    WeightGradient => (InputGradient, [&second, &g]),
                };
                let addend = so_far.as_ref();
                convolve(
                    conv,
                    pass,
                    operands,
                    Epilogue {
                        addend,
                        ..Epilogue::of_bias(None)
                    },
                )
            })?;
        }
        if has_addend {
            to.give(2, |_| Ok(g))
        } else {
            Ok(())
        }
    }
}

/// Adds to the gradients so far of the weight, and of a bias at this place, in the one op that finds them.
fn add_weight_gradient(
    conv: Conv,
    images: [&Tensor; 2],
    bias: Option<usize>,
    to: &mut Flow<'_>,
) -> Result<()> {
    let op = Convolve {
        has_bias: bias.is_some(),
        ..Convolve::new(conv, ConvPass::WeightGradient, DType::F32)
    };
    let (device, images) = (images[0].device(), images.map(Tensor::raw));
    let totals = match (to.take_total(1), bias) {
        (Some(total), _) => {
            let by_bias = bias.map(|bias| {
                (to.take_total(bias))
                    .map_or_else(|| Tensor::zeros(&[conv.out_channels], device), Ok)
            });
            let prepared =
                |total: Result<Tensor>| total?.into_dtype(DType::F32)?.into_raw().standard();
            let mut totals = [Ok(total)]
                .into_iter()
                .chain(by_bias)
                .map(prepared)
                .collect::<Result<Vec<_>>>()?;
            if conv.batch > 0 {
                op.add_to(images, &mut Vec::from_iter(&mut totals))?;
            }
            totals
        }
        (None, Some(_)) => op.apply::<2>(images.into_iter())?.into(),
        (None, None) => op.apply::<1>(images.into_iter())?.into(),
    };
    let mut places = [1].into_iter().chain(bias).zip(totals);
    places.try_for_each(|(place, total)| to.give(place, |_| Ok(Tensor::from_raw(total))))
}

fn launch(
    conv: Conv,
    pass: ConvPass,
    operands: [&RawTensor; 2],
    epilogue: Epilogue<'_>,
) -> Result<RawTensor> {
    let (device, slope) = (operands[0].device(), epilogue.slope);
    let [bias, addend] = [epilogue.bias, epilogue.addend].map(|term| term.map(Tensor::raw));
    let dtype = match pass {
        ConvPass::WeightGradient => DType::F32,
        _ => device.product_dtype(operands),
    };
    let plain = Convolve {
        has_bias: bias.is_some(),
        ..Convolve::new(conv, pass, dtype)
    };
    let [.., shape] = plain.shapes();
    if let Some(stray) = addend
        .map(RawTensor::shape)
        .filter(|&addend| addend != shape)
    {
        return Err(Error::Shape(format!(
            "the addend is {stray:?}, but the result is {shape:?}"
        )));
    }
    let (inputs, dtype) = (
        operands.into_iter().chain(bias),
        addend.map_or(dtype, |addend| dtype.promoted(addend.dtype())),
    );
    let fused = Convolve {
        dtype,
        has_addend: addend.is_some(),
        slope,
        ..plain
    };
    fused.apply(inputs.chain(addend)).map(|[result]| result)
}
