//! Layers that enlarge images, or trade pixels for channels.

use plimsoll_tensor::{Interpolation, Label, Result, Size2d, Size3d, Tensor, locate_errors};

use crate::{Layer, Module};

/// [`Tensor::interpolate`] as a layer.
#[derive(Debug, Module)]
pub struct Upsample {
    #[module(skip)]
    method: Interpolation,
    #[module(skip)]
    target: Target,
    align_corners: bool,
    label: Label,
}

#[derive(Debug)]
enum Target {
    /// Along each axis that the input has.
    Scale(usize),
    Scales(Vec<usize>),
    Size(Vec<usize>),
}

impl Upsample {
    /// Repeats each value of sequences, images or volumes `scale` times along each axis.
    pub fn nearest(scale: usize) -> Self {
        Self::by(Interpolation::Nearest, Target::Scale(scale))
    }

    /// Blends images to `scale` times the height and the width.
    pub fn bilinear(scale: impl Size2d) -> Self {
        Self::by(Interpolation::Linear, Target::Scales(scale.sides().into()))
    }

    /// Blends images to this size, whatever it is given.
    pub fn bilinear_to(size: impl Size2d) -> Self {
        Self::to(&size.sides(), Interpolation::Linear)
    }

    /// As [`bilinear`](Self::bilinear), from four pixels along each axis.
    pub fn bicubic(scale: impl Size2d) -> Self {
        Self::by(Interpolation::Cubic, Target::Scales(scale.sides().into()))
    }

    /// As [`bilinear`](Self::bilinear), for volumes.
    pub fn trilinear(scale: impl Size3d) -> Self {
        Self::by(Interpolation::Linear, Target::Scales(scale.sides().into()))
    }

    /// Gives this size, of one to three axes, whatever it is given.
    pub fn to(size: &[usize], method: Interpolation) -> Self {
        Self::by(method, Target::Size(size.into()))
    }

    /// Whether interpolation keeps the centres of the corner pixels in place. By default it keeps
    /// the edges.
    #[must_use]
    pub fn align_corners(mut self, align: bool) -> Self {
        self.align_corners = align;
        self
    }

    fn by(method: Interpolation, target: Target) -> Self {
        Self {
            method,
            target,
            align_corners: false,
            label: Label::default(),
        }
    }
}

#[locate_errors]
impl Layer for Upsample {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let sides = input.shape().get(2..).unwrap_or_default();
        let scaled =
            |(axis, scale): (usize, &usize)| scale.saturating_mul(*sides.get(axis).unwrap_or(&1));
        self.label.run("Upsample", || {
            let size = match self.target {
                Target::Scale(scale) if sides.len() == 2 && !self.align_corners => {
                    return input.upsample_nearest2d(scale);
                }
                Target::Scale(scale) => sides
                    .iter()
                    .map(|side| side.saturating_mul(scale))
                    .collect(),
                Target::Scales(ref scales) => scales.iter().enumerate().map(scaled).collect(),
                Target::Size(ref size) => size.clone(),
            };
            input.interpolate(&size, self.method, self.align_corners)
        })
    }
}

/// [`Tensor::pixel_shuffle`] by this scale.
#[derive(Clone, Copy, Debug, Module)]
pub struct PixelShuffle(pub usize);

#[locate_errors]
impl Layer for PixelShuffle {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.pixel_shuffle(self.0)
    }
}

/// [`Tensor::pixel_unshuffle`] by this scale.
#[derive(Clone, Copy, Debug, Module)]
pub struct PixelUnshuffle(pub usize);

#[locate_errors]
impl Layer for PixelUnshuffle {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.pixel_unshuffle(self.0)
    }
}
