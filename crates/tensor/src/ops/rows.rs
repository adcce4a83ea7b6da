//! Softmax, layer norm and RMS norm, which make each row of their result from the same row of their input.

use plimsoll_cpu::{Cpu, RowFunction, RowNorm};

use crate::tensor::{Call, is_composing, through_twin};
use crate::{
    Axes, Axis, CpuLaunch, CudaLaunch, DType, Error, Indices, Layout, Op, Order, Plan, RawTensor,
    Result, Tensor, Tile,
};

#[crate::locate_errors]
impl Tensor {
    /// The exponentials, scaled to add up to 1 along `axis`. The result is `f32`.
    pub fn softmax(&self, axis: impl Axis) -> Result<Self> {
        self.softmax_along(self.axis("softmax", axis)?, false)
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays exact where that would be 0.
    pub fn log_softmax(&self, axis: impl Axis) -> Result<Self> {
        self.softmax_along(self.axis("log softmax", axis)?, true)
    }

    /// Gives each stretch over the last axes mean 0 and variance 1, multiplies it by `weight` and
    /// adds `bias`. The weight's shape says how many axes those are.
    pub fn layer_norm(&self, weight: &Self, bias: Option<&Self>, epsilon: f64) -> Result<Self> {
        self.norm_rows(true, weight, bias, epsilon)
    }

    /// Divides each stretch over the last axes by its root mean square, and multiplies it by
    /// `weight`, whose shape says how many axes those are.
    pub fn rms_norm(&self, weight: &Self, epsilon: f64) -> Result<Self> {
        self.norm_rows(false, weight, None, epsilon)
    }

    fn softmax_along(&self, axis: usize, is_log: bool) -> Result<Self> {
        let (name, forward, backward) = match is_log {
            true => (
                "log softmax",
                RowFunction::LogSoftmax,
                RowFunction::LogSoftmaxGradient,
            ),
            false => (
                "softmax",
                RowFunction::Softmax,
                RowFunction::SoftmaxGradient,
            ),
        };
        let call = Call::new(name, &[self], &axis, |shapes| Axes::along(shapes, &[axis]));
        let y = self.raw().rowwise(forward, axis, &[])?;
        call.gives(y.clone(), move |g, to| {
            let y = Self::at(to.node(), y);
            to.give(0, move |_| match (is_composing(), is_log) {
                (false, _) => y
                    .raw()
                    .rowwise(backward, axis, &[g.raw()])
                    .map(Self::from_raw),
                (true, true) => &g - y.exp()? * g.sum_of(&[axis])?,
                (true, false) => (&g - (&g * &y)?.sum_of(&[axis]))? * y,
            })
        })
    }

    fn norm_rows(
        &self,
        centres: bool,
        weight: &Self,
        bias: Option<&Self>,
        epsilon: f64,
    ) -> Result<Self> {
        let (name, row) = (
            if centres { "layer norm" } else { "RMS norm" },
            weight.shape(),
        );
        let Some(leading) = self.shape().strip_suffix(row) else {
            return Err(Error::Shape(format!(
                "{name}: the input {:?} does not end in the weight's shape, {row:?}",
                self.shape()
            )));
        };
        if let Some(bias) = bias.filter(|bias| bias.shape() != row) {
            return Err(Error::Shape(format!(
                "{name}: the weight is {row:?} but the bias is {:?}",
                bias.shape()
            )));
        }
        if row.len() != 1 {
            let len = [row.iter().product()];
            let bias = bias.map(|bias| bias.reshape(&len)).transpose()?;
            let rows = self.reshape(&[leading, &len].concat())?;
            let normed = rows.norm_rows(centres, &weight.reshape(&len)?, bias.as_ref(), epsilon)?;
            return normed.reshape(self.shape());
        }

        let (axis, norm) = (
            leading.len(),
            RowNorm {
                centres,
                epsilon: epsilon as f32,
            },
        );
        let inputs = Vec::from_iter([self, weight].into_iter().chain(bias));
        let call = Call::new(name, &inputs, &epsilon, |shapes| {
            Axes::along(shapes, &[axis])
        });
        let x = self.lying_as(self.raw().dense_in(&self.raw().order_ending_in(axis))?);
        let shift =
            bias.map_or_else(|| weight.raw().zeros_like(), |bias| Ok(bias.raw().clone()))?;
        let (y, weight) = (
            x.raw()
                .rowwise(RowFunction::Norm(norm), axis, &[weight.raw(), &shift])?,
            weight.clone(),
        );
        call.gives(y, move |g, to| {
            to.give(2, |_| Ok(g.clone()))?;
            if is_composing() {
                return through_twin(g, to, &[&x, &weight], &|inputs| match centres {
                    true => inputs[0].standardised(&[axis], epsilon) * &inputs[1],
                    false => inputs[0].over_root_mean_square(&[axis], epsilon) * &inputs[1],
                });
            }
            to.give(1, |_| {
                x.raw()
                    .rowwise(RowFunction::NormWeightTerms(norm), axis, &[g.raw()])
                    .map(Self::from_raw)
            })?;
            to.give(0, move |_| {
                x.raw()
                    .rowwise(
                        RowFunction::NormGradient(norm),
                        axis,
                        &[g.raw(), weight.raw()],
                    )
                    .map(Self::from_raw)
            })
        })
    }
}

impl RawTensor {
    /// Applies a function to the rows along `axis`. Each of the `others` has this tensor's shape,
    /// or is one row.
    fn rowwise(&self, function: RowFunction, axis: usize, others: &[&Self]) -> Result<Self> {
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
            RowFunction::NormGradient(_) | RowFunction::NormWeightTerms(_) => "norm gradient",
        }
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.output.clone()]).flops([12, self.output.count()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let len = self.shape[1];
        Indices::over_arrays(layouts, |place| [layouts[place].count() / len.max(1), len])
            .along_all(0)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self {
            shape: tile.dims(0),
            output: self.output.clone(),
            ..*self
        }))
    }

    fn cpu_scratch(&self, cpu: &Cpu, layouts: &[Layout]) -> usize {
        let converts = layouts.iter().any(|layout| layout.dtype().is_half());
        cpu.rows_scratch(self.shape, converts)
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
