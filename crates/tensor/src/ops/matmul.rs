use plimsoll_cpu::{Cpu, Strided};
use plimsoll_cuda::Gpu;

use crate::{CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Plan, RawTensor, Result};

impl RawTensor {
    /// The product of two matrices, with any strides.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.matmul_as(other, self.device().product_dtype([self, other]))
    }

    /// As [`matmul`](Self::matmul), with a result of this type whatever the device's precision.
    pub fn matmul_as(&self, other: &Self, dtype: DType) -> Result<Self> {
        let [product] = self.device().apply(Matmul(dtype), &[self, other])?;
        Ok(product)
    }
}

#[derive(Debug)]
struct Matmul(DType);

fn extents(layouts: &[Layout]) -> [usize; 3] {
    [
        layouts[0].shape()[0],
        layouts[0].shape()[1],
        layouts[1].shape()[1],
    ]
}

impl Op for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        match (layouts[0].shape(), layouts[1].shape()) {
            (&[m, k], &[rows, n]) if k == rows => {
                Ok(Plan::new([Layout::row_major(self.0, &[m, n])?]).flops([2, m, k, n]))
            }
            (a, b) => Err(Error::Shape(format!(
                "expected [m, k] and [k, n], but got {a:?} and {b:?}"
            ))),
        }
    }

    fn cpu_scratch(&self, cpu: &Cpu, layouts: &[Layout]) -> usize {
        let [m, k, n] = extents(layouts);
        cpu.matmul_scratch(m, k, n)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], [m, k, n]) = (launch.outputs(), extents(launch.layouts));
        let [a, b] = [0, 1].map(|input| Strided {
            data: launch.inputs[input],
            strides: launch.layouts[input].strides(),
        });
        launch.cpu.matmul(m, k, n, a, b, out, launch.scratch);
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_scratch(&self, gpu: &Gpu, layouts: &[Layout], most: usize) -> Result<usize> {
        let [a, b] = [0, 1].map(|at| (layouts[at].span().len(), layouts[at].dtype().format()));
        let [m, _, n] = extents(layouts);
        Ok(gpu.matmul_scratch([a, b, (m * n, self.0.format())], most))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let CudaLaunch {
            gpu,
            layouts,
            inputs,
            outputs,
            scratch,
        } = launch;
        let [a, b] = [0, 1].map(|input| plimsoll_cuda::Strided {
            data: inputs[input],
            strides: layouts[input].strides(),
        });
        Ok(gpu.matmul(extents(layouts), a, b, outputs[0], scratch)?)
    }
}
