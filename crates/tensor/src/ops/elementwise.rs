use plimsoll_cpu::Strided;

use crate::layout::broadcast_shapes;
use crate::{
    Binary, CpuLaunch, CudaLaunch, DType, Device, Error, Layout, Op, Order, Plan, RawTensor,
    Result, Unary,
};

impl RawTensor {
    /// A tensor with one value everywhere, dense in the given order.
    pub fn full(device: &Device, shape: &[usize], order: &Order, value: f32) -> Result<Self> {
        let layout = Layout::dense(DType::F32, shape, order)?;
        let [filled] = device.apply(Fill { layout, value }, &[])?;
        Ok(filled)
    }

    /// Zeros that lie as this tensor does.
    pub fn zeros_like(&self) -> Result<Self> {
        Self::full(self.device(), self.shape(), &self.layout().order(), 0.0)
    }

    /// Applies a function to each element.
    pub fn map(&self, function: Unary) -> Result<Self> {
        self.map_in(function, leading_order(&[self]))
    }

    /// `self * scale + shift`.
    pub fn affine(&self, scale: f32, shift: f32) -> Result<Self> {
        self.map(Unary::Affine { scale, shift })
    }

    /// Applies a function to each pair of elements, after broadcasting.
    pub fn zip(&self, function: Binary, other: &Self) -> Result<Self> {
        let shape = broadcast_shapes(self.shape(), other.shape())
            .map_err(|error| error.context(binary_name(function)))?;
        let inputs = [&self.broadcast_to(&shape)?, &other.broadcast_to(&shape)?];
        let order = leading_order(&inputs);
        let [result] = self.device().apply(Zip { function, order }, &inputs)?;
        Ok(result)
    }

    /// Adds a tensor of the same shape, in place where nothing else holds this one.
    pub fn accumulate(&mut self, addend: &Self) -> Result<()> {
        if self.is_exclusive() {
            return addend.device().update(Accumulate, &[addend], &mut [self]);
        }
        *self = self.zip(Binary::Add, addend)?;
        Ok(())
    }

    pub(crate) fn map_in(&self, function: Unary, order: Order) -> Result<Self> {
        let [result] = self.device().apply(Map { function, order }, &[self])?;
        Ok(result)
    }
}

/// A result lies as its first full-sized input does, so images stay channels-last.
fn leading_order(inputs: &[&RawTensor]) -> Order {
    let leader = inputs.iter().find(|input| !input.layout().repeats());
    leader.map_or_else(
        || Order::standard(inputs[0].shape().len()),
        |input| input.layout().order(),
    )
}

#[derive(Debug)]
struct Fill {
    layout: Layout,
    value: f32,
}

impl Op for Fill {
    fn name(&self) -> &'static str {
        "full"
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.layout.clone()]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.outputs();
        launch.cpu.fill(self.value, out);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        Ok(launch.gpu.fill(self.value, launch.outputs[0])?)
    }
}

#[derive(Debug)]
struct Map {
    function: Unary,
    order: Order,
}

impl Op for Map {
    fn name(&self) -> &'static str {
        match self.function {
            Unary::Identity => "copy",
            Unary::Affine { .. } => "affine",
            Unary::Abs => "abs",
            Unary::Sign => "sign",
            Unary::Square => "square",
            Unary::Sqrt => "sqrt",
            Unary::Exp => "exp",
            Unary::Log => "log",
            Unary::Tanh => "tanh",
            Unary::Sigmoid => "sigmoid",
            Unary::Softplus => "softplus",
            Unary::LeakyRelu { .. } => "relu",
        }
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([Layout::dense(
            layouts[0].dtype(),
            layouts[0].shape(),
            &self.order,
        )?]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.outputs();
        let shape = self.order.arrange(launch.layouts[0].shape());
        let strides = self.order.arrange(launch.layouts[0].strides());
        let x = Strided {
            data: launch.inputs[0],
            strides: &strides,
        };
        launch.cpu.unary(self.function, &shape, x, out);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let shape = self.order.arrange(launch.layouts[0].shape());
        let x = plimsoll_cuda::Strided {
            data: launch.inputs[0],
            strides: &self.order.arrange(launch.layouts[0].strides()),
        };
        Ok(launch
            .gpu
            .unary(self.function, &shape, x, launch.outputs[0])?)
    }
}

#[derive(Debug)]
struct Zip {
    function: Binary,
    order: Order,
}

fn binary_name(function: Binary) -> &'static str {
    match function {
        Binary::Add => "add",
        Binary::Sub => "sub",
        Binary::Mul => "mul",
        Binary::Div => "div",
        Binary::LeakyReluGradient { .. } => "relu gradient",
        Binary::TanhGradient => "tanh gradient",
        Binary::SigmoidGradient => "sigmoid gradient",
    }
}

impl Op for Zip {
    fn name(&self) -> &'static str {
        binary_name(self.function)
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([Layout::dense(
            layouts[0].dtype(),
            layouts[0].shape(),
            &self.order,
        )?]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.outputs();
        let shape = self.order.arrange(launch.layouts[0].shape());
        let strides = [0, 1].map(|input| self.order.arrange(launch.layouts[input].strides()));
        let [a, b] = [0, 1].map(|input| Strided {
            data: launch.inputs[input],
            strides: &strides[input],
        });
        launch.cpu.binary(self.function, &shape, a, b, out);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let shape = self.order.arrange(launch.layouts[0].shape());
        let strides = [0, 1].map(|input| self.order.arrange(launch.layouts[input].strides()));
        let [a, b] = [0, 1].map(|input| plimsoll_cuda::Strided {
            data: launch.inputs[input],
            strides: &strides[input],
        });
        Ok(launch
            .gpu
            .binary(self.function, &shape, a, b, launch.outputs[0])?)
    }
}

#[derive(Debug)]
struct Accumulate;

impl Op for Accumulate {
    fn name(&self) -> &'static str {
        "accumulate"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let (addend, total) = (layouts[0].shape(), layouts[1].shape());
        if addend != total {
            return Err(Error::Shape(format!(
                "cannot add {addend:?} into {total:?}"
            )));
        }
        Ok(Plan::new([]).flops([layouts[0].count()]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [total] = launch.outputs();
        let order = launch.layouts[1].order();
        let strides = order.arrange(launch.layouts[0].strides());
        let addend = Strided {
            data: launch.inputs[0],
            strides: &strides,
        };
        launch
            .cpu
            .accumulate(&order.arrange(launch.layouts[0].shape()), addend, total);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (layout, order) = (&launch.layouts[0], launch.layouts[1].order());
        let addend = plimsoll_cuda::Strided {
            data: launch.inputs[0],
            strides: &order.arrange(layout.strides()),
        };
        Ok(launch
            .gpu
            .accumulate(&order.arrange(layout.shape()), addend, launch.outputs[0])?)
    }
}
