//! Ops that users write in their own crates.

use std::fmt::Debug;

use plimsoll_cpu::Cpu;
use plimsoll_cuda::{CudaKernel, Gpu};

use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Order, Plan, RawTensor, Result,
};

/// A computation of your own on arrays of `f32`, for `Tensor::from_kernel`.
///
/// Its memory is on the books like any op's, so it takes part in halving, dry runs and eviction.
/// It may be run again to recompute its result, and must then give the same bits.
pub trait Kernel: Debug + Send + Sync + 'static {
    /// The name that errors give.
    fn name(&self) -> &'static str;

    /// Checks the inputs' shapes, and gives the output's.
    fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>>;

    /// How the inputs' axes correspond to the output's. By default they do not, so a trainer keeps
    /// whole any batch whose samples the kernel reads.
    ///
    /// A trainer compares kernels by their `Debug` text, so let that show every setting.
    fn axes(&self, _shapes: &[&[usize]]) -> Axes {
        Axes::whole()
    }

    /// The elements of working memory that it needs. Ask here, and allocate nothing large.
    fn scratch(&self, _shapes: &[&[usize]]) -> usize {
        0
    }

    /// Computes the output on the CPU.
    fn run(&self, arrays: Arrays<'_>);

    /// The same computation on a GPU. Without one, using the kernel there is an error.
    fn cuda(&self, _shapes: &[&[usize]]) -> Option<CudaKernel> {
        None
    }
}

/// What a [`Kernel`] works on. Every array is dense and row-major, whatever its tensor's layout and
/// floating-point type.
#[derive(Debug)]
#[non_exhaustive]
pub struct Arrays<'a> {
    /// The inputs' shapes.
    pub shapes: &'a [&'a [usize]],
    /// The inputs.
    pub inputs: &'a [&'a [f32]],
    /// The output, which starts as zeros.
    pub output: &'a mut [f32],
    /// Working memory, which holds stale values.
    pub scratch: &'a mut [f32],
}

impl RawTensor {
    /// Runs a user's kernel.
    pub fn from_kernel(kernel: Box<dyn Kernel>, inputs: &[&Self]) -> Result<Self> {
        let Some(first) = inputs.first() else {
            return Err(Error::Input(format!(
                "{}: a kernel needs at least one input",
                kernel.name()
            )));
        };
        let dense = inputs
            .iter()
            .map(|input| input.dense_in(&Order::row_major(input.shape().len())));
        let dense = dense.collect::<Result<Vec<_>>>()?;
        let [output] = first
            .device()
            .apply(Own(kernel), &dense.iter().collect::<Vec<_>>())?;
        Ok(output)
    }
}

#[derive(Debug)]
struct Own(Box<dyn Kernel>);

fn shapes(layouts: &[Layout]) -> Vec<&[usize]> {
    layouts.iter().map(Layout::shape).collect()
}

impl Op for Own {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let shape = self.0.output_shape(&shapes(layouts))?;
        let output = Layout::row_major(DType::F32, &shape)?;
        // Unknown, so guessed as dear enough that offloading usually wins over recomputing.
        let touched = layouts
            .iter()
            .map(Layout::count)
            .fold(output.count(), usize::saturating_add);
        Ok(Plan::new([output]).flops([100, touched]))
    }

    fn cpu_scratch(&self, _: &Cpu, layouts: &[Layout]) -> usize {
        self.0.scratch(&shapes(layouts))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [output] = launch.outputs();
        launch.cpu.fill(0.0, output);
        let shapes = shapes(&launch.layouts[..launch.inputs.len()]);
        self.0.run(Arrays {
            shapes: &shapes,
            inputs: &launch.inputs,
            output,
            scratch: launch.scratch,
        });
    }

    fn cuda_scratch(&self, _: &Gpu, layouts: &[Layout], _: usize) -> Result<usize> {
        Ok(self.0.scratch(&shapes(layouts)))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let CudaLaunch {
            gpu,
            inputs,
            outputs,
            scratch,
            ..
        } = launch;
        let Some(kernel) = self.0.cuda(&shapes(&launch.layouts[..inputs.len()])) else {
            return Err(Error::Device(
                "it has no CUDA kernel; give it one, or move its inputs to the CPU with to_device"
                    .into(),
            ));
        };
        let arrays = [outputs, inputs, &[scratch]].concat();
        gpu.fill(0.0, outputs[0])?;
        Ok(gpu.launch_own(&kernel, &arrays)?)
    }
}
