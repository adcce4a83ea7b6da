//! Reductions that are composed of others.

use plimsoll_cpu::Fold;

use crate::{Axis, DType, Error, Result, Tensor};

macro_rules! dropping {
    ($($name:ident($($setting:ident: $type:ty)?) = $keeping:ident;)*) => {$(
        #[crate::locate_errors]
        #[doc = concat!("As [`", stringify!($keeping), "`](Self::", stringify!($keeping), "), but `axes` are dropped.")]
        pub fn $name(&self, axes: &[impl Axis] $(, $setting: $type)?) -> Result<Self> {
            self.$keeping(axes $(, $setting)?)?.without(axes)
        }
    )*};
}

#[crate::locate_errors]
impl Tensor {
    /// The variance of all elements, with Bessel's correction.
    pub fn var(&self) -> Result<Self> {
        self.over_all(|x, axes| x.variance_of(axes, 1))
    }

    /// The variance over `axes`, which stay with length 1. The divisor is the count less
    /// `correction`, which in PyTorch is 1 by default.
    pub fn var_over(&self, axes: &[impl Axis], correction: usize) -> Result<Self> {
        self.variance_of(&self.axes("var", axes)?, correction)
    }

    /// The square root of [`var`](Self::var).
    pub fn std(&self) -> Result<Self> {
        self.var()?.root(2.0)
    }

    /// The square root of [`var_over`](Self::var_over).
    pub fn std_over(&self, axes: &[impl Axis], correction: usize) -> Result<Self> {
        self.variance_of(&self.axes("std", axes)?, correction)?
            .root(2.0)
    }

    /// The Euclidean norm of all elements.
    pub fn norm(&self) -> Result<Self> {
        self.over_all(|x, axes| x.norm_of(axes, 2.0))
    }

    /// The `p`-norm over `axes`, which stay with length 1. `p` is positive, and may be infinite.
    pub fn norm_over(&self, axes: &[impl Axis], p: f64) -> Result<Self> {
        self.norm_of(&self.axes("norm", axes)?, p)
    }

    /// The logarithm of the sum of the exponentials of all elements, without overflow.
    pub fn logsumexp(&self) -> Result<Self> {
        self.over_all(Self::logsumexp_of)
    }

    /// As [`logsumexp`](Self::logsumexp) over `axes`, which stay with length 1.
    pub fn logsumexp_over(&self, axes: &[impl Axis]) -> Result<Self> {
        self.logsumexp_of(&self.axes("logsumexp", axes)?)
    }

    /// Whether some element is true, or not zero.
    pub fn any(&self) -> Result<Self> {
        self.to_dtype(DType::Bool)?.sum()?.ne(0)
    }

    /// As [`any`](Self::any) over `axes`, which stay with length 1.
    pub fn any_over(&self, axes: &[impl Axis]) -> Result<Self> {
        self.to_dtype(DType::Bool)?
            .sum_of(&self.axes("any", axes)?)?
            .ne(0)
    }

    /// Whether every element is true, or not zero.
    pub fn all(&self) -> Result<Self> {
        self.logical_not()?.sum()?.eq(0)
    }

    /// As [`all`](Self::all) over `axes`, which stay with length 1.
    pub fn all_over(&self, axes: &[impl Axis]) -> Result<Self> {
        self.logical_not()?.sum_of(&self.axes("all", axes)?)?.eq(0)
    }

    dropping! {
        sum_axes() = sum_over;
        mean_axes() = mean_over;
        prod_axes() = prod_over;
        max_axes() = max_over;
        min_axes() = min_over;
        var_axes(correction: usize) = var_over;
        std_axes(correction: usize) = std_over;
        norm_axes(p: f64) = norm_over;
        logsumexp_axes() = logsumexp_over;
        any_axes() = any_over;
        all_axes() = all_over;
    }

    fn without(&self, axes: &[impl Axis]) -> Result<Self> {
        let dropped = self.axes("a reduction", axes)?;
        if dropped.is_empty() {
            return Err(Error::Input(
                "a reduction was given no axes; for all of them use sum, mean and the like".into(),
            ));
        }
        let kept = (0..)
            .zip(self.shape())
            .filter(|(axis, _)| !dropped.contains(axis));
        self.reshape(&Vec::from_iter(kept.map(|(_, &len)| len)))
    }

    /// Mean 0 and variance 1 over `axes`, in `f32`: what the fused norms' twins are made of.
    pub(super) fn standardised(&self, axes: &[usize], epsilon: f64) -> Result<Self> {
        self.deviations(axes)?.over_root_mean_square(axes, epsilon)
    }

    pub(super) fn over_root_mean_square(&self, axes: &[usize], epsilon: f64) -> Result<Self> {
        self * (self.square()?.mean_of(axes)? + epsilon)?.rsqrt()
    }

    fn deviations(&self, axes: &[usize]) -> Result<Self> {
        let x = self.to_dtype(DType::F32)?;
        &x - x.mean_of(axes)
    }

    fn variance_of(&self, axes: &[usize], correction: usize) -> Result<Self> {
        let divisor = (self.count_of(axes) - correction as f64).max(0.0);
        self.deviations(axes)?
            .square()?
            .scaled_sum(axes, divisor.recip())
    }

    fn norm_of(&self, axes: &[usize], p: f64) -> Result<Self> {
        let x = self.to_dtype(DType::F32)?;
        match p {
            1.0 => x.abs()?.sum_of(axes),
            2.0 => x.square()?.sum_of(axes)?.root(2.0),
            f64::INFINITY => x.abs()?.extreme_of(Fold::Max, axes),
            _ if p > 0.0 => x.abs()?.root(p.recip())?.sum_of(axes)?.root(p),
            _ => Err(Error::Input(format!("norm: p must be positive, not {p}"))),
        }
    }

    /// A root whose gradient at zero is zero, where the true slope may be infinite.
    fn root(&self, degree: f64) -> Result<Self> {
        let is_zero = self.eq(0)?;
        let safe = self.masked_fill(&is_zero, 1)?;
        let root = if degree == 2.0 {
            safe.sqrt()
        } else {
            safe.pow(degree.recip())
        };
        root?.masked_fill(&is_zero, 0)
    }

    fn logsumexp_of(&self, axes: &[usize]) -> Result<Self> {
        let x = self.to_dtype(DType::F32)?;
        if self.numel() == 0 {
            return x.sum_of(axes)?.log();
        }
        let top = x.detach().extreme_of(Fold::Max, axes)?;
        let shift = top.is_finite()?.if_else(&top, 0)?;
        (x - &shift)?.exp()?.sum_of(axes)?.log() + shift
    }
}
