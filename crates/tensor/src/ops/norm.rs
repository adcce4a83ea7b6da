use plimsoll_cpu::{Cpu, InstanceNorm};
use plimsoll_cuda::Gpu;

use crate::{CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Plan, RawTensor, Result};

impl RawTensor {
    /// Normalises each channel of each image, then applies a leaky ReLU if there is a `slope`.
    /// Returns the result, and the statistics that its gradient needs.
    pub fn instance_norm(&self, epsilon: f32, slope: Option<f32>) -> Result<[Self; 2]> {
        let norm = geometry(self.layout(), epsilon, slope)?;
        self.device().apply(Normalise(norm), &[&self.standard()?])
    }

    /// From the gradient of [`instance_norm`](Self::instance_norm)'s result, that of its input.
    pub fn instance_norm_gradient(
        &self,
        input: &Self,
        stats: &Self,
        epsilon: f32,
        slope: Option<f32>,
    ) -> Result<Self> {
        let op = NormGradient(geometry(input.layout(), epsilon, slope)?);
        let [gradient] = self
            .device()
            .apply(op, &[&input.standard()?, stats, &self.standard()?])?;
        Ok(gradient)
    }
}

fn geometry(input: &Layout, epsilon: f32, slope: Option<f32>) -> Result<InstanceNorm> {
    let [batch, channels, height, width] = input.dims()?;
    if height * width < 2 {
        return Err(Error::Shape(format!(
            "an input of {height}×{width} is too small for instance norm, which needs 2 pixels"
        )));
    }
    Ok(InstanceNorm {
        batch,
        pixels: height * width,
        channels,
        epsilon,
        slope,
    })
}

#[derive(Debug)]
struct Normalise(InstanceNorm);

impl Op for Normalise {
    fn name(&self) -> &'static str {
        "instance norm"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let output = Layout::standard(layouts[0].dtype(), layouts[0].shape())?;
        let stats = Layout::row_major(DType::F32, &[self.0.batch, 2, self.0.channels])?;
        Ok(Plan::new([output, stats]).flops([6, layouts[0].count()]))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.norm_scratch(&self.0)
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [y, stats] = launch.typed_outputs();
        let (x, y) = (launch.input(0).floats(), y.floats());
        launch
            .cpu
            .norm_forward(&self.0, x, y, stats.of(), launch.scratch);
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], _: usize) -> Result<usize> {
        Ok(gpu.norm_scratch(&self.0))
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (x, y, stats) = (launch.inputs[0], launch.outputs[0], launch.outputs[1]);
        Ok(launch
            .gpu
            .norm_forward(&self.0, x, y, stats, launch.scratch)?)
    }
}

#[derive(Debug)]
struct NormGradient(InstanceNorm);

impl Op for NormGradient {
    fn name(&self) -> &'static str {
        "instance norm gradient"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let output = Layout::standard(layouts[0].dtype(), layouts[0].shape())?;
        Ok(Plan::new([output]).flops([12, layouts[0].count()]))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.norm_scratch(&self.0)
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [dx] = launch.typed_outputs();
        let ([x, dy], stats) = ([0, 2].map(|at| launch.input(at).floats()), launch.inputs[1]);
        launch
            .cpu
            .norm_gradient(&self.0, x, stats, dy, dx.floats(), launch.scratch);
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], _: usize) -> Result<usize> {
        Ok(gpu.norm_scratch(&self.0))
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (inputs, dx) = (
            [0, 1, 2].map(|input| launch.inputs[input]),
            launch.outputs[0],
        );
        Ok(launch
            .gpu
            .norm_gradient(&self.0, inputs, dx, launch.scratch)?)
    }
}
