//! Extremes, their places, and products, for tensors of any type.

use plimsoll_cpu::{Cpu, Fold};
use plimsoll_cuda::Gpu;

use crate::tensor::{Call, is_composing, through_twin};
use crate::{
    Axes, Axis, CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Plan, RawTensor, Result, Tensor,
};

impl Tensor {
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

    /// The place of the first greatest element along `axis`, which is dropped. NaN is the greatest.
    pub fn argmax(&self, axis: impl Axis) -> Result<Self> {
        self.place_of(Fold::ArgMax, self.axis("argmax", axis)?)
    }

    /// The place of the first least element along `axis`, which is dropped. NaN is the least.
    pub fn argmin(&self, axis: impl Axis) -> Result<Self> {
        self.place_of(Fold::ArgMin, self.axis("argmin", axis)?)
    }

    fn place_of(&self, fold: Fold, axis: usize) -> Result<Self> {
        self.places_of(fold, axis)?.squeeze(axis)
    }

    pub(super) fn places_of(&self, fold: Fold, axis: usize) -> Result<Self> {
        self.folding(fold, &[axis])
            .gives_constant(self.raw().fold_over(fold, &[axis])?)
    }

    fn folding(&self, fold: Fold, axes: &[usize]) -> Call {
        Call::new(name(fold), &[self], &axes, |shapes| {
            Axes::along(shapes, axes)
        })
    }

    fn product_of(&self, axes: &[usize]) -> Result<Self> {
        let (call, x, axes) = (
            self.folding(Fold::Product, axes),
            self.clone(),
            axes.to_vec(),
        );
        call.gives(x.raw().fold_over(Fold::Product, &axes)?, move |g, to| {
            if is_composing() && x.numel() > 0 {
                let last =
                    |x: Self, &axis: &usize| x.cumprod(axis)?.narrow(axis, x.shape()[axis] - 1, 1);
                return through_twin(g, to, &[&x], &|x| axes.iter().try_fold(x[0].clone(), last));
            }
            // The product of the others, found without dividing by zero.
            let is_zero = x.eq(0)?;
            let factors = x.masked_fill(&is_zero, 1)?;
            let others_have_none = is_zero.sum_of(&axes)?.eq(&is_zero)?;
            to.give(0, |_| {
                others_have_none.if_else((g * factors.product_of(&axes) / factors)?, 0)
            })
        })
    }

    pub(super) fn extreme_of(&self, fold: Fold, axes: &[usize]) -> Result<Self> {
        let (call, best) = (self.folding(fold, axes), self.raw().fold_over(fold, axes)?);
        let (x, axes) = (self.detach(), axes.to_vec());
        call.gives(best.clone(), move |g, to| {
            let is_best = x.eq(Self::at(to.node(), best))?;
            to.give(0, |_| g / is_best.sum_of(&axes) * is_best)
        })
    }
}

impl RawTensor {
    /// Folds `axes`, which stay with length 1. Sums and products are `F32` or `I64`.
    pub(super) fn fold_over(&self, fold: Fold, axes: &[usize]) -> Result<Self> {
        let (shape, order, extents) = self.reduction(axes)?;
        let dtype = match fold {
            Fold::Max | Fold::Min => self.dtype(),
            Fold::ArgMax | Fold::ArgMin => DType::I64,
            Fold::Sum | Fold::Product => self.dtype().of_totals(),
        };
        let (fold, output) = (Some(fold), Layout::dense(dtype, &shape, &order)?);
        let [folded] = self.device().apply(
            Folding {
                fold,
                extents,
                output,
            },
            &[&self.dense_in(&order)?],
        )?;
        Ok(match fold {
            Some(Fold::ArgMax | Fold::ArgMin) => folded.known_within(0, extents[1] as i64 - 1),
            _ => folded,
        })
    }

    /// The sum of the squares of all elements, as one `f32`. A dense tensor is read once, and not copied.
    pub fn sum_of_squares(&self) -> Result<Self> {
        let op = Folding {
            fold: None,
            extents: [1, self.layout().count(), 1],
            output: Layout::row_major(DType::F32, &[])?,
        };
        let [sum] = self
            .device()
            .apply(op, &[&self.dense_in(&self.layout().order())?])?;
        Ok(sum)
    }
}

fn name(fold: Fold) -> &'static str {
    match fold {
        Fold::Max => "max",
        Fold::Min => "min",
        Fold::ArgMax => "argmax",
        Fold::ArgMin => "argmin",
        Fold::Sum => "sum",
        Fold::Product => "prod",
    }
}

/// Folds the middle one of three dense axes.
#[derive(Debug)]
struct Folding {
    /// `None` sums the squares.
    fold: Option<Fold>,
    extents: [usize; 3],
    output: Layout,
}

impl Op for Folding {
    fn name(&self) -> &'static str {
        self.fold.map_or("sum of squares", name)
    }

    fn takes(&self, _: usize, dtype: DType) -> bool {
        dtype.is_float() || self.fold.is_some()
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        if self.extents[1] == 0 && !matches!(self.fold, None | Some(Fold::Sum | Fold::Product)) {
            let shape = layouts[0].shape();
            return Err(Error::Shape(format!(
                "an empty axis of {shape:?} has no element to choose"
            )));
        }
        Ok(Plan::new([self.output.clone()]).flops(self.extents))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        self.fold
            .map_or(cpu.sum_of_squares_scratch(self.extents[1]), |_| 0)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, x, [out]) = (launch.cpu, launch.input(0), launch.typed_outputs());
        match self.fold {
            Some(fold) => cpu.fold(fold, self.extents, x.values(), out.values()),
            None => out.of()[0] = cpu.sum_of_squares(x.floats(), launch.scratch),
        }
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], _: usize) -> Result<usize> {
        Ok(gpu.fold_scratch(self.extents))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, x, out) = (launch.gpu, launch.inputs[0], launch.outputs[0]);
        Ok(match self.fold {
            Some(fold) => gpu.fold(fold, self.extents, x, out, launch.scratch),
            None => gpu.sum_of_squares(x, out, launch.scratch),
        }?)
    }
}
