use plimsoll_cpu::{Floats, FloatsMut, Strided};

use crate::layout::broadcast_shapes;
use crate::{
    Binary, CpuLaunch, CudaLaunch, DType, Device, ElementsMut, Error, Formula, Layout, Op, Order,
    Plan, RawTensor, Result, Unary,
};

impl RawTensor {
    /// An `f32` tensor with one value everywhere, dense in the given order.
    pub fn full(device: &Device, shape: &[usize], order: &Order, value: f32) -> Result<Self> {
        Self::filled(device, Layout::dense(DType::F32, shape, order)?, value)
    }

    /// Zeros of this tensor's type that lie as it does.
    pub fn zeros_like(&self) -> Result<Self> {
        let layout = Layout::dense(self.dtype(), self.shape(), &self.layout().order())?;
        Self::filled(self.device(), layout, 0.0)
    }

    /// The values rounded to another type, copied unless they have it already. What a view
    /// repeats is converted once.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if self.dtype() == dtype {
            return Ok(self.clone());
        }
        let stored = self.without_repeats()?;
        let converted = stored.map_as(Unary::Identity, stored.layout().order(), dtype)?;
        converted.repeated_to(self.shape())
    }

    /// Applies a function to each element. Those that soon outgrow 16 bits, or that losses are
    /// made of, give `f32`.
    pub fn map(&self, function: Unary) -> Result<Self> {
        if !self.dtype().is_float() {
            return self.map_whole(function);
        }
        self.map_as(
            function,
            leading_order(&[self]),
            self.mapped_dtype(function),
        )
    }

    /// `self * scale + shift`.
    pub fn affine(&self, scale: f32, shift: f32) -> Result<Self> {
        self.map(Unary::Affine { scale, shift })
    }

    /// Applies a function to each pair of elements, after broadcasting. The result has their
    /// [common type](Self::common_dtype), or `f32` for a quotient of whole numbers.
    pub fn zip(&self, function: Binary, other: &Self) -> Result<Self> {
        match Self::common_dtype(&[self, other]) {
            DType::Bool if function == Binary::Sub => Err(Error::Input(
                "sub: booleans have no difference; use logical_xor, or convert with to_dtype"
                    .into(),
            )),
            DType::Bool | DType::I64 if function == Binary::Div => {
                self.zip_as(function, other, DType::F32)
            }
            dtype => self.zip_as(function, other, dtype),
        }
    }

    /// As [`zip`](Self::zip), rounding the result to the given type.
    pub fn zip_as(&self, function: Binary, other: &Self, dtype: DType) -> Result<Self> {
        let formula = match function {
            _ if self.dtype().is_float() && other.dtype().is_float() => None,
            Binary::Add => Some(Formula::Add),
            Binary::Sub => Some(Formula::Sub),
            Binary::Mul => Some(Formula::Mul),
            Binary::Div => Some(Formula::Div),
            _ => None,
        };
        if let Some(formula) = formula {
            return Self::evaluate(binary_name(function), formula, &[self, other], dtype);
        }
        if self.shape() != other.shape() {
            let shape = broadcast_shapes(self.shape(), other.shape())
                .map_err(|error| error.context(binary_name(function)))?;
            let (a, b) = (self.broadcast_to(&shape)?, other.broadcast_to(&shape)?);
            return a.zip_as(function, &b, dtype);
        }
        let inputs = [self, other];
        let order = leading_order(&inputs);
        self.device().note_order(&order, &inputs);
        let [result] = self.device().apply(
            Zip {
                function,
                order,
                dtype,
            },
            &inputs,
        )?;
        Ok(result)
    }

    pub(super) fn mapped_dtype(&self, function: Unary) -> DType {
        match function {
            Unary::Square | Unary::Exp | Unary::Log | Unary::Softplus => DType::F32,
            _ => self.dtype(),
        }
    }

    /// A dense tensor with one value everywhere.
    pub fn filled(device: &Device, layout: Layout, value: f32) -> Result<Self> {
        if !layout.dtype().is_float() {
            return Self::counting(device, layout, value as i64, 0);
        }
        let [filled] = device.apply(Fill { layout, value }, &[])?;
        Ok(filled)
    }

    pub(crate) fn map_in(&self, function: Unary, order: Order) -> Result<Self> {
        self.map_as(function, order, self.dtype())
    }

    fn map_as(&self, function: Unary, order: Order, dtype: DType) -> Result<Self> {
        if function == Unary::Identity && !(self.dtype().is_float() && dtype.is_float()) {
            let copy = Self::evaluate_in("copy", Formula::Copy, &[self], order, dtype)?;
            return Ok(copy.bounded_by(self.bounds()));
        }
        self.device().note_order(&order, &[self]);
        let [result] = self.device().apply(
            Map {
                function,
                order,
                dtype,
            },
            &[self],
        )?;
        Ok(result)
    }
}

/// A result lies as its first full-sized input does, so images stay channels-last.
pub(super) fn leading_order(inputs: &[&RawTensor]) -> Order {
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

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.typed_outputs().map(ElementsMut::floats);
        if let FloatsMut::F32(out) = out {
            return launch.cpu.fill(self.value, out);
        }
        let value = Strided {
            data: Floats::F32(&[self.value]),
            strides: &[0],
        };
        launch.cpu.unary(Unary::Identity, &[out.len()], value, out);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        Ok(launch.gpu.fill(self.value, launch.outputs[0])?)
    }
}

#[derive(Debug)]
struct Map {
    function: Unary,
    order: Order,
    dtype: DType,
}

/// What errors call a function.
pub fn unary_name(function: Unary) -> &'static str {
    match function {
        Unary::Identity => "copy",
        Unary::Affine { .. } => "affine",
        Unary::Quotient { .. } => "div",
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

impl Op for Map {
    fn name(&self) -> &'static str {
        unary_name(self.function)
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([Layout::dense(
            self.dtype,
            layouts[0].shape(),
            &self.order,
        )?]))
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.typed_outputs().map(ElementsMut::floats);
        let shape = self.order.arrange(launch.layouts[0].shape());
        let strides = self.order.arrange(launch.layouts[0].strides());
        let x = Strided {
            data: launch.input(0).floats(),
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
    dtype: DType,
}

pub(super) fn binary_name(function: Binary) -> &'static str {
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
            self.dtype,
            layouts[0].shape(),
            &self.order,
        )?]))
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.typed_outputs().map(ElementsMut::floats);
        let shape = self.order.arrange(launch.layouts[0].shape());
        let strides = [0, 1].map(|input| self.order.arrange(launch.layouts[input].strides()));
        let [a, b] = [0, 1].map(|input| Strided {
            data: launch.input(input).floats(),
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
