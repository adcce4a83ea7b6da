//! Reductions. One whose name ends in `_over` keeps its axes, with length 1.

use crate::graph::Edge;
use crate::operand::Placed;
use crate::tensor::Call;
use crate::{Axes, Axis, DType, Error, Fold, IndexKind, Linear, Result, Tensor, fold_name};

impl Tensor {
    /// The sum of all elements. That of whole numbers or booleans is exact, and `I64`.
    pub fn sum(&self) -> Result<Self> {
        self.over_all(Self::sum_of)
    }

    /// The sum over `axes`, which stay with length 1.
    pub fn sum_over(&self, axes: &[impl Axis]) -> Result<Self> {
        self.sum_of(&self.axes("sum", axes)?)
    }

    /// The mean of all elements, as `F32`. That of booleans is the share that are true.
    pub fn mean(&self) -> Result<Self> {
        self.over_all(Self::mean_of)
    }

    /// The mean over `axes`, which stay with length 1.
    pub fn mean_over(&self, axes: &[impl Axis]) -> Result<Self> {
        self.mean_of(&self.axes("mean", axes)?)
    }

    /// The product of all elements.
    pub fn prod(&self) -> Result<Self> {
        self.over_all(Self::product_of)
    }

    /// The product over `axes`, which stay with length 1.
    pub fn prod_over(&self, axes: &[impl Axis]) -> Result<Self> {
        self.product_of(&self.axes("prod", axes)?)
    }

    /// The greatest element, or NaN if there is one. Equal ones share the gradient.
    pub fn max(&self) -> Result<Self> {
        self.over_all(|x, axes| x.extreme_of(Fold::Max, axes))
    }

    /// The greatest over `axes`, which stay with length 1.
    #[doc(alias = "amax")]
    pub fn max_over(&self, axes: &[impl Axis]) -> Result<Self> {
        self.extreme_of(Fold::Max, &self.axes("max", axes)?)
    }

    /// The least element, or NaN if there is one. Equal ones share the gradient.
    pub fn min(&self) -> Result<Self> {
        self.over_all(|x, axes| x.extreme_of(Fold::Min, axes))
    }

    /// The least over `axes`, which stay with length 1.
    #[doc(alias = "amin")]
    pub fn min_over(&self, axes: &[impl Axis]) -> Result<Self> {
        self.extreme_of(Fold::Min, &self.axes("min", axes)?)
    }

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

    /// The running sum along `axis`.
    pub fn cumsum(&self, axis: impl Axis) -> Result<Self> {
        self.running_sum(self.axis("cumsum", axis)?)
    }

    fn running_sum(&self, axis: usize) -> Result<Self> {
        let call = Call::new("cumsum", &[self], &axis, |shapes| {
            Axes::along(shapes, &[axis]).linear(Linear::Jointly)
        });
        let y = self.raw().running_sum(axis, false)?;
        call.gives(y, [self.rule(move |g| g.running_sum(axis, true))])
    }

    fn over_all(&self, reduce: fn(&Self, &[usize]) -> Result<Self>) -> Result<Self> {
        reduce(self, &Vec::from_iter(0..self.shape().len()))?.reshape(&[])
    }

    fn count_of(&self, axes: &[usize]) -> f64 {
        axes.iter().map(|&axis| self.shape()[axis] as f64).product()
    }

    fn sum_of(&self, axes: &[usize]) -> Result<Self> {
        if !self.dtype().is_float() {
            return self
                .summing(axes)
                .gives(self.raw().fold_over(Fold::Sum, axes)?, []);
        }
        self.scaled_sum(axes, 1.0)
    }

    fn mean_of(&self, axes: &[usize]) -> Result<Self> {
        if !self.dtype().is_float() {
            // Multiplying by the reciprocal could leave a perfect accuracy short of 1.
            return self.sum_of(axes)? / self.count_of(axes).placed(self.device());
        }
        self.scaled_sum(axes, self.count_of(axes).recip())
    }

    fn summing(&self, axes: &[usize]) -> Call {
        Call::new("sum", &[self], &axes, |shapes| {
            Axes::elementwise(shapes)
                .except(axes, |_| Some(IndexKind::Summed))
                .linear(Linear::Jointly)
        })
    }

    fn scaled_sum(&self, axes: &[usize], scale: f64) -> Result<Self> {
        let (call, before) = (self.summing(axes), self.shape().to_vec());
        let scale = call.number(scale);
        let y = self.raw().sum_over(axes, scale)?;
        call.gives(
            y,
            [self.rule(move |g| g.affine(scale as f32, 0.0)?.broadcast_to(&before))],
        )
    }

    fn folding(&self, fold: Fold, axes: &[usize]) -> Call {
        Call::new(fold_name(fold), &[self], &axes, |shapes| {
            Axes::along(shapes, axes)
        })
    }

    pub(super) fn folded(&self, fold: Fold, axes: &[usize], rule: Option<Edge>) -> Result<Self> {
        self.folding(fold, axes)
            .gives(self.raw().fold_over(fold, axes)?, [rule])
    }

    fn product_of(&self, axes: &[usize]) -> Result<Self> {
        let (x, over) = (self.detach(), axes.to_vec());
        // The product of the others, found without dividing by zero.
        let rule = self.composed_rule(move |g| {
            let is_zero = x.eq(0)?;
            let factors = x.masked_fill(&is_zero, 1)?;
            let others_have_none = is_zero.sum_of(&over)?.eq(&is_zero)?;
            others_have_none.if_else((g * factors.product_of(&over) / factors)?, 0)
        });
        self.folded(Fold::Product, axes, rule)
    }

    fn extreme_of(&self, fold: Fold, axes: &[usize]) -> Result<Self> {
        let (call, y) = (self.folding(fold, axes), self.raw().fold_over(fold, axes)?);
        let (x, best, axes) = (self.detach(), Self::from_raw(y.clone()), axes.to_vec());
        let rule = self.composed_rule(move |g| {
            let is_best = x.eq(best)?;
            g / is_best.sum_of(&axes) * is_best
        });
        call.gives(y, [rule])
    }

    fn variance_of(&self, axes: &[usize], correction: usize) -> Result<Self> {
        let x = self.to_dtype(DType::F32)?;
        // The deviations sum to zero, so the mean passes on no gradient.
        let deviations = (&x - x.detach().mean_of(axes))?;
        let divisor = (self.count_of(axes) - correction as f64).max(0.0);
        deviations.square()?.scaled_sum(axes, divisor.recip())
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
