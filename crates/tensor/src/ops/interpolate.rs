//! Interpolation to any size, and moving pixels to and from the channels.

use super::resize::{Resizing, resize};
use super::separable::{Plane, separably};
use crate::{DType, Error, Result, Tensor};

/// The slope of the cubic filter at its first zero, as PyTorch and OpenCV have it.
const SHARPNESS: f64 = -0.75;

/// How [`Tensor::interpolate`] finds a value between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The pixel in which the new one starts.
    Nearest,
    /// A blend of two along each axis: PyTorch's `"linear"`, `"bilinear"` and `"trilinear"`.
    Linear,
    /// A blend of four, which can overshoot: its `"bicubic"`.
    Cubic,
}

#[crate::locate_errors]
impl Tensor {
    /// Sequences, images or volumes of this `size`, larger or smaller, with no antialiasing. With
    /// `align_corners` the centres of the corner pixels stay in place, and otherwise the edges.
    pub fn interpolate(
        &self,
        size: &[usize],
        method: Interpolation,
        align_corners: bool,
    ) -> Result<Self> {
        let resized = |images: &Self, plane: Plane| {
            let (size, aligns_corners) = (plane.size(size, images), align_corners);
            match method {
                Interpolation::Nearest if aligns_corners => {
                    Err(Error::Input("only a blend can align corners".into()))
                }
                Interpolation::Nearest => resize(images, Resizing::Nearest { size }),
                Interpolation::Linear => resize(
                    images,
                    Resizing::Bilinear {
                        size,
                        aligns_corners,
                    },
                ),
                Interpolation::Cubic => {
                    Resizing::Nearest { size }.of(images.shape())?;
                    images
                        .cubic(3, size[1], aligns_corners)?
                        .cubic(2, size[0], aligns_corners)
                }
            }
        };
        self.doing("interpolate", || separably(self, size.len(), &resized))
    }

    fn cubic(&self, axis: usize, len: usize, aligns_corners: bool) -> Result<Self> {
        let from = self.shape()[axis];
        if from == len {
            return Ok(self.clone());
        }
        // Whole numbers of this unit place each new pixel exactly.
        let (from, to) = (from as i64, len as i64);
        let (first, step, unit) = match aligns_corners {
            true => (0, from - 1, (to - 1).max(1)),
            false => (from - to, 2 * from, 2 * to),
        };
        let places = Self::counting(first, step, len, self.device())?;
        let (before, past) = (
            places.floor_div(unit)?,
            (places.remainder(unit)? / unit as f64)?,
        );
        let term = |tap: i64| {
            let weights = cubic_weight(&(&past - tap as f64)?.abs()?, (0..2).contains(&tap))?;
            let pixels = self.picked(axis, &(&before + tap)?.clamp(0, from - 1)?)?;
            pixels * weights.reshape(&[len, 1][..4 - axis])
        };
        let sum = (0..3).try_fold(term(-1)?, |sum, tap| sum + term(tap))?;
        sum.to_dtype(if self.dtype().is_float() {
            self.dtype()
        } else {
            DType::F32
        })
    }

    /// Turns each `scale × scale` channels of images into one, whose pixels are that many times finer.
    pub fn pixel_shuffle(&self, scale: usize) -> Result<Self> {
        self.doing("pixel_shuffle", || {
            let [samples, channels, height, width] = self.dims()?;
            let fewer = share(channels, scale.saturating_mul(scale), "channels")?;
            let split = self.reshape(&[samples, fewer, scale, scale, height, width])?;
            // Merged in this order, the result lies channels-last.
            (split.permute(&[0, 4, 2, 5, 3, 1])?.reshape(&[
                samples,
                height * scale,
                width * scale,
                fewer,
            ])?)
            .permute(&[0, 3, 1, 2])
        })
    }

    /// Undoes [`pixel_shuffle`](Self::pixel_shuffle).
    pub fn pixel_unshuffle(&self, scale: usize) -> Result<Self> {
        self.doing("pixel_unshuffle", || {
            let [samples, channels, height, width] = self.dims()?;
            let (height, width) = (
                share(height, scale, "rows")?,
                share(width, scale, "columns")?,
            );
            let split = self.reshape(&[samples, channels, height, scale, width, scale])?;
            (split.permute(&[0, 2, 4, 1, 3, 5])?.reshape(&[
                samples,
                height,
                width,
                channels * scale * scale,
            ])?)
            .permute(&[0, 3, 1, 2])
        })
    }
}

fn cubic_weight(distance: &Tensor, is_near: bool) -> Result<Tensor> {
    let a = SHARPNESS;
    let terms = if is_near {
        [a + 2.0, -a - 3.0, 0.0, 1.0]
    } else {
        [a, -5.0 * a, 8.0 * a, -4.0 * a]
    };
    (terms[2..].iter()).try_fold(distance.affine(terms[0], terms[1])?, |sum, &term| {
        (sum * distance)? + term
    })
}

fn share(len: usize, parts: usize, of: &str) -> Result<usize> {
    match len.checked_rem(parts) {
        Some(0) => Ok(len / parts),
        _ => Err(Error::Shape(format!("the {of} are no multiple of {parts}"))),
    }
}
