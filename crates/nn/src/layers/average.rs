//! Layers that shrink images by averaging.

use plimsoll_tensor::{
    Label, Result, Size2d, Tensor,
    ops::{Resizing, resize},
};

use crate::{Layer, Module};

/// The mean of each window of images.
#[derive(Debug, Module)]
pub struct AvgPool2d {
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    counts_padding: bool,
    label: Label,
}

impl AvgPool2d {
    /// Windows of this size, one beside the next, with no padding.
    pub fn new(kernel: impl Size2d) -> Self {
        Self {
            kernel: kernel.pair(),
            stride: kernel.pair(),
            padding: [0; 2],
            counts_padding: true,
            label: Label::default(),
        }
    }

    /// The step between windows.
    #[must_use]
    pub fn stride(mut self, stride: impl Size2d) -> Self {
        self.stride = stride.pair();
        self
    }

    /// How far windows reach past each edge; at most half the kernel.
    #[must_use]
    pub fn padding(mut self, padding: impl Size2d) -> Self {
        self.padding = padding.pair();
        self
    }

    /// Whether the padding counts in a mean, as zeros. By default it does.
    #[must_use]
    pub fn count_include_pad(mut self, counts: bool) -> Self {
        self.counts_padding = counts;
        self
    }
}

impl Layer for AvgPool2d {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let average = Resizing::Average {
            kernel: self.kernel,
            stride: self.stride,
            padding: self.padding,
            counts_padding: self.counts_padding,
        };
        self.label.run("AvgPool2d", || resize(input, average))
    }
}

/// [`Tensor::adaptive_avg_pool2d`] as a layer.
#[derive(Debug, Module)]
pub struct AdaptiveAvgPool2d {
    size: [usize; 2],
    label: Label,
}

impl AdaptiveAvgPool2d {
    /// Makes images of this size, whatever it is given. A size of 1 gives each channel's mean.
    pub fn new(size: impl Size2d) -> Self {
        let (size, label) = (size.pair(), Label::default());
        Self { size, label }
    }
}

impl Layer for AdaptiveAvgPool2d {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        (self.label).run("AdaptiveAvgPool2d", || input.adaptive_avg_pool2d(self.size))
    }
}
