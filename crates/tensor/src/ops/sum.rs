use plimsoll_cpu::Cpu;
use plimsoll_cuda::Gpu;

use crate::{CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Order, Plan, RawTensor, Result};

impl RawTensor {
    /// `scale` times the sum over `axes`, which stay with length 1, in `f32`.
    pub fn sum_over(&self, axes: &[usize], scale: f64) -> Result<Self> {
        let (shape, order, extents) = self.reduction(axes)?;
        let op = Sum {
            extents,
            scale,
            output: Layout::dense(DType::F32, &shape, &order)?,
        };
        let [sum] = self.device().apply(op, &[&self.dense_in(&order)?])?;
        Ok(sum)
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

    /// Undoes [`broadcast_to`](Self::broadcast_to) by summing over the repeated axes.
    pub fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        let added = self.shape().len().saturating_sub(shape.len());
        let wanted = |axis: usize| axis.checked_sub(added).map_or(1, |axis| shape[axis]);
        let axes: Vec<_> = (0..self.shape().len())
            .filter(|&axis| self.shape()[axis] != wanted(axis))
            .collect();
        if axes.is_empty() {
            return self.reshape(shape);
        }
        self.sum_over(&axes, 1.0)?.reshape(shape)
    }
}

/// Sums the middle one of three dense axes.
#[derive(Debug)]
struct Sum {
    extents: [usize; 3],
    scale: f64,
    output: Layout,
}

impl Op for Sum {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.output.clone()]).flops(self.extents))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        let [outer, len, inner] = self.extents;
        cpu.sum_scratch(outer, len, inner)
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], [outer, len, inner]) = (launch.outputs(), self.extents);
        launch.cpu.sum(
            outer,
            len,
            inner,
            self.scale,
            launch.input(0).floats(),
            out,
            launch.scratch,
        );
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], _: usize) -> Result<usize> {
        Ok(gpu.sum_scratch(self.extents))
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, x, out) = (launch.gpu, launch.inputs[0], launch.outputs[0]);
        Ok(gpu.sum(self.extents, self.scale, x, out, launch.scratch)?)
    }
}
