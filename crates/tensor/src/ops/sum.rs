//! Sums and means. A reduction whose name ends in `_over` keeps its axes, with length 1.

use plimsoll_cpu::{Fold, Matrices};

use crate::follow::{as_for_whole_batch, is_following};
use crate::tensor::{Call, Placed};
use crate::{
    Axes, Axis, CpuLaunch, CudaLaunch, DType, Error, IndexKind, Indices, Layout, Linear, Op, Order,
    Plan, RawTensor, Result, Rows, Tensor, Tile,
};

#[crate::locate_errors]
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

    pub(super) fn over_all(&self, reduce: fn(&Self, &[usize]) -> Result<Self>) -> Result<Self> {
        reduce(self, &Vec::from_iter(0..self.shape().len()))?.reshape(&[])
    }

    pub(super) fn count_of(&self, axes: &[usize]) -> f64 {
        axes.iter().map(|&axis| self.shape()[axis] as f64).product()
    }

    pub(super) fn sum_of(&self, axes: &[usize]) -> Result<Self> {
        if !self.dtype().is_float() {
            return self
                .summing(axes)
                .gives_constant(self.raw().fold_over(Fold::Sum, axes)?);
        }
        self.scaled_sum(axes, 1.0)
    }

    pub(super) fn mean_of(&self, axes: &[usize]) -> Result<Self> {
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

    pub(super) fn scaled_sum(&self, axes: &[usize], scale: f64) -> Result<Self> {
        let call = self.summing(axes);
        let scale = call.number(scale);
        let y = self.raw().sum_over(axes, scale)?;
        call.gives_one(y, move |g, before| (g * scale)?.broadcast_to(before))
    }

    /// Undoes [`broadcast_to`](Self::broadcast_to) by summing over the repeated axes.
    pub(crate) fn sum_to(self, shape: &[usize]) -> Result<Self> {
        if self.shape() == shape && !is_following() {
            return Ok(self);
        }
        let added = self.shape().len() - shape.len();
        let wanted = |axis: usize| axis.checked_sub(added).map_or(1, |axis| shape[axis]);
        let is_repeated = |&axis: &usize| as_for_whole_batch(self.shape()[axis] != wanted(axis));
        match &Vec::from_iter((0..self.shape().len()).filter(is_repeated))[..] {
            [] => self.reshape(shape),
            axes => self.sum_of(axes)?.reshape(shape),
        }
    }
}

impl RawTensor {
    /// `scale` times the sum over `axes`, which stay with length 1, in `f32`.
    pub(super) fn sum_over(&self, axes: &[usize], scale: f64) -> Result<Self> {
        let (shape, order, extents) = self.reduction(axes)?;
        let output = Layout::dense(DType::F32, &shape, &order)?;
        Self::column_sums([self.dense_in(&order)?], extents, scale, output).map(|[sums]| sums)
    }

    /// The same over the middle axis of one or two dense `[outer, len, inner]` arrays: down each block of rows, and
    /// then down the blocks.
    fn column_sums<const N: usize>(
        arrays: [Self; N],
        extents: [usize; 3],
        scale: f64,
        output: Layout,
    ) -> Result<[Self; N]> {
        let (device, inputs) = (arrays[0].device(), arrays.each_ref());
        let shape = device.matrices(extents);
        let sum = |scale, output| {
            device.apply(
                Sum {
                    shape,
                    scale,
                    output,
                },
                &inputs,
            )
        };
        if shape.blocks() == 1 {
            return sum(scale, output);
        }
        let of_blocks = sum(1.0, Layout::row_major(DType::F32, &shape.results())?)?;
        Self::column_sums(of_blocks, shape.results(), scale, output)
    }

    /// The totals of one or two results that have a row for each block, as vectors.
    pub(super) fn over_blocks<const N: usize>(
        results: [Self; N],
        shape: Matrices,
    ) -> Result<[Self; N]> {
        let vector = Layout::row_major(DType::F32, &[shape.outer * shape.inner])?;
        match shape.blocks() {
            1 => Ok(results.map(|result| result.with_layout(vector.clone()))),
            _ => Self::column_sums(results, shape.results(), 1.0, vector),
        }
    }

    /// The shape without `axes`, an order in which those lie together, and the elements before
    /// them, along them and after them.
    pub(super) fn reduction(&self, axes: &[usize]) -> Result<(Vec<usize>, Order, [usize; 3])> {
        let mut shape = self.shape().to_vec();
        for (place, &axis) in axes.iter().enumerate() {
            self.layout().len_of(axis)?;
            if axes[..place].contains(&axis) {
                return Err(Error::Shape(format!(
                    "axes {axes:?} name axis {axis} twice"
                )));
            }
            shape[axis] = 1;
        }
        // The kernel sums one run of neighbouring axes. Gather them where the slowest one lies:
        // for the usual reductions they are there already, and nothing is copied.
        let is_summed = |axis: &usize| shape[*axis] != self.shape()[*axis];
        let order = self.layout().order().0;
        let (outer, rest) = order.split_at(order.iter().position(is_summed).unwrap_or(order.len()));
        let (summed, inner): (Vec<usize>, Vec<usize>) =
            rest.iter().partition(|axis| is_summed(axis));
        let count = |axes: &[usize]| axes.iter().map(|&axis| self.shape()[axis]).product();
        let order = Order([outer, &summed, &inner].concat().into());
        Ok((shape, order, [count(outer), count(&summed), count(&inner)]))
    }
}

/// Sums each block of rows, of each of its inputs.
#[derive(Debug)]
struct Sum {
    shape: Matrices,
    scale: f64,
    output: Layout,
}

impl Op for Sum {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        Ok(Plan::new(vec![self.output.clone(); layouts.len()]).flops(self.shape.extents()))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        Indices::of_matrices(layouts, self.shape, |place| {
            [Rows::Each, Rows::Block][2 * place / layouts.len()]
        })
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self {
            shape: tile.matrices(0, self.shape),
            output: self.output.clone(),
            ..*self
        }))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        for (place, out) in std::mem::take(&mut launch.outputs).into_iter().enumerate() {
            (launch.cpu).sum(
                self.shape,
                self.scale,
                launch.input(place).floats(),
                out.of(),
            );
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        Ok((launch.gpu).sum(self.shape, self.scale, launch.inputs, launch.outputs)?)
    }
}
