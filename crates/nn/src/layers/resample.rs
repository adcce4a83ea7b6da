//! Layers that shrink and enlarge images.

use plimsoll_autograd::{Label, Tensor};
use plimsoll_tensor::{PoolWindow, Result};

use crate::{Layer, Module};

/// The largest value in each square window of images.
#[derive(Debug, Module)]
pub struct MaxPool2d {
    #[module(skip)]
    window: PoolWindow,
    label: Label,
}

impl MaxPool2d {
    /// Windows of this side, one beside the next, with no padding.
    pub fn new(kernel: usize) -> Self {
        Self {
            window: PoolWindow {
                kernel,
                stride: kernel,
                padding: 0,
            },
            label: Label::default(),
        }
    }

    /// The step between windows.
    #[must_use]
    pub fn stride(mut self, stride: usize) -> Self {
        self.window.stride = stride;
        self
    }

    /// How far windows reach past each edge; at most half the kernel.
    #[must_use]
    pub fn padding(mut self, padding: usize) -> Self {
        self.window.padding = padding;
        self
    }
}

impl Layer for MaxPool2d {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.label
            .run("MaxPool2d", || input.max_pool_over(self.window))
    }
}

/// Enlarges images.
#[derive(Debug, Module)]
pub struct Upsample {
    scale: usize,
    label: Label,
}

impl Upsample {
    /// Repeats each pixel `scale` times down and across.
    pub fn nearest(scale: usize) -> Self {
        let label = Label::default();
        Self { scale, label }
    }
}

impl Layer for Upsample {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.label
            .run("Upsample", || input.upsample_nearest2d(self.scale))
    }
}
