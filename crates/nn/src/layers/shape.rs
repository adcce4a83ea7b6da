//! Layers that change no value.

use plimsoll_tensor::{Error, Result, Tensor, locate_errors};

use crate::{Layer, Module};

/// Joins all axes but the first, so that images become rows for a [`Linear`](super::Linear).
#[derive(Clone, Copy, Debug, Default, Module)]
pub struct Flatten;

#[locate_errors]
impl Layer for Flatten {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        match input.shape() {
            [samples, rest @ ..] if !rest.is_empty() => {
                input.reshape(&[*samples, rest.iter().product()])
            }
            shape => Err(Error::Shape(format!(
                "Flatten expected at least 2 axes, but the shape is {shape:?}"
            ))),
        }
    }
}

/// Gives its input back, in the place of a layer that is not wanted.
#[derive(Clone, Copy, Debug, Default, Module)]
pub struct Identity;

#[locate_errors]
impl Layer for Identity {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        Ok(input.clone())
    }
}
