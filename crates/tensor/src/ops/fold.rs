//! Extremes, their places, and products, for tensors of any type.

use std::ops::Range;

use plimsoll_cpu::{Cpu, Fold, Function, Matrices};
use plimsoll_cuda::Gpu;
use smallvec::smallvec;

use crate::tensor::{Call, is_composing, through_twin};
use crate::{
    Axes, Axis, CpuLaunch, CudaLaunch, DType, ElementsMut, Error, Indices, Layout, Op, Plan,
    RawTensor, Result, Tensor, Tile,
};

/// The elements and the fewest rows of a block.
pub(super) const BLOCK: [usize; 2] = [1 << 20, 1 << 10];

#[crate::locate_errors]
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
        let folded = self.dense_in(&order)?.fold_columns(fold, extents)?;
        let layout = Layout::dense(folded.dtype(), &shape, &order)?;
        Ok(match fold.finds_place() {
            true => folded
                .with_layout(layout)
                .known_within(0, extents[1] as i64 - 1),
            false => folded.with_layout(layout),
        })
    }

    /// Folds the middle axis of a dense array: down each block of rows, and then down the blocks.
    fn fold_columns(&self, fold: Fold, extents: [usize; 3]) -> Result<Self> {
        let shape = Matrices::in_blocks(extents, BLOCK[0], BLOCK[1]);
        let of_blocks = |fold| {
            self.device()
                .apply(
                    Folding {
                        fold: Some(fold),
                        shape,
                    },
                    &[self],
                )
                .map(|[folded]| folded)
        };
        let extreme = match fold {
            _ if shape.blocks() == 1 => return of_blocks(fold),
            Fold::ArgMax => Fold::Max,
            Fold::ArgMin => Fold::Min,
            _ => return of_blocks(fold)?.fold_columns(fold, shape.results()),
        };
        let starts = Layout::row_major(DType::I64, &[shape.blocks(), 1])?;
        let terms = smallvec![
            of_blocks(fold)?,
            Self::counting(self.device(), starts, 0, shape.block as i64)?
        ];
        let best = of_blocks(extreme)?.fold_columns(fold, shape.results())?;
        Self::evaluate(name(fold), Function::add.into(), terms, DType::I64)?.gather(1, &best)
    }

    /// The sum of the squares of all elements, as one `f32`. A dense tensor is read once, and not copied.
    pub fn sum_of_squares(&self) -> Result<Self> {
        let shape = Matrices::in_blocks([1, self.layout().count(), 1], BLOCK[0], BLOCK[1]);
        let dense = self.dense_in(&self.layout().order())?;
        let [sums] = self
            .device()
            .apply(Folding { fold: None, shape }, &[&dense])?;
        Self::over_blocks([sums], shape)?[0].reshape(&[])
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

/// Folds each block of rows.
#[derive(Debug)]
struct Folding {
    /// `None` sums the squares.
    fold: Option<Fold>,
    shape: Matrices,
}

impl Folding {
    /// The blocks as dense arrays that a kernel can take: the extents of each, its elements and its results.
    fn arrays(&self) -> Vec<([usize; 3], Range<usize>, Range<usize>)> {
        let (
            Matrices {
                outer,
                len,
                inner,
                block,
                ..
            },
            blocks,
        ) = (self.shape, self.shape.blocks());
        let lengths = match len % block {
            _ if blocks == 1 => vec![[outer, len]],
            0 if self.fold.is_some() => vec![[outer * blocks, block]],
            _ => Vec::from_iter(
                (0..outer * blocks).map(|at| [1, block.min(len - at % blocks * block)]),
            ),
        };
        let mut ends = [0; 2];
        let array = |[count, rows]: [usize; 2]| {
            let starts = ends;
            ends = [starts[0] + count * rows * inner, starts[1] + count * inner];
            ([count, rows, inner], starts[0]..ends[0], starts[1]..ends[1])
        };
        lengths.into_iter().map(array).collect()
    }
}

impl Op for Folding {
    fn name(&self) -> &'static str {
        self.fold.map_or("sum of squares", name)
    }

    fn takes(&self, _: usize, dtype: DType) -> bool {
        dtype.is_float() || self.fold.is_some()
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        if self.shape.len == 0 && !matches!(self.fold, None | Some(Fold::Sum | Fold::Product)) {
            let shape = layouts[0].shape();
            return Err(Error::Shape(format!(
                "an empty axis of {shape:?} has no element to choose"
            )));
        }
        let dtype = match self.fold {
            Some(Fold::Max | Fold::Min) => layouts[0].dtype(),
            Some(Fold::ArgMax | Fold::ArgMin) => DType::I64,
            _ => layouts[0].dtype().of_totals(),
        };
        Ok(
            Plan::new([Layout::row_major(dtype, &self.shape.results())?])
                .flops(self.shape.extents()),
        )
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        Indices::of_reduction(layouts, self.shape)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self {
            shape: tile.matrices(0, self.shape),
            ..*self
        }))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        self.fold
            .map_or(cpu.sum_of_squares_scratch(self.shape.block), |_| 0)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, x, [out]) = (launch.cpu, launch.input(0), launch.typed_outputs());
        for (extents, elements, results) in self.arrays() {
            let (x, out) = (
                x.slice(elements),
                ElementsMut {
                    dtype: out.dtype,
                    bytes: &mut *out.bytes,
                }
                .slice(results),
            );
            match self.fold {
                Some(fold) => cpu.fold(fold, extents, x.values(), out.values()),
                None => out.of()[0] = cpu.sum_of_squares(x.floats(), launch.scratch),
            }
        }
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], _: usize) -> Result<usize> {
        Ok(match self.fold {
            Some(_) => gpu.fold_scratch(self.arrays()[0].0),
            None => Gpu::sums_of_squares_scratch([self.shape.block]),
        })
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let CudaLaunch { gpu, scratch, .. } = launch;
        for (extents, elements, results) in self.arrays() {
            let (x, out) = (
                launch.inputs[0].slice(elements),
                launch.outputs[0].slice(results),
            );
            match self.fold {
                Some(fold) => gpu.fold(fold, extents, x, out, scratch),
                None => gpu.sums_of_squares(&[x], out, scratch),
            }?;
        }
        Ok(())
    }
}
