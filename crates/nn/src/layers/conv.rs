use plimsoll_tensor::{
    ConvOptions, Device, Error, Label, PaddingMode, Parameter, Result, Sides, Size2d, Size3d,
    Tensor, locate_errors, ops,
};

use super::weight_and_bias;
use crate::{Layer, Module};

/// What the layers share. They differ in the op, in how a size is given, and in whether the
/// weight's first axis is the input's channels.
macro_rules! convolution {
    (
        $(#[$about:meta])*
        $layer:ident { op: $op:ident, axes: $axes:literal of $sides:literal, size: $size:ty, transposed: $transposed:tt, weight: $shape:literal }
    ) => {
        $(#[$about])*
        #[derive(Debug, Module)]
        pub struct $layer {
            #[doc = concat!("`", $shape, "`.")]
            pub weight: Parameter,
            /// `[out_channels]`.
            pub bias: Option<Parameter>,
            #[module(skip)]
            options: ConvOptions<$sides>,
            slope: Option<f64>,
            label: Label,
        }

        #[locate_errors]
        impl $layer {
            /// With a bias, stride 1 and no padding.
            pub fn new(
                in_channels: usize,
                out_channels: usize,
                kernel: $size,
                device: &Device,
            ) -> Result<Self> {
                Self::grouped(in_channels, out_channels, kernel, 1, device)
            }

            /// As [`new`](Self::new), with the channels cut into `groups` that are convolved apart.
            /// With one for each channel it is depthwise. Otherwise, on the CPU, an infinity or NaN
            /// in a group of at most 8 channels can reach the groups beside it.
            pub fn grouped(
                in_channels: usize,
                out_channels: usize,
                kernel: $size,
                groups: usize,
                device: &Device,
            ) -> Result<Self> {
                let channels = weight_channels([in_channels, out_channels], groups, $transposed)
                    .map_err(|error| error.context(stringify!($layer)))?;
                let shape = [&channels[..], &Sides::<$sides>::sides(kernel)[..$axes]].concat();
                let (weight, bias) = weight_and_bias(stringify!($layer), &shape, out_channels, device)?;
                let mut options = ConvOptions::default();
                options.groups = groups;
                Ok(Self {
                    weight,
                    bias,
                    options,
                    slope: None,
                    label: Label::default(),
                })
            }

            /// The step between windows.
            #[must_use]
            pub fn stride(mut self, stride: $size) -> Self {
                self.options.stride = stride.sides();
                self
            }

            /// The padding on each side.
            #[must_use]
            pub fn padding(mut self, padding: $size) -> Self {
                self.options.padding = padding.sides();
                self
            }

            /// The distance between the places that a window reads.
            #[must_use]
            pub fn dilation(mut self, dilation: $size) -> Self {
                self.options.dilation = dilation.sides();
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
                let epilogue = ops::Epilogue {
                    bias: bias.as_ref(),
                    addend,
                    slope: self.slope.map(|slope| slope as f32),
                };
                self.label.run(stringify!($layer), || {
                    ops::$op(input, &self.weight.tensor(), epilogue, &self.options)
                })
            }
        }

        #[locate_errors]
        impl Layer for $layer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.run(input, None)
            }
        }

        convolution!(@only $transposed, $layer, $size);
    };
    (@only false, $layer:ident, $size:ty) => {
        impl $layer {
            /// What the padding holds. [`PaddingMode::Reflect`] stands in for a layer of reflection
            /// padding, and needs no padded copy.
            #[must_use]
            pub fn padding_mode(mut self, mode: PaddingMode) -> Self {
                self.options.padding_mode = mode;
                self
            }
        }
    };
    (@only true, $layer:ident, $size:ty) => {
        impl $layer {
            /// What is added to the end of the output; less than the stride or the dilation.
            #[must_use]
            pub fn output_padding(mut self, padding: $size) -> Self {
                self.options.output_padding = padding.sides();
                self
            }
        }
    };
}

convolution! {
    /// A convolution over images, with its padding built in. It can take on the sum and the
    /// activation that follow it, which saves passes over memory.
    ///
    /// ```
    /// use plimsoll::{Device, Layer, Tensor, nn::Conv2d};
    ///
    /// let device = Device::cpu()?;
    /// let depthwise = Conv2d::grouped(8, 8, 3, 8, &device)?.dilation(2).padding(2);
    /// let across = Conv2d::new(8, 4, [1, 5], &device)?.stride([1, 2]).relu();
    /// let images = Tensor::ones(&[1, 8, 9, 9], &device)?;
    /// assert_eq!(across.forward(&depthwise.forward(&images)?)?.shape(), [1, 4, 9, 3]);
    /// # Ok::<(), plimsoll::Error>(())
    /// ```
    Conv2d { op: conv2d, axes: 2 of 2, size: impl Size2d, transposed: false, weight: "[out_channels, in_channels / groups, height, width]" }
}

convolution! {
    /// The transpose of a [`Conv2d`], which enlarges images by its stride.
    ConvTranspose2d { op: conv_transpose2d, axes: 2 of 2, size: impl Size2d, transposed: true, weight: "[in_channels, out_channels / groups, height, width]" }
}

convolution! {
    /// A convolution over sequences `[samples, channels, length]`, otherwise like [`Conv2d`].
    Conv1d { op: conv1d, axes: 1 of 2, size: usize, transposed: false, weight: "[out_channels, in_channels / groups, kernel]" }
}

convolution! {
    /// The transpose of a [`Conv1d`], which lengthens sequences by its stride.
    ConvTranspose1d { op: conv_transpose1d, axes: 1 of 2, size: usize, transposed: true, weight: "[in_channels, out_channels / groups, kernel]" }
}

convolution! {
    /// A convolution over volumes `[samples, channels, depth, height, width]`, otherwise like [`Conv2d`].
    Conv3d { op: conv3d, axes: 3 of 3, size: impl Size3d, transposed: false, weight: "[out_channels, in_channels / groups, depth, height, width]" }
}

convolution! {
    /// The transpose of a [`Conv3d`], which enlarges volumes by its stride.
    ConvTranspose3d { op: conv_transpose3d, axes: 3 of 3, size: impl Size3d, transposed: true, weight: "[in_channels, out_channels / groups, depth, height, width]" }
}

/// The first two axes of the weight.
fn weight_channels(
    [inputs, outputs]: [usize; 2],
    groups: usize,
    transposed: bool,
) -> Result<[usize; 2]> {
    if groups == 0 || !inputs.is_multiple_of(groups) || !outputs.is_multiple_of(groups) {
        return Err(Error::Shape(format!(
            "{groups} groups do not divide both {inputs} input and {outputs} output channels"
        )));
    }
    Ok(match transposed {
        true => [inputs, outputs / groups],
        false => [outputs, inputs / groups],
    })
}
