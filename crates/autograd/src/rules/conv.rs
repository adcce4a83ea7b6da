use plimsoll_tensor::{ConvWindow, Error, Result};

use crate::Tensor;
use crate::graph::Edge;

/// What lies beyond an image's edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaddingMode {
    /// Zeros.
    #[default]
    Zeros,
    /// The image mirrored about its edge pixels.
    Reflect,
}

/// How a convolution's window moves. The default is stride 1 and no padding.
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
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self {
            stride: [1; 2],
            padding: [0; 2],
            padding_mode: PaddingMode::Zeros,
            output_padding: [0; 2],
        }
    }
}

impl ConvOptions {
    fn window(&self) -> ConvWindow {
        let padding_mode = match self.padding_mode {
            PaddingMode::Zeros => plimsoll_tensor::PaddingMode::Zeros,
            PaddingMode::Reflect => plimsoll_tensor::PaddingMode::Reflect,
        };
        ConvWindow {
            stride: self.stride,
            padding: self.padding,
            padding_mode,
        }
    }
}

impl Tensor {
    /// Convolves images `[n, in, h, w]` with a weight `[out, in, kh, kw]` and adds a bias `[out]`.
    pub fn conv2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        if options.output_padding != [0; 2] {
            return Err(Error::Input(
                "only a transposed convolution takes output padding".into(),
            ));
        }
        let ([_, _, size @ ..], [_, _, kernel @ ..]) = (self.dims::<4>()?, weight.dims::<4>()?);
        let (x, w, window) = (
            self.raw().standard()?,
            weight.raw().standard()?,
            options.window(),
        );
        let y = x.conv(&w, bias.map(Self::raw), window)?;
        // The weight's rule goes first, so that `x` is freed before the input's gradient is made.
        let by_weight = weight.rule(move |g| g.conv_weight_gradient(&x, kernel, window));
        let by_input = self.rule(move |g| g.conv_input_gradient(&w, None, size, window));
        Ok(Self::derived(
            y,
            [by_weight, bias.and_then(Self::bias_rule), by_input],
        ))
    }

    /// The transpose of [`conv2d`](Self::conv2d), with a weight `[in, out, kh, kw]`.
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        if options.padding_mode != PaddingMode::Zeros {
            return Err(Error::Input(
                "a transposed convolution pads only with zeros".into(),
            ));
        }
        let ([_, _, size @ ..], [_, _, kernel @ ..]) = (self.dims::<4>()?, weight.dims::<4>()?);
        let (x, w, window) = (
            self.raw().standard()?,
            weight.raw().standard()?,
            options.window(),
        );
        let out_size = window.transposed_size(size, kernel, options.output_padding)?;
        let y = x.conv_input_gradient(&w, bias.map(Self::raw), out_size, window)?;
        let by_weight = weight.rule(move |g| x.conv_weight_gradient(g, kernel, window));
        let by_input = self.rule(move |g| g.conv(&w, None, window));
        Ok(Self::derived(
            y,
            [by_weight, bias.and_then(Self::bias_rule), by_input],
        ))
    }

    fn bias_rule(&self) -> Option<Edge> {
        self.rule(|g| g.sum_over(&[0, 2, 3], 1.0)?.reshape(&g.shape()[1..2]))
    }
}
