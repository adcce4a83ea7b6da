use plimsoll_cpu::{Cpu, Matmul, Strided};
use plimsoll_cuda::Gpu;

use crate::{CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Order, Plan, RawTensor, Result};

impl RawTensor {
    /// The products of matrices with any strides, over up to two axes of batch that both tensors
    /// have, and with `bias` added to each row.
    pub fn matmul(&self, other: &Self, bias: Option<&Self>) -> Result<Self> {
        let op = Multiply(self.device().product_dtype([self, other]));
        let bias = bias.map(Self::standard).transpose()?;
        let inputs = Vec::from_iter([self, other].into_iter().chain(&bias));
        let [product] = self.device().apply(op, &inputs)?;
        Ok(product)
    }

    /// The product as the gradient of a factor with this layout: in its type, and transposed in
    /// memory if it is. A weight's gradient then needs no copy.
    pub fn matmul_like(&self, other: &Self, factor: &Layout) -> Result<Self> {
        let op = Multiply(factor.dtype());
        if matches!(factor.strides(), [.., down, across] if down < across) {
            let (a, b) = (other.transposed()?, self.transposed()?);
            let [product] = self.device().apply(op, &[&a, &b])?;
            return product.transposed();
        }
        let [product] = self.device().apply(op, &[self, other])?;
        Ok(product)
    }

    /// A view with the last two axes swapped.
    pub fn transposed(&self) -> Result<Self> {
        let mut axes = Order::row_major(self.shape().len()).0;
        if let [.., down, across] = &mut axes[..] {
            std::mem::swap(down, across);
        }
        self.permute(&axes)
    }
}

#[derive(Debug)]
struct Multiply(DType);

/// One number for each of four axes, with `missing` for those that a tensor lacks.
fn four_of(numbers: &[usize], missing: usize) -> [usize; 4] {
    let mut four = [missing; 4];
    four[4 - numbers.len()..].copy_from_slice(numbers);
    four
}

fn geometry(layouts: &[Layout]) -> Matmul {
    let [[outer, inner, m, k], [.., n]] = [0, 1].map(|at| four_of(layouts[at].shape(), 1));
    Matmul {
        batch: [outer, inner],
        extents: [m, k, n],
    }
}

impl Op for Multiply {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        match (layouts[0].shape(), layouts[1].shape()) {
            ([batch @ .., _, k], [same @ .., rows, n])
                if k == rows && batch == same && batch.len() <= 2 =>
            {
                if let Some(bias) = layouts.get(2).filter(|bias| bias.shape() != [*n]) {
                    let shape = bias.shape();
                    return Err(Error::Shape(format!("the bias is {shape:?}, not [{n}]")));
                }
                let mut shape = four_of(layouts[0].shape(), 1);
                shape[3] = *n;
                let output = Layout::row_major(self.0, &shape[2 - batch.len()..])?;
                let flops = [2, *k, output.count()];
                Ok(Plan::new([output]).flops(flops))
            }
            (a, b) => Err(Error::Shape(format!(
                "expected [m, k] and [k, n], but got {a:?} and {b:?}"
            ))),
        }
    }

    fn cpu_scratch(&self, cpu: &Cpu, layouts: &[Layout]) -> usize {
        cpu.matmul_scratch(&geometry(layouts))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], matmul) = (launch.outputs(), geometry(launch.layouts));
        let strides = [0, 1].map(|at| four_of(launch.layouts[at].strides(), 0));
        let factors = [0, 1].map(|at| Strided {
            data: launch.inputs[at],
            strides: &strides[at],
        });
        let (cpu, bias) = (launch.cpu, launch.inputs.get(2).copied());
        cpu.matmul(&matmul, factors, bias, out, launch.scratch);
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_scratch(&self, gpu: &Gpu, layouts: &[Layout], most: usize) -> Result<usize> {
        let matmul = geometry(layouts);
        let strides = [0, 1].map(|at| four_of(layouts[at].strides(), 0));
        let formats = [layouts[0].dtype(), layouts[1].dtype(), self.0].map(DType::format);
        Ok(gpu.matmul_scratch(&matmul, strides, formats, most))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let strides = [0, 1].map(|at| four_of(launch.layouts[at].strides(), 0));
        let factors = [0, 1].map(|at| plimsoll_cuda::Strided {
            data: launch.inputs[at],
            strides: &strides[at],
        });
        let (matmul, bias) = (geometry(launch.layouts), launch.inputs.get(2).copied());
        let (gpu, out) = (launch.gpu, launch.outputs[0]);
        Ok(gpu.matmul(&matmul, factors, bias, out, launch.scratch)?)
    }
}
