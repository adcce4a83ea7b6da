//! Running totals along an axis.

use crate::tensor::Call;
use crate::{Axes, Axis, CpuLaunch, CudaLaunch, DType, Layout, Linear, Op, Plan, Result, Tensor};

impl Tensor {
    /// The running sum along `axis`.
    pub fn cumsum(&self, axis: impl Axis) -> Result<Self> {
        self.running_sum(self.axis("cumsum", axis)?, false)
    }

    fn running_sum(&self, axis: usize, from_end: bool) -> Result<Self> {
        let call = Call::new("cumsum", &[self], &(axis, from_end), |shapes| {
            Axes::along(shapes, &[axis]).linear(Linear::Jointly)
        });
        let order = self.raw().layout().order();
        let output = Layout::dense(self.dtype().of_totals(), self.shape(), &order)?;
        let extents = output.extents(axis, &order);
        let [sums] = self.device().apply(
            Scan {
                extents,
                from_end,
                output,
            },
            &[&self.raw().dense_in(&order)?],
        )?;
        call.gives_one(sums, move |g, _| g.running_sum(axis, !from_end))
    }
}

/// Runs along the middle one of three dense axes.
#[derive(Debug)]
struct Scan {
    extents: [usize; 3],
    from_end: bool,
    output: Layout,
}

impl Op for Scan {
    fn name(&self) -> &'static str {
        "cumsum"
    }

    fn takes(&self, _: usize, _: DType) -> bool {
        true
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.output.clone()]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (x, [out]) = (launch.input(0).values(), launch.typed_outputs());
        launch
            .cpu
            .running_sum(self.extents, self.from_end, x, out.values());
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        Ok(launch.gpu.running_sum(
            self.extents,
            self.from_end,
            launch.inputs[0],
            launch.outputs[0],
        )?)
    }
}
