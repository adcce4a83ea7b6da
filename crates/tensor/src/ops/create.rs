//! New tensors that are made from no other's values.

use plimsoll_cpu::Function;

use crate::follow::Signature;
use crate::tensor::{Call, Placed};
use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Device, Layout, Op, Order, Plan, RawTensor, Result, Tensor,
};

impl Tensor {
    /// A tensor with one value everywhere.
    pub fn full(value: f64, shape: &[usize], device: &Device) -> Result<Self> {
        let call = Call::of("full", &[], &(), || Signature::Broadcast(shape)).literal();
        let (order, value) = (Order::standard(shape.len()), call.number(value) as f32);
        call.gives_constant(RawTensor::full(device, shape, &order, value)?)
    }

    /// A tensor of zeros.
    pub fn zeros(shape: &[usize], device: &Device) -> Result<Self> {
        Self::full(0.0, shape, device)
    }

    /// A tensor of ones.
    pub fn ones(shape: &[usize], device: &Device) -> Result<Self> {
        Self::full(1.0, shape, device)
    }

    /// The whole numbers from 0 up to `len`, as `I64`.
    pub fn arange(len: usize, device: &Device) -> Result<Self> {
        Self::counting(0, 1, len, device).map_err(|error| error.context("arange"))
    }

    /// `len` evenly spaced numbers, from `first` to `last`.
    pub fn linspace(first: f64, last: f64, len: usize, device: &Device) -> Result<Self> {
        // Weighing the two ends makes both exact.
        let fraction = (Self::arange(len, device)? / (len.max(2) as i64 - 1).placed(device)?)?;
        (1.0 - &fraction)? * first + (fraction * last)?
    }

    /// The identity matrix, `[len, len]`.
    pub fn eye(len: usize, device: &Device) -> Result<Self> {
        let places = Self::arange(len, device)?;
        places.unsqueeze(1)?.eq(&places)?.to_dtype(DType::F32)
    }

    /// A tensor of this shape and type, on this device, with one value everywhere.
    pub fn full_like(&self, value: f64) -> Result<Self> {
        self.filled_like(value, self.shape())
    }

    pub(crate) fn filled_like(&self, value: f64, shape: &[usize]) -> Result<Self> {
        let call = Call::of("full", &[], &(), || Signature::Broadcast(shape)).literal();
        let (layout, value) = (Layout::standard(self.dtype(), shape)?, call.number(value));
        let filled = match self.dtype() {
            DType::I64 => RawTensor::counting(self.device(), layout, value as i64, 0),
            DType::Bool => RawTensor::counting(self.device(), layout, (value != 0.0).into(), 0),
            _ => RawTensor::filled(self.device(), layout, value as f32),
        };
        call.gives_constant(filled?)
    }

    /// Zeros of this shape and type, on this device.
    pub fn zeros_like(&self) -> Result<Self> {
        self.full_like(0.0)
    }

    /// Ones of this shape and type, on this device.
    pub fn ones_like(&self) -> Result<Self> {
        self.full_like(1.0)
    }

    pub(crate) fn counting(start: i64, step: i64, len: usize, device: &Device) -> Result<Self> {
        let layout = Layout::row_major(DType::I64, &[len])?;
        let call = Call::new("arange", &[], &[start, step], |_| Axes::whole());
        call.gives_constant(RawTensor::counting(device, layout, start, step)?)
    }
}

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

    /// A dense tensor with one value everywhere.
    pub(super) fn filled(device: &Device, layout: Layout, value: f32) -> Result<Self> {
        if !layout.dtype().is_float() {
            return Self::counting(device, layout, value as i64, 0);
        }
        let [filled] = device.apply(Fill { layout, value }, &[])?;
        Ok(filled)
    }

    /// A tensor whose elements, as they lie, are `start`, `start + step` and so on.
    pub(crate) fn counting(device: &Device, layout: Layout, start: i64, step: i64) -> Result<Self> {
        let steps = i64::try_from(layout.count().saturating_sub(1)).ok();
        let last = steps.and_then(|steps| steps.checked_mul(step)?.checked_add(start));
        let op = Count {
            layout,
            start,
            step,
        };
        let [numbers] = device.apply(op, &[])?;
        Ok(match last {
            Some(last) => numbers.known_within(start.min(last), start.max(last)),
            None => numbers,
        })
    }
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
        let ([out], formula) = (
            launch.typed_outputs(),
            Function::constant.with([self.value, 0.0]),
        );
        launch
            .cpu
            .map(formula, &[self.layout.count()], &[], out.floats());
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        Ok(launch.gpu.fill(self.value, launch.outputs[0])?)
    }
}

#[derive(Debug)]
struct Count {
    layout: Layout,
    start: i64,
    step: i64,
}

impl Op for Count {
    fn name(&self) -> &'static str {
        if self.step == 0 { "full" } else { "arange" }
    }

    fn takes(&self, _: usize, _: DType) -> bool {
        true
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.layout.clone()]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.typed_outputs();
        launch.cpu.count(self.start, self.step, out.values());
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        Ok(launch.gpu.count(self.start, self.step, launch.outputs[0])?)
    }
}
