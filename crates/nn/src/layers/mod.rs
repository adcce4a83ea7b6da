//! Layers, with PyTorch's defaults, initial values and parameter names.

mod activation;
mod attention;
mod batch_norm;
mod conv;
mod embedding;
mod group_norm;
mod key_value_cache;
mod linear;
mod lora;
mod norm;
mod pool;
mod recurrent;
mod resample;
mod rotary;
mod row_norm;
mod sampler;
mod sequential;
mod shape;

use plimsoll_tensor::{Device, Parameter, Result, Setting, Tensor, locate_errors, more_room};

pub use activation::{DropPath, Dropout, Gelu, LeakyRelu, Relu, Sigmoid, Silu, Softmax, Tanh};
pub use attention::MultiheadAttention;
pub use batch_norm::{BatchNorm1d, BatchNorm2d, BatchNorm3d};
pub use conv::{Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use embedding::Embedding;
pub use group_norm::GroupNorm;
pub use key_value_cache::KeyValueCache;
pub use linear::Linear;
pub(crate) use lora::Adaptable;
pub use lora::Lora;
pub use norm::{InstanceNorm1d, InstanceNorm2d, InstanceNorm3d};
pub use pool::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AvgPool1d, AvgPool2d, AvgPool3d,
    MaxPool1d, MaxPool2d, MaxPool3d,
};
pub use recurrent::{Gru, Lstm};
pub use resample::{PixelShuffle, PixelUnshuffle, Upsample};
pub use rotary::Rotary;
pub use row_norm::{LayerNorm, RmsNorm};
pub use sampler::Sampler;
pub use sequential::Sequential;
pub use shape::{Flatten, Identity};

use crate::Module;

/// A module that maps one tensor to another.
pub trait Layer: Module + Send + Sync {
    /// Computes the layer's output.
    fn forward(&self, input: &Tensor) -> Result<Tensor>;
}

/// Lets a model read from left to right: `x.apply(&self.conv).apply(&self.norm)?.relu()`.
pub trait Apply {
    /// The layer's output for this input, or for that of a `Result`.
    fn apply(self, layer: &(impl Layer + ?Sized)) -> Result<Tensor>;
}

#[locate_errors]
impl Apply for &Tensor {
    fn apply(self, layer: &(impl Layer + ?Sized)) -> Result<Tensor> {
        layer.forward(self)
    }
}

impl Apply for Result<Tensor> {
    #[track_caller]
    fn apply(self, layer: &(impl Layer + ?Sized)) -> Result<Tensor> {
        (&self?).apply(layer)
    }
}

/// How a new parameter starts.
#[derive(Clone, Copy)]
enum Start {
    At(f64),
    /// Evenly within this distance of zero.
    Within(f64),
    Normal,
}

impl Start {
    /// As PyTorch starts its dense layers.
    fn for_inputs(fan_in: f64) -> Self {
        Self::Within(if fan_in > 0.0 {
            fan_in.sqrt().recip()
        } else {
            0.0
        })
    }

    fn parameter(self, layer: &str, shape: &[usize], device: &Device) -> Result<Parameter> {
        let value = match self {
            Self::At(value) => Tensor::full(value, shape, device),
            Self::Within(bound) => Tensor::uniform(-bound, bound, shape, device),
            Self::Normal => Tensor::normal(0.0, 1.0, shape, device),
        };
        value
            .and_then(|value| Parameter::new(&value))
            .map_err(|error| {
                let error = error.context(format_args!(
                    "building a {layer} with a parameter of {shape:?}"
                ));
                match error.out_of_memory().is_some() && !error.has_advice("fix") {
                    true => error.advise(
                        "fix",
                        format_args!("raise {}; otherwise {}", Setting::MEMORY_LIMIT, more_room()),
                    ),
                    false => error,
                }
            })
    }
}

fn weight_and_bias(
    layer: &str,
    weight_shape: &[usize],
    bias_len: usize,
    device: &Device,
) -> Result<(Parameter, Option<Parameter>)> {
    let start = Start::for_inputs(weight_shape[1..].iter().map(|&len| len as f64).product());
    Ok((
        start.parameter(layer, weight_shape, device)?,
        Some(start.parameter(layer, &[bias_len], device)?),
    ))
}

#[cfg(test)]
mod tests {
    use plimsoll_tensor::{Device, DeviceKind, DeviceOptions, MemoryLimit};

    /// Here no test parses flags, which would change the hints of the whole process.
    #[test]
    fn a_model_that_does_not_fit_names_the_layer_and_the_option_to_change() {
        let options = DeviceOptions::new(DeviceKind::Cpu).memory_limit(MemoryLimit::Bytes(1 << 20));
        let device = Device::open(&options.offload_limit(0)).unwrap();
        let error = super::Linear::new(2048, 1024, &device).unwrap_err();
        let text = error.to_string();
        assert!(
            error.out_of_memory().is_some() && !text.contains("--"),
            "{text}"
        );
        assert!(
            text.contains("a Linear with a parameter of [1024, 2048]"),
            "{text}"
        );
        assert!(text.contains("DeviceOptions::offload_limit"), "{text}");
    }
}
