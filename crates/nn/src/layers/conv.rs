use plimsoll_autograd::{ConvEpilogue, ConvOptions, Label, PaddingMode, Parameter, Tensor};
use plimsoll_tensor::{Device, Result};

use super::weight_and_bias;
use crate::{Layer, Module};

/// A convolution over images, with its padding built in. It can take on the sum and the activation
/// that follow it, which saves passes over memory.
#[derive(Debug, Module)]
pub struct Conv2d {
    /// `[out_channels, in_channels, kernel, kernel]`.
    pub weight: Parameter,
    /// `[out_channels]`.
    pub bias: Option<Parameter>,
    #[module(skip)]
    options: ConvOptions,
    slope: Option<f64>,
    label: Label,
}

/// The transpose of a [`Conv2d`], which enlarges images by its stride.
#[derive(Debug, Module)]
pub struct ConvTranspose2d {
    /// `[in_channels, out_channels, kernel, kernel]`.
    pub weight: Parameter,
    /// `[out_channels]`.
    pub bias: Option<Parameter>,
    #[module(skip)]
    options: ConvOptions,
    slope: Option<f64>,
    label: Label,
}

/// What both layers share. They differ in the op, and in the order of the weight's channel axes.
macro_rules! convolution {
    ($layer:ident, $op:ident, $weight_channels:expr) => {
        impl $layer {
            /// A square kernel with a bias, stride 1 and no padding.
            pub fn new(
                in_channels: usize,
                out_channels: usize,
                kernel: usize,
                device: &Device,
            ) -> Result<Self> {
                let [first, second] = $weight_channels(in_channels, out_channels);
                let (weight, bias) =
                    weight_and_bias(&[first, second, kernel, kernel], out_channels, device)?;
                Ok(Self {
                    weight,
                    bias,
                    options: ConvOptions::default(),
                    slope: None,
                    label: Label::default(),
                })
            }

            /// The step between windows.
            #[must_use]
            pub fn stride(mut self, stride: usize) -> Self {
                self.options.stride = [stride; 2];
                self
            }

            /// The padding on every side.
            #[must_use]
            pub fn padding(mut self, padding: usize) -> Self {
                self.options.padding = [padding; 2];
                self
            }

            /// Drops the bias unless `keep` is true.
            #[must_use]
            pub fn with_bias(self, keep: bool) -> Self {
                Self {
                    bias: self.bias.filter(|_| keep),
                    ..self
                }
            }

            /// Applies a ReLU to the result.
            #[must_use]
            pub fn relu(self) -> Self {
                self.leaky_relu(0.0)
            }

            /// Applies a leaky ReLU to the result.
            #[must_use]
            pub fn leaky_relu(mut self, slope: f64) -> Self {
                self.slope = Some(slope);
                self
            }

            /// The convolution of `input` plus `addend`, which has the result's shape, as in a
            /// residual block. The layer's activation, if it has one, comes after the sum.
            pub fn forward_plus(&self, input: &Tensor, addend: &Tensor) -> Result<Tensor> {
                self.run(input, Some(addend))
            }

            fn run(&self, input: &Tensor, addend: Option<&Tensor>) -> Result<Tensor> {
                let bias = self.bias.as_ref().map(Parameter::tensor);
                let epilogue = ConvEpilogue {
                    bias: bias.as_ref(),
                    addend,
                    slope: self.slope,
                };
                self.label.run(stringify!($layer), || {
                    input.$op(&self.weight.tensor(), epilogue, &self.options)
                })
            }
        }

        impl Layer for $layer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.run(input, None)
            }
        }
    };
}

convolution!(Conv2d, conv2d_then, |inputs, outputs| [outputs, inputs]);
convolution!(ConvTranspose2d, conv_transpose2d_then, |inputs, outputs| [
    inputs, outputs
]);

impl Conv2d {
    /// What the padding holds. [`PaddingMode::Reflect`] stands in for a `ReflectionPad2d` layer,
    /// and needs no padded copy.
    #[must_use]
    pub fn padding_mode(mut self, mode: PaddingMode) -> Self {
        self.options.padding_mode = mode;
        self
    }
}

impl ConvTranspose2d {
    /// Rows and columns added to the end of the output; fewer than the stride.
    #[must_use]
    pub fn output_padding(mut self, padding: usize) -> Self {
        self.options.output_padding = [padding; 2];
        self
    }
}
