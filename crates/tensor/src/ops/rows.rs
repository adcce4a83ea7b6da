//! Ops that make each row of their result from the same row of their inputs.

use plimsoll_cpu::{Cpu, RowFunction};

use crate::{CpuLaunch, CudaLaunch, DType, Layout, Op, Order, Plan, RawTensor, Result};

impl RawTensor {
    /// This tensor with each row along `axis` side by side, copied only if they are not already.
    pub fn in_rows_along(&self, axis: usize) -> Result<Self> {
        self.dense_in(&self.order_ending_in(axis))
    }

    /// Applies a function to the rows along `axis`. Each of the `others` has this tensor's shape,
    /// or is one row.
    pub fn rowwise(&self, function: RowFunction, axis: usize, others: &[&Self]) -> Result<Self> {
        let (len, order) = (self.layout().len_of(axis)?, self.order_ending_in(axis));
        let dense = |input: &&Self| match input.shape() {
            [_] => input.standard(),
            _ => input.dense_in(&order),
        };
        let inputs = [&self].into_iter().chain(others).map(dense);
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let dtype = match function {
            RowFunction::Norm(_) | RowFunction::NormGradient(_) => self.dtype(),
            _ => DType::F32,
        };
        let op = Rowwise {
            function,
            shape: [self.layout().count() / len.max(1), len],
            output: Layout::dense(dtype, self.shape(), &order)?,
        };
        let [result] = self.device().apply(op, &Vec::from_iter(&inputs))?;
        Ok(result)
    }

    fn order_ending_in(&self, axis: usize) -> Order {
        let mut order = self.layout().order();
        order.0.sort_by_key(|&other| other == axis);
        order
    }
}

#[derive(Debug)]
struct Rowwise {
    function: RowFunction,
    shape: [usize; 2],
    output: Layout,
}

/// The kernels take three inputs, so the last one stands in for any that are missing.
fn three_of(inputs: usize) -> [usize; 3] {
    [0, 1, 2].map(|place| place.min(inputs - 1))
}

impl Op for Rowwise {
    fn name(&self) -> &'static str {
        match self.function {
            RowFunction::Softmax => "softmax",
            RowFunction::LogSoftmax => "log softmax",
            RowFunction::SoftmaxGradient | RowFunction::LogSoftmaxGradient => "softmax gradient",
            RowFunction::Norm(norm) if norm.centres => "layer norm",
            RowFunction::Norm(_) => "RMS norm",
            RowFunction::NormGradient(_) | RowFunction::NormWeightShare(_) => "norm gradient",
        }
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.output.clone()]).flops([12, self.output.count()]))
    }

    fn cpu_scratch(&self, cpu: &Cpu, layouts: &[Layout]) -> usize {
        let converts = layouts.iter().any(|layout| layout.dtype().is_half());
        cpu.rows_scratch(self.shape, converts)
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let inputs = three_of(launch.inputs.len()).map(|place| launch.input(place).floats());
        let ([out], cpu) = (launch.typed_outputs(), launch.cpu);
        let out = out.floats();
        cpu.rowwise(self.function, self.shape, inputs, out, launch.scratch);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let inputs = three_of(launch.inputs.len()).map(|place| launch.inputs[place]);
        let (gpu, out) = (launch.gpu, launch.outputs[0]);
        Ok(gpu.rowwise(self.function, self.shape, inputs, out)?)
    }
}
