use plimsoll_cpu::Curve;

use crate::{CpuLaunch, CudaLaunch, Layout, Op, Plan, RawTensor, Result};

impl RawTensor {
    /// The curve at each element, or given the `gradient` of that, the gradient of this tensor.
    pub fn curve(&self, curve: Curve, gradient: Option<&Self>) -> Result<Self> {
        let order = self.layout().order();
        let x = self.dense_in(&order)?;
        let gradient = gradient.map(|it| it.dense_in(&order)).transpose()?;
        let output = Layout::dense(self.dtype(), self.shape(), &order)?;
        let inputs = Vec::from_iter([&x].into_iter().chain(&gradient));
        let [result] = self.device().apply(Follow { curve, output }, &inputs)?;
        Ok(result)
    }
}

/// What errors call a curve.
pub fn curve_name(curve: Curve) -> &'static str {
    match curve {
        Curve::Gelu | Curve::GeluTanh => "gelu",
        Curve::Silu => "silu",
        Curve::Huber { .. } => "huber",
    }
}

#[derive(Debug)]
struct Follow {
    curve: Curve,
    output: Layout,
}

impl Op for Follow {
    fn name(&self) -> &'static str {
        curve_name(self.curve)
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.output.clone()]).flops([24, self.output.count()]))
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], x) = (launch.typed_outputs(), launch.input(0).floats());
        let dy = (launch.inputs.len() > 1).then(|| launch.input(1).floats());
        launch.cpu.curve(self.curve, x, dy, out.floats());
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (x, dy) = (launch.inputs[0], launch.inputs.get(1).copied());
        Ok(launch.gpu.curve(self.curve, x, dy, launch.outputs[0])?)
    }
}
