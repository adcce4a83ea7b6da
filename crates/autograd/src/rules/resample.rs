//! Pooling and upsampling.

use plimsoll_tensor::{PoolWindow, Result};

use crate::Tensor;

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
        let x = self.raw().standard()?;
        let y = x.max_pool(window)?;
        Ok(Self::derived(
            y,
            [self.rule(move |g| g.max_pool_gradient(&x, window))],
        ))
    }

    /// Enlarges images by repeating each pixel `scale` times down and across.
    pub fn upsample_nearest2d(&self, scale: usize) -> Result<Self> {
        let y = self.raw().upsample(scale, None)?;
        Ok(Self::derived(
            y,
            [self.rule(move |g| g.upsample_gradient(scale))],
        ))
    }

    /// Adds smaller images, [enlarged](Self::upsample_nearest2d) to the size of these, in one pass.
    pub fn add_upsampled(&self, low: &Self) -> Result<Self> {
        let ([_, _, height, _], [_, _, low_height, _]) = (self.dims()?, low.dims()?);
        let scale = (height / low_height.max(1)).max(1);
        let y = low.raw().upsample(scale, Some(self.raw()))?;
        let by_low = low.rule(move |g| g.upsample_gradient(scale));
        Ok(Self::derived(y, [by_low, self.rule(|g| Ok(g.clone()))]))
    }
}
