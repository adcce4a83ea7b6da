//! Elementwise ops on tensors of any type.

use plimsoll_cpu::Strided;

use super::elementwise::{leading_order, unary_name};
use crate::layout::{PerAxis, broadcast_shapes};
use crate::{
    CpuLaunch, CudaLaunch, DType, Device, Formula, Layout, Op, Order, Plan, RawTensor, Result,
    Unary,
};

impl RawTensor {
    /// The type that operands have in common, by PyTorch's rule: booleans give way to whole
    /// numbers and those to floats, and two floating-point types give `f32`. Within one of those
    /// kinds, an operand with no axes gives way to one that has some.
    pub fn common_dtype(operands: &[&Self]) -> DType {
        let among = |has_axes: bool| {
            let chosen = operands.iter().filter(|x| x.shape().is_empty() != has_axes);
            chosen.fold(DType::Bool, |dtype, x| dtype.promoted(x.dtype()))
        };
        let (arrays, numbers) = (among(true), among(false));
        if numbers.kind() > arrays.kind() {
            numbers
        } else {
            arrays
        }
    }

    /// [`map`](Self::map) for whole numbers and booleans, which keep their type where PyTorch's do.
    pub(super) fn map_whole(&self, function: Unary) -> Result<Self> {
        let number =
            |value| Self::counting(self.device(), Layout::row_major(DType::I64, &[])?, value, 0);
        let exactly = |formula, inputs: &[&Self]| {
            Self::evaluate(unary_name(function), formula, inputs, self.dtype())
        };
        match function {
            Unary::Abs => exactly(Formula::Abs, &[self]),
            Unary::Square => exactly(Formula::Mul, &[self, self]),
            Unary::Sign => exactly(Formula::Clamp, &[self, &number(-1)?, &number(1)?]),
            Unary::LeakyRelu { slope: 0.0 } => exactly(Formula::Maximum, &[self, &number(0)?]),
            _ => self.to_dtype(DType::F32)?.into_map(function),
        }
    }

    /// Applies a formula to one, two or three inputs after broadcasting. Errors give its `name`.
    pub fn evaluate(
        name: &'static str,
        formula: Formula,
        inputs: &[&Self],
        dtype: DType,
    ) -> Result<Self> {
        let broadcast = || {
            let shape = (inputs.iter()).try_fold(PerAxis::new(), |shape, input| {
                broadcast_shapes(&shape, input.shape())
            })?;
            let views = inputs.iter().map(|input| input.broadcast_to(&shape));
            views.collect::<Result<Vec<_>>>()
        };
        let views = broadcast().map_err(|error| error.context(name))?;
        let inputs: Vec<_> = views.iter().collect();
        Self::evaluate_in(name, formula, &inputs, leading_order(&inputs), dtype)
    }

    pub(super) fn evaluate_in(
        name: &'static str,
        formula: Formula,
        inputs: &[&Self],
        order: Order,
        dtype: DType,
    ) -> Result<Self> {
        let op = Evaluate {
            name,
            formula,
            order,
            dtype,
        };
        let [result] = inputs[0].device().apply(op, inputs)?;
        Ok(result)
    }

    /// A tensor whose elements, as they lie, are `start`, `start + step` and so on.
    pub fn counting(device: &Device, layout: Layout, start: i64, step: i64) -> Result<Self> {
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

/// Runs a formula over the launch's inputs, into a window of its one output.
pub(super) fn evaluate_on_cpu(formula: Formula, window: &Layout, mut launch: CpuLaunch<'_>) {
    let ([out], order) = (launch.typed_outputs(), window.order());
    let strides = input_strides(&order, launch.layouts);
    let inputs = strides.iter().enumerate().map(|(place, strides)| Strided {
        data: launch.input(place).values(),
        strides,
    });
    launch.cpu.evaluate(
        formula,
        &order.arrange(window.shape()),
        &inputs.collect::<Vec<_>>(),
        out.slice(window.span()).values(),
        &order.arrange(window.strides()),
    );
}

/// As [`evaluate_on_cpu`].
pub(super) fn evaluate_on_gpu(
    formula: Formula,
    window: &Layout,
    launch: CudaLaunch<'_>,
) -> Result<()> {
    use plimsoll_cuda::Strided;
    let order = window.order();
    let strides = input_strides(&order, launch.layouts);
    let inputs =
        (launch.inputs.iter().zip(&strides)).map(|(&data, strides)| Strided { data, strides });
    let out = Strided {
        data: launch.outputs[0].slice(window.span()),
        strides: &order.arrange(window.strides()),
    };
    let (shape, inputs) = (order.arrange(window.shape()), inputs.collect::<Vec<_>>());
    Ok(launch.gpu.evaluate(formula, &shape, &inputs, out)?)
}

fn input_strides(order: &Order, layouts: &[Layout]) -> Vec<PerAxis> {
    let inputs = layouts[..layouts.len() - 1].iter();
    inputs.map(|input| order.arrange(input.strides())).collect()
}

#[derive(Debug)]
struct Evaluate {
    name: &'static str,
    formula: Formula,
    order: Order,
    dtype: DType,
}

impl Op for Evaluate {
    fn name(&self) -> &'static str {
        self.name
    }

    takes_every_type!();

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let output = Layout::dense(self.dtype, layouts[0].shape(), &self.order)?;
        Ok(Plan::new([output]))
    }

    fn launch_cpu(&self, launch: CpuLaunch<'_>) {
        evaluate_on_cpu(self.formula, &launch.layouts[launch.inputs.len()], launch);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        evaluate_on_gpu(self.formula, &launch.layouts[launch.inputs.len()], launch)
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

    takes_every_type!();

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
