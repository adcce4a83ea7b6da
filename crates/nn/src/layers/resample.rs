//! Layers that shrink and enlarge images.

use plimsoll_tensor::{
    Error, Label, Result, Size2d, Tensor,
    ops::{PoolWindow, max_pool},
};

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
        self.label.run("MaxPool2d", || max_pool(input, self.window))
    }
}

/// Enlarges images.
#[derive(Debug, Module)]
pub struct Upsample {
    #[module(skip)]
    method: Method,
    align_corners: bool,
    label: Label,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    Nearest(usize),
    Bilinear([usize; 2]),
    BilinearTo([usize; 2]),
}

impl Upsample {
    /// Repeats each pixel `scale` times down and across.
    pub fn nearest(scale: usize) -> Self {
        Self::by(Method::Nearest(scale))
    }

    /// [Interpolates](Tensor::resize_bilinear2d) to `scale` times the height and the width.
    pub fn bilinear(scale: impl Size2d) -> Self {
        Self::by(Method::Bilinear(scale.pair()))
    }

    /// [Interpolates](Tensor::resize_bilinear2d) to this size, whatever it is given.
    pub fn bilinear_to(size: impl Size2d) -> Self {
        Self::by(Method::BilinearTo(size.pair()))
    }

    /// Whether interpolation keeps the centres of the corner pixels in place. By default it keeps
    /// the edges.
    #[must_use]
    pub fn align_corners(mut self, align: bool) -> Self {
        self.align_corners = align;
        self
    }

    fn by(method: Method) -> Self {
        Self {
            method,
            align_corners: false,
            label: Label::default(),
        }
    }
}

impl Layer for Upsample {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.label.run("Upsample", || match self.method {
            Method::Nearest(_) if self.align_corners => Err(Error::Input(
                "only bilinear upsampling can align corners".into(),
            )),
            Method::Nearest(scale) => input.upsample_nearest2d(scale),
            Method::Bilinear([down, across]) => {
                let [_, _, height, width] = input.dims()?;
                let size = [height.saturating_mul(down), width.saturating_mul(across)];
                input.resize_bilinear2d(size, self.align_corners)
            }
            Method::BilinearTo(size) => input.resize_bilinear2d(size, self.align_corners),
        })
    }
}
