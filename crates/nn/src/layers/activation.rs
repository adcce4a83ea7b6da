//! Activations and dropout, for use in a [`Sequential`](super::Sequential).

use plimsoll_tensor::{Result, Tensor, is_training, locate_errors};

use crate::{Layer, Module};

macro_rules! activations {
    ($($layer:ident => $function:ident),*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($function), "`] as a layer.")]
        #[derive(Clone, Copy, Debug, Default, Module)]
        pub struct $layer;

        #[locate_errors]
        impl Layer for $layer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                input.$function()
            }
        }
    )*};
}

activations!(Gelu => gelu, Relu => relu, Sigmoid => sigmoid, Silu => silu, Tanh => tanh);

/// [`Tensor::softmax`] as a layer, with its axis. The default is the last.
#[derive(Clone, Copy, Debug, Module)]
pub struct Softmax(#[module(skip)] pub isize);

impl Default for Softmax {
    fn default() -> Self {
        Self(-1)
    }
}

#[locate_errors]
impl Layer for Softmax {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.softmax(self.0)
    }
}

/// [`Tensor::leaky_relu`] as a layer, with its slope. The default is 0.01.
#[derive(Clone, Copy, Debug, Module)]
pub struct LeakyRelu(pub f64);

impl Default for LeakyRelu {
    fn default() -> Self {
        Self(0.01)
    }
}

#[locate_errors]
impl Layer for LeakyRelu {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.leaky_relu(self.0)
    }
}

/// Stochastic depth: in training mode it drops each whole sample with this probability, and scales up the rest.
#[derive(Clone, Copy, Debug, Module)]
#[doc(alias = "StochasticDepth")]
pub struct DropPath(pub f64);

#[locate_errors]
impl Layer for DropPath {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if !is_training() || self.0 == 0.0 {
            return Ok(input.clone());
        }
        let mut shape = input.shape().to_vec();
        shape.iter_mut().skip(1).for_each(|len| *len = 1);
        input
            * Tensor::ones(&shape, input.device())?
                .dropout(self.0)?
                .to_dtype(input.dtype())
    }
}

/// [`Tensor::dropout`] in training mode and nothing otherwise, with its probability. The default is 0.5.
#[derive(Clone, Copy, Debug, Module)]
pub struct Dropout(pub f64);

impl Default for Dropout {
    fn default() -> Self {
        Self(0.5)
    }
}

#[locate_errors]
impl Layer for Dropout {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if is_training() {
            input.dropout(self.0)
        } else {
            Ok(input.clone())
        }
    }
}
