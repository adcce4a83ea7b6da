//! Extremes, products, running sums and sorting along axes, for tensors of any type.

use plimsoll_cpu::Cpu;
use plimsoll_cuda::Gpu;

use crate::{
    CpuLaunch, CudaLaunch, DType, Error, Fold, Layout, Op, Order, Plan, RawTensor, Result,
};

impl Layout {
    /// The elements before `axis`, along it and after it, when the axes lie in this order.
    pub(super) fn extents(&self, axis: usize, order: &Order) -> [usize; 3] {
        let lengths = order.arrange(self.shape());
        let place = order.0.iter().take_while(|&&other| other != axis).count();
        let count = |lengths: &[usize]| lengths.iter().product();
        [
            count(&lengths[..place]),
            lengths[place],
            count(&lengths[place + 1..]),
        ]
    }
}

impl RawTensor {
    /// Folds `axes`, which stay with length 1. Sums and products are `F32` or `I64`.
    pub fn fold_over(&self, fold: Fold, axes: &[usize]) -> Result<Self> {
        let (shape, order, extents) = self.reduction(axes)?;
        let dtype = match fold {
            Fold::Max | Fold::Min => self.dtype(),
            Fold::ArgMax | Fold::ArgMin => DType::I64,
            Fold::Sum | Fold::Product => self.total_dtype(),
        };
        let output = Layout::dense(dtype, &shape, &order)?;
        let folded = self.along(Work::Fold(fold), extents, &order, output)?;
        if fold.finds_place() {
            return Ok(folded.known_within(0, extents[1] as i64 - 1));
        }
        Ok(folded)
    }

    /// The running sum along `axis`, from its start or from its end, as `F32` or `I64`.
    pub fn running_sum(&self, axis: usize, from_end: bool) -> Result<Self> {
        self.layout().len_of(axis)?;
        let order = self.layout().order();
        let output = Layout::dense(self.total_dtype(), self.shape(), &order)?;
        self.along(
            Work::RunningSum { from_end },
            output.extents(axis, &order),
            &order,
            output,
        )
    }

    /// The places along `axis` of the first `wanted` elements in sorted order. Equal ones keep
    /// their order, and NaN counts as the greatest.
    pub fn sorted_places(&self, axis: usize, descending: bool, wanted: usize) -> Result<Self> {
        let len = self.layout().len_of(axis)?;
        let others = (0..self.shape().len()).filter(|&other| other != axis);
        let order = Order(others.chain([axis]).collect());
        let output = Layout::dense(DType::I64, self.shape(), &order)?;
        let work = Work::Sort { descending, wanted };
        let places = self.along(work, output.extents(axis, &order), &order, output)?;
        let places = places.known_within(0, len as i64 - 1);
        if wanted == len {
            return Ok(places);
        }
        // A view would keep the others alive.
        places
            .narrow(axis, 0, wanted)?
            .map_in(crate::Unary::Identity, order)
    }

    /// The sum of the squares of all elements, as one `f32`. A dense tensor is read once, and not copied.
    pub fn sum_of_squares(&self) -> Result<Self> {
        let (extents, output) = (
            [1, self.layout().count(), 1],
            Layout::row_major(DType::F32, &[])?,
        );
        self.along(Work::SumOfSquares, extents, &self.layout().order(), output)
    }

    pub(super) fn total_dtype(&self) -> DType {
        if self.dtype().is_float() {
            DType::F32
        } else {
            DType::I64
        }
    }

    fn along(
        &self,
        work: Work,
        extents: [usize; 3],
        order: &Order,
        output: Layout,
    ) -> Result<Self> {
        let op = Along {
            work,
            extents,
            output,
        };
        let dense = self
            .dense_in(order)
            .map_err(|error| error.context(op.name()))?;
        let [result] = self.device().apply(op, &[&dense])?;
        Ok(result)
    }
}

/// What errors call a fold.
pub fn fold_name(fold: Fold) -> &'static str {
    match fold {
        Fold::Max => "max",
        Fold::Min => "min",
        Fold::ArgMax => "argmax",
        Fold::ArgMin => "argmin",
        Fold::Sum => "sum",
        Fold::Product => "prod",
    }
}

#[derive(Clone, Copy, Debug)]
enum Work {
    Fold(Fold),
    RunningSum { from_end: bool },
    Sort { descending: bool, wanted: usize },
    SumOfSquares,
}

/// Works along the middle one of three dense axes.
#[derive(Debug)]
struct Along {
    work: Work,
    extents: [usize; 3],
    output: Layout,
}

impl Op for Along {
    fn name(&self) -> &'static str {
        match self.work {
            Work::Fold(fold) => fold_name(fold),
            Work::RunningSum { .. } => "cumsum",
            Work::Sort { .. } => "sort",
            Work::SumOfSquares => "sum of squares",
        }
    }

    fn takes(&self, _: usize, dtype: DType) -> bool {
        dtype.is_float() || !matches!(self.work, Work::SumOfSquares)
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let chooses =
            matches!(self.work, Work::Fold(fold) if !matches!(fold, Fold::Sum | Fold::Product));
        if chooses && self.extents[1] == 0 {
            return Err(Error::Shape(format!(
                "an empty axis of {:?} has no element to choose",
                layouts[0].shape()
            )));
        }
        let effort = if matches!(self.work, Work::Sort { .. }) {
            256
        } else {
            1
        };
        Ok(Plan::new([self.output.clone()]).flops([layouts[0].count(), effort]))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        match self.work {
            Work::SumOfSquares => cpu.sum_of_squares_scratch(self.extents[1]),
            _ => 0,
        }
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, x, [out]) = (launch.cpu, launch.input(0), launch.typed_outputs());
        let extents @ [rows, len, _] = self.extents;
        match self.work {
            Work::Fold(fold) => cpu.fold(fold, extents, x.values(), out.values()),
            Work::RunningSum { from_end } => {
                cpu.running_sum(extents, from_end, x.values(), out.values())
            }
            Work::Sort { descending, wanted } => {
                cpu.sorted_places([rows, len], descending, wanted, x.values(), out.of())
            }
            Work::SumOfSquares => out.of()[0] = cpu.sum_of_squares(x.floats(), launch.scratch),
        }
    }

    fn cuda_scratch(&self, gpu: &Gpu, layouts: &[Layout], _: usize) -> Result<usize> {
        Ok(match self.work {
            Work::Fold(_) | Work::SumOfSquares => gpu.fold_scratch(self.extents),
            Work::RunningSum { .. } => 0,
            Work::Sort { .. } => gpu.sort_scratch(layouts[0].count()),
        })
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, x, out, extents) = (
            launch.gpu,
            launch.inputs[0],
            launch.outputs[0],
            self.extents,
        );
        Ok(match self.work {
            Work::Fold(fold) => gpu.fold(fold, extents, x, out, launch.scratch),
            Work::RunningSum { from_end } => gpu.running_sum(extents, from_end, x, out),
            Work::Sort { descending, .. } => {
                gpu.sorted_places(extents, descending, x, out, launch.scratch)
            }
            Work::SumOfSquares => gpu.sum_of_squares(x, out, launch.scratch),
        }?)
    }
}
