use plimsoll_tensor::{Device, Label, Parameter, Result, Tensor, locate_errors, ops};

use super::Start;
use crate::{Layer, Module};

macro_rules! instance_norm {
    ($(#[$about:meta])* $layer:ident, $axes:literal) => {
        $(#[$about])*
        #[derive(Debug, Module)]
        pub struct $layer {
            /// `[channels]`, starting at 1, if it is [affine](Self::affine).
            pub weight: Option<Parameter>,
            /// `[channels]`, starting at 0.
            pub bias: Option<Parameter>,
            epsilon: f64,
            slope: Option<f64>,
            label: Label,
        }

        #[locate_errors]
        impl $layer {
            /// With no parameters, epsilon 1e-5 and no activation.
            pub fn new() -> Self {
                Self {
                    weight: None,
                    bias: None,
                    epsilon: 1e-5,
                    slope: None,
                    label: Label::default(),
                }
            }

            /// As [`new`](Self::new), with a learnt scale and shift for each channel.
            pub fn affine(channels: usize, device: &Device) -> Result<Self> {
                let full = |value| Start::At(value).parameter(stringify!($layer), &[channels], device);
                Ok(Self {
                    weight: Some(full(1.0)?),
                    bias: Some(full(0.0)?),
                    ..Self::new()
                })
            }

            /// The number added to the variance.
            #[must_use]
            pub fn epsilon(self, epsilon: f64) -> Self {
                Self { epsilon, ..self }
            }

            /// Applies a ReLU to the result.
            #[must_use]
            pub fn relu(self) -> Self {
                self.leaky_relu(0.0)
            }

            /// Applies a leaky ReLU to the result.
            #[must_use]
            pub fn leaky_relu(self, slope: f64) -> Self {
                let slope = Some(slope);
                Self { slope, ..self }
            }

            /// `forward(input) + addend`, in the same pass if it can be.
            pub fn forward_plus(&self, input: &Tensor, addend: &Tensor) -> Result<Tensor> {
                self.run(input, Some(addend))
            }

            fn run(&self, input: &Tensor, addend: Option<&Tensor>) -> Result<Tensor> {
                let affine = [&self.weight, &self.bias].map(|it| it.as_ref().map(Parameter::tensor));
                self.label.run(stringify!($layer), || {
                    normalised(input, $axes, affine, self.epsilon, self.slope, addend)
                })
            }
        }

        impl Default for $layer {
            fn default() -> Self {
                Self::new()
            }
        }

        #[locate_errors]
        impl Layer for $layer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.run(input, None)
            }
        }
    };
}

instance_norm! {
    /// Gives each channel of each image mean 0 and variance 1. It has no running statistics, and can
    /// take on the activation that follows it, which saves memory and time unless it is affine.
    InstanceNorm2d, 2
}

instance_norm! {
    /// As [`InstanceNorm2d`], for sequences `[samples, channels, length]`.
    InstanceNorm1d, 1
}

instance_norm! {
    /// As [`InstanceNorm2d`], for volumes `[samples, channels, depth, height, width]`.
    InstanceNorm3d, 3
}

fn normalised(
    input: &Tensor,
    axes: usize,
    affine: [Option<Tensor>; 2],
    epsilon: f64,
    slope: Option<f64>,
    addend: Option<&Tensor>,
) -> Result<Tensor> {
    let (fused, apart) = if axes == 2 && affine.iter().all(Option::is_none) {
        (addend, None)
    } else {
        (None, addend)
    };
    let y = ops::as_images(input, axes, &|images| match &affine {
        [None, None] => ops::instance_norm(images, epsilon, slope, fused),
        [weight, bias] => {
            let y =
                images.group_norm(images.shape()[1], weight.as_ref(), bias.as_ref(), epsilon)?;
            slope.map_or(Ok(y.clone()), |slope| y.leaky_relu(slope))
        }
    })?;
    apart.map_or(Ok(y.clone()), |addend| y + addend)
}
