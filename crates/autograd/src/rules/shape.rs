//! Views, joins and reductions.

use plimsoll_tensor::{DType, Device, RawTensor, Result};

use crate::Tensor;

impl Tensor {
    /// The same values on `device`, copied unless they are there already. Gradients come back.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let home = self.device().clone();
        Ok(Self::derived(
            self.raw().to_device(device)?,
            [self.rule(move |g| g.to_device(&home))],
        ))
    }

    /// The values rounded to another type, copied unless they have it already. Gradients come back
    /// in this tensor's type.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if self.dtype() == dtype {
            return Ok(self.clone());
        }
        let y = self.raw().to_dtype(dtype)?;
        Ok(Self::derived(y, [self.rule(|g| Ok(g.clone()))]))
    }

    /// The same row-major sequence under another shape: a view where the layout allows.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let before = self.shape().to_vec();
        Ok(Self::derived(
            self.raw().reshape(shape)?,
            [self.rule(move |g| g.reshape(&before))],
        ))
    }

    /// A view whose axis `i` is this tensor's `axes[i]`.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        let y = self.raw().permute(axes)?;
        let mut inverse: Vec<_> = (0..axes.len()).collect();
        inverse.sort_by_key(|&axis| axes[axis]);
        Ok(Self::derived(y, [self.rule(move |g| g.permute(&inverse))]))
    }

    /// A view of `len` elements of `axis`, from `start`.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let y = self.raw().narrow(axis, start, len)?;
        let whole = self.shape()[axis];
        Ok(Self::derived(
            y,
            [self.rule(move |g| g.widen(axis, start, whole))],
        ))
    }

    /// A view that repeats the elements to fill `shape`, by NumPy's rule.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self::derived(
            self.raw().broadcast_to(shape)?,
            [self.broadcast_rule(Ok)],
        ))
    }

    /// Joins tensors that differ only in the length of `axis`.
    pub fn concat(parts: &[Self], axis: usize) -> Result<Self> {
        let y = RawTensor::concat(&parts.iter().map(Self::raw).collect::<Vec<_>>(), axis)?;
        let mut end = 0;
        let rules = parts.iter().map(|part| {
            let (start, len) = (end, part.shape()[axis]);
            end += len;
            part.rule(move |g| g.narrow(axis, start, len))
        });
        Ok(Self::derived(y, rules))
    }

    /// The sum of all elements.
    pub fn sum(&self) -> Result<Self> {
        self.sum_over(&self.all_axes())?.reshape(&[])
    }

    /// The mean of all elements.
    pub fn mean(&self) -> Result<Self> {
        self.mean_over(&self.all_axes())?.reshape(&[])
    }

    /// The sum over `axes`, which stay with length 1.
    pub fn sum_over(&self, axes: &[usize]) -> Result<Self> {
        self.scaled_sum(axes, 1.0)
    }

    /// The mean over `axes`, which stay with length 1.
    pub fn mean_over(&self, axes: &[usize]) -> Result<Self> {
        let lengths = axes.iter().filter_map(|&axis| self.shape().get(axis));
        let terms: f64 = lengths.map(|&len| len as f64).product();
        self.scaled_sum(axes, terms.recip() as f32)
    }

    fn scaled_sum(&self, axes: &[usize], scale: f32) -> Result<Self> {
        let before = self.shape().to_vec();
        let y = self.raw().sum_over(axes, scale)?;
        Ok(Self::derived(
            y,
            [self.rule(move |g| g.affine(scale, 0.0)?.broadcast_to(&before))],
        ))
    }

    fn all_axes(&self) -> Vec<usize> {
        (0..self.shape().len()).collect()
    }
}
