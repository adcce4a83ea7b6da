use plimsoll_tensor::{
    Buffer, Counter, Device, Error, Label, Parameter, ParameterCell, Result, RunningStatistics,
    Tensor, locate_errors, ops,
};

use super::Start;
use crate::{Layer, Module};

/// The layers differ only in the shapes that they take.
macro_rules! batch_norm {
    ($(#[$about:meta])* $layer:ident, $axes:expr) => {
        $(#[$about])*
        #[derive(Debug, Module)]
        pub struct $layer {
            /// `[channels]`, starting at 1.
            pub weight: Parameter,
            /// `[channels]`, starting at 0.
            pub bias: Parameter,
            /// `[channels]`.
            pub running_mean: Buffer,
            /// `[channels]`, unbiased.
            pub running_var: Buffer,
            num_batches_tracked: Counter,
            momentum: f64,
            epsilon: f64,
            #[module(skip)]
            activation: Option<ops::Rectifier>,
            label: Label,
        }

        #[locate_errors]
        impl $layer {
            /// With momentum 0.1, epsilon 1e-5 and no activation.
            pub fn new(channels: usize, device: &Device) -> Result<Self> {
                let full = |value| Start::At(value).parameter(stringify!($layer), &[channels], device);
                Ok(Self {
                    weight: full(1.0)?,
                    bias: full(0.0)?,
                    running_mean: ParameterCell::into_buffer(full(0.0)?),
                    running_var: ParameterCell::into_buffer(full(1.0)?),
                    num_batches_tracked: Counter::default(),
                    momentum: 0.1,
                    epsilon: 1e-5,
                    activation: None,
                    label: Label::default(),
                })
            }

            /// The share of each new batch in the running statistics, from 0 to 1.
            #[must_use]
            pub fn momentum(self, momentum: f64) -> Self {
                Self { momentum, ..self }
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
                let activation = Some(ops::Rectifier::Leaky(slope));
                Self { activation, ..self }
            }

            /// Applies a ReLU that levels off at 6, as in MobileNet.
            #[must_use]
            pub fn relu6(self) -> Self {
                let activation = Some(ops::Rectifier::Relu6);
                Self { activation, ..self }
            }

            /// How often the running statistics have moved.
            pub fn num_batches_tracked(&self) -> u64 {
                self.num_batches_tracked.get()
            }
        }

        #[locate_errors]
        impl Layer for $layer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                let running = RunningStatistics {
                    mean: self.running_mean.clone(),
                    variance: self.running_var.clone(),
                    batches: self.num_batches_tracked.clone(),
                    momentum: self.momentum,
                };
                self.label.run(stringify!($layer), || {
                    let (momentum, epsilon) = (self.momentum, self.epsilon);
                    if !(0.0..=1.0).contains(&momentum) || !(0.0..).contains(&epsilon) {
                        return Err(Error::Input(format!(
                            "momentum {momentum} must be from 0 to 1, and epsilon {epsilon} at least 0"
                        )));
                    }
                    let parameters = [&self.weight.tensor(), &self.bias.tensor()];
                    let (fewest, most) = ($axes).into_inner();
                    let axes = input.shape().len().saturating_sub(2).clamp(fewest, most);
                    ops::as_images(input, axes, &|images| {
                        ops::batch_norm(images, parameters, &running, epsilon, self.activation)
                    })
                })
            }
        }
    };
}

batch_norm! {
    /// Normalises each channel over the samples and pixels of a batch, then scales and shifts it. In
    /// evaluation mode it goes by its running statistics. It can take on the activation that follows
    /// it, which saves memory and time.
    ///
    /// In training mode it couples the samples, so a trainer keeps the batch whole, and ranks share
    /// their moments. Inside a step the running statistics move when the step commits.
    BatchNorm2d, 2..=2
}

batch_norm! {
    /// As [`BatchNorm2d`], for `[samples, channels]` or `[samples, channels, length]`.
    BatchNorm1d, 0..=1
}

batch_norm! {
    /// As [`BatchNorm2d`], for volumes `[samples, channels, depth, height, width]`.
    BatchNorm3d, 3..=3
}
