//! Pooling and upsampling.

use std::fmt::Debug;

use crate::tensor::Call;
use crate::{Axes, PoolWindow, Resizing, Result, Size2d, Tensor};

impl Tensor {
    /// The largest value in each `kernel` by `kernel` square of images. Rows and columns that fill
    /// no square are left out. The `MaxPool2d` layer also takes a stride and padding.
    pub fn max_pool2d(&self, kernel: usize) -> Result<Self> {
        self.max_pool_over(PoolWindow {
            kernel,
            stride: kernel,
            padding: 0,
        })
    }

    /// The gradient finds the maxima again, so no indices are stored.
    #[doc(hidden)]
    pub fn max_pool_over(&self, window: PoolWindow) -> Result<Self> {
        let (call, x) = (
            resampling("max pooling", &[self], &window),
            self.raw().standard()?,
        );
        let y = x.max_pool(window)?;
        call.gives(y, [self.rule(move |g| g.max_pool_gradient(&x, window))])
    }

    /// The mean of each window of images, one beside the next. Rows and columns that fill no
    /// window are left out. The `AvgPool2d` layer also takes a stride and padding.
    pub fn avg_pool2d(&self, kernel: impl Size2d) -> Result<Self> {
        self.resize_by(Resizing::Average {
            kernel: kernel.pair(),
            stride: kernel.pair(),
            padding: [0; 2],
            counts_padding: true,
        })
    }

    /// Images of this size, each of whose pixels is the mean of those that it overlaps.
    pub fn adaptive_avg_pool2d(&self, size: impl Size2d) -> Result<Self> {
        self.resize_by(Resizing::Adaptive { size: size.pair() })
    }

    /// Images of this size, larger or smaller, by bilinear interpolation with no antialiasing.
    /// With `align_corners` the centres of the corner pixels stay in place, and otherwise the edges.
    pub fn resize_bilinear2d(&self, size: impl Size2d, align_corners: bool) -> Result<Self> {
        self.resize_by(Resizing::Bilinear {
            size: size.pair(),
            aligns_corners: align_corners,
        })
    }

    #[doc(hidden)]
    pub fn resize_by(&self, resizing: Resizing) -> Result<Self> {
        let call = resampling(resizing.name(), &[self], &resizing);
        let (y, before) = (self.raw().resize(resizing)?, self.shape().to_vec());
        let rule = self.rule(move |g| g.resize_gradient(resizing, &before));
        call.gives(y, [rule])
    }

    /// Enlarges images by repeating each pixel `scale` times down and across.
    pub fn upsample_nearest2d(&self, scale: usize) -> Result<Self> {
        let call = resampling("upsampling", &[self], &scale);
        let y = self.raw().upsample(scale, None)?;
        call.gives(y, [self.rule(move |g| g.upsample_gradient(scale))])
    }

    /// Adds smaller images, [enlarged](Self::upsample_nearest2d) to the size of these, in one pass.
    pub fn add_upsampled(&self, low: &Self) -> Result<Self> {
        let ([_, _, height, _], [_, _, low_height, _]) = (self.dims()?, low.dims()?);
        let scale = (height / low_height.max(1)).max(1);
        let call = resampling("upsampling", &[self, low], &scale);
        let y = low.raw().upsample(scale, Some(self.raw()))?;
        let by_low = low.rule(move |g| g.upsample_gradient(scale));
        call.gives(y, [by_low, self.rule(|g| Ok(g.clone()))])
    }
}

/// Each channel of each image is resampled by itself.
fn resampling(op: &'static str, images: &[&Tensor], settings: &dyn Debug) -> Call {
    Call::new(op, images, settings, |shapes| Axes::along(shapes, &[2, 3]))
}
