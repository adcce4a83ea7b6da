//! Layers, with PyTorch's defaults, initial values and parameter names.

mod activation;
mod attention;
mod average;
mod batch_norm;
mod conv;
mod embedding;
mod group_norm;
mod key_value_cache;
mod linear;
mod lora;
mod norm;
mod resample;
mod rotary;
mod row_norm;
mod sampler;
mod sequential;
mod shape;

use plimsoll_tensor::{Device, Parameter, Result, Tensor};

pub use activation::{Dropout, Gelu, LeakyRelu, Relu, Sigmoid, Silu, Softmax, Tanh};
pub use attention::MultiheadAttention;
pub use average::{AdaptiveAvgPool2d, AvgPool2d};
pub use batch_norm::{BatchNorm1d, BatchNorm2d};
pub use conv::{Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d};
pub use embedding::Embedding;
pub use group_norm::GroupNorm;
pub use key_value_cache::KeyValueCache;
pub use linear::Linear;
pub(crate) use lora::Adaptable;
pub use lora::Lora;
pub use norm::InstanceNorm2d;
pub use resample::{MaxPool2d, Upsample};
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

/// A weight and a bias, both uniform within ±1/√fan-in, as PyTorch starts its dense layers.
fn weight_and_bias(
    weight_shape: &[usize],
    bias_len: usize,
    device: &Device,
) -> Result<(Parameter, Option<Parameter>)> {
    let fan_in: f64 = weight_shape[1..].iter().map(|&len| len as f64).product();
    let bound = if fan_in > 0.0 {
        fan_in.sqrt().recip()
    } else {
        0.0
    };
    let uniform = |shape: &[usize]| Parameter::new(&Tensor::uniform(-bound, bound, shape, device)?);
    Ok((uniform(weight_shape)?, Some(uniform(&[bias_len])?)))
}
