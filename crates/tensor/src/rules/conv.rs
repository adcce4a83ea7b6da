use std::sync::{Arc, Mutex};

use crate::graph::Edge;
use crate::tensor::Call;
use crate::{
    Axes, Binary, ConvWindow, Epilogue, Error, PaddingMode, RawTensor, Result, Tensor, lock,
};

/// How a convolution's window moves. The default is stride 1, no padding, no dilation and one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConvOptions {
    /// The step between windows, down and across.
    pub stride: [usize; 2],
    /// Pixels added above and below, and left and right.
    pub padding: [usize; 2],
    /// What those pixels hold. A transposed convolution takes only zeros.
    pub padding_mode: PaddingMode,
    /// Rows and columns added to the end of a transposed convolution's output.
    pub output_padding: [usize; 2],
    /// The distance between the pixels that a window reads, down and across.
    pub dilation: [usize; 2],
    /// Equal sets of channels that are convolved apart. With one for each channel it is depthwise.
    pub groups: usize,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self {
            stride: [1; 2],
            padding: [0; 2],
            padding_mode: PaddingMode::Zeros,
            output_padding: [0; 2],
            dilation: [1; 2],
            groups: 1,
        }
    }
}

impl ConvOptions {
    fn window(&self) -> ConvWindow {
        ConvWindow {
            stride: self.stride,
            padding: self.padding,
            padding_mode: self.padding_mode,
            dilation: self.dilation,
            groups: self.groups,
        }
    }
}

/// What follows a convolution in the same op, in this order.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConvEpilogue<'a> {
    /// A term for each channel.
    pub bias: Option<&'a Tensor>,
    /// A term of the result's shape.
    pub addend: Option<&'a Tensor>,
    /// The slope of a leaky ReLU.
    pub slope: Option<f64>,
}

impl<'a> ConvEpilogue<'a> {
    pub(super) fn of_bias(bias: Option<&'a Tensor>) -> Self {
        Self {
            bias,
            ..Self::default()
        }
    }

    /// The gradient goes by the sign of the result, which a negative slope hides.
    fn fused_slope(self) -> Option<f32> {
        self.slope
            .filter(|&slope| slope >= 0.0)
            .map(|slope| slope as f32)
    }

    fn raw(self) -> Epilogue<'a> {
        Epilogue {
            bias: self.bias.map(Tensor::raw),
            addend: self.addend.map(Tensor::raw),
            slope: self.fused_slope(),
        }
    }

    fn call(self, op: &'static str, operands: [&Tensor; 2], options: &ConvOptions) -> Call {
        let inputs = Vec::from_iter(operands.into_iter().chain(self.addend).chain(self.bias));
        Call::new(op, &inputs, &(options, self.slope), |_| {
            Axes::whole().independent(&[Some(0), None, self.addend.map(|_| 0)], 0)
        })
    }

    /// The result `y`, given the rules of the weight, the bias and the input.
    fn derive(self, call: Call, y: RawTensor, rules: [Option<Edge>; 3]) -> Result<Tensor> {
        let by_addend = self.addend.and_then(|addend| addend.spending_rule(Ok));
        // With an activation the sum is never stored, but its node lets all rules share one gradient.
        let sum = call.gives(y.clone(), rules.into_iter().chain([by_addend]))?;
        match (self.fused_slope(), self.slope) {
            (Some(slope), _) => {
                let signs = y.clone();
                let rule = sum.spending_rule(move |g| {
                    g.into_zip(Binary::LeakyReluGradient { slope }, &signs)
                });
                Call::elementwise("relu", &[&sum], &slope).gives(y, [rule])
            }
            (None, Some(slope)) => sum.leaky_relu(slope),
            (None, None) => Ok(sum),
        }
    }
}

impl Tensor {
    /// Convolves images `[n, in, h, w]` with a weight `[out, in / groups, kh, kw]` and adds a bias
    /// `[out]`.
    pub fn conv2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        self.conv2d_then(weight, ConvEpilogue::of_bias(bias), options)
    }

    /// The transpose of [`conv2d`](Self::conv2d), with a weight `[in, out / groups, kh, kw]`.
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        self.conv_transpose2d_then(weight, ConvEpilogue::of_bias(bias), options)
    }

    #[doc(hidden)]
    pub fn conv2d_then(
        &self,
        weight: &Self,
        epilogue: ConvEpilogue<'_>,
        options: &ConvOptions,
    ) -> Result<Self> {
        if options.output_padding != [0; 2] {
            return Err(Error::Input(
                "only a transposed convolution takes output padding".into(),
            ));
        }
        let ([_, _, size @ ..], [_, _, kernel @ ..]) = (self.dims::<4>()?, weight.dims::<4>()?);
        let call = epilogue.call("convolution", [self, weight], options);
        let (x, w, window) = (
            self.raw().standard()?,
            weight.raw().standard()?,
            options.window(),
        );
        let y = x.conv(&w, epilogue.raw(), window)?;
        // The weight's rule goes first, so that `x` is freed before the input's gradient is made.
        // It may find the bias's gradient on the way, and then leaves it here.
        let found = Arc::new(Mutex::new(None));
        let for_bias = Arc::downgrade(&found);
        let by_weight = weight.rule(move |g| {
            let Some(for_bias) = for_bias.upgrade() else {
                return g.conv_weight_gradient(&x, kernel, window);
            };
            let by_weight;
            (by_weight, *lock(&for_bias)) = g.conv_weight_and_bias_gradients(&x, kernel, window)?;
            Ok(by_weight)
        });
        let by_bias = epilogue.bias.and_then(|bias| {
            bias.rule(move |g| {
                lock(&found)
                    .take()
                    .map_or_else(|| sum_of_each_channel(g), Ok)
            })
        });
        let by_input =
            self.rule(move |g| g.conv_input_gradient(&w, Epilogue::default(), size, window));
        epilogue.derive(call, y, [by_weight, by_bias, by_input])
    }

    #[doc(hidden)]
    pub fn conv_transpose2d_then(
        &self,
        weight: &Self,
        epilogue: ConvEpilogue<'_>,
        options: &ConvOptions,
    ) -> Result<Self> {
        if options.padding_mode != PaddingMode::Zeros {
            return Err(Error::Input(
                "a transposed convolution pads only with zeros".into(),
            ));
        }
        let ([_, _, size @ ..], [_, _, kernel @ ..]) = (self.dims::<4>()?, weight.dims::<4>()?);
        let window = options.window();
        let out_size = window.transposed_size(size, kernel, options.output_padding)?;
        // With dilation, output padding can span whole strides. They are those of more input, of zeros.
        let (extra, stride) = (options.output_padding, options.stride);
        if let Some(axis) = (0..2).find(|&axis| (1..=extra[axis]).contains(&stride[axis])) {
            let (mut shape, mut options) = (self.dims::<4>()?, *options);
            shape[2 + axis] = extra[axis] / stride[axis];
            options.output_padding[axis] %= stride[axis];
            let zeros = Self::zeros(&shape, self.device())?.to_dtype(self.dtype())?;
            let longer = Self::concat(&[self.clone(), zeros], 2 + axis)?;
            return longer.conv_transpose2d_then(weight, epilogue, &options);
        }
        let call = epilogue.call("transposed convolution", [self, weight], options);
        let (x, w) = (self.raw().standard()?, weight.raw().standard()?);
        let y = x.conv_input_gradient(&w, epilogue.raw(), out_size, window)?;
        let by_weight = weight.rule(move |g| x.conv_weight_gradient(g, kernel, window));
        let by_bias = epilogue
            .bias
            .and_then(|bias| bias.rule(sum_of_each_channel));
        let by_input = self.rule(move |g| g.conv(&w, Epilogue::default(), window));
        epilogue.derive(call, y, [by_weight, by_bias, by_input])
    }
}

fn sum_of_each_channel(g: &RawTensor) -> Result<RawTensor> {
    g.sum_over(&[0, 2, 3], 1.0)?.reshape(&g.shape()[1..2])
}
