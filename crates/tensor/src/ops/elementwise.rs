//! The one op behind every elementwise function, and its rule. The functions themselves are in
//! [a table](plimsoll_cpu::with_functions), with their derivatives.

use plimsoll_cpu::{Expr, Floats, Formula, Function, Strided, Values, ValuesMut, Yields};
use smallvec::{SmallVec, smallvec};

use crate::layout::{PerAxis, broadcast_shapes};
use crate::tensor::{Call, Flow, is_composing};
use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Indices, Layout, Linear, Op, Order, Plan, RawTensor,
    Result, Tensor, Tile, Usage,
};

/// The inputs of a function. One that nothing else holds may give its buffer to the result.
pub(crate) type Arguments<T = Tensor> = SmallVec<[T; 2]>;

impl Tensor {
    /// Applies a function to each element, after broadcasting. Errors give `name`.
    pub(crate) fn evaluate(
        name: &'static str,
        function: Function,
        inputs: Arguments,
        settings: [f64; 2],
        dtype: DType,
    ) -> Result<Self> {
        let (definition, references) = (
            function.definition(),
            SmallVec::<[_; 3]>::from_iter(&inputs),
        );
        let call = Call::new(name, &references, &(function, dtype), |shapes| {
            Axes::elementwise(shapes).linear(linearity(function))
        });
        drop(references);
        let formula = function.with([0, 1].map(|place| match place < definition.settings.len() {
            true => call.number(settings[place]) as f32,
            false => 0.0,
        }));
        let mut reads_output = false;
        let mut saved = Saved(Vec::new());
        for (_, gradient) in (0..)
            .zip(&definition.gradients)
            .filter(|&(place, _)| call.needs(place))
        {
            gradient.for_each_leaf(&mut |leaf| match leaf {
                Expr::Input(place) => saved.0.push((leaf, inputs[place].clone())),
                _ => reads_output |= leaf == Expr::Output,
            });
        }
        let result = RawTensor::evaluate(
            name,
            formula,
            inputs.into_iter().map(Self::into_raw).collect(),
            dtype,
        )?;
        let output = reads_output.then(|| result.clone());
        let call = if is_flat(function) { call.flat() } else { call };
        match definition.gradients.is_empty() {
            true => call.gives_constant(result),
            false => call.gives(result, move |g, to| saved.backward(formula, output, g, to)),
        }
    }
}

fn linearity(function: Function) -> Linear {
    match function {
        Function::add | Function::sub | Function::affine | Function::quotient => Linear::Jointly,
        Function::mul => Linear::InOneOf(2),
        Function::div => Linear::InOneOf(1),
        _ => Linear::Never,
    }
}

const ZERO: Expr = Expr::Number(0.0);

/// Whether it is constant between its jumps.
fn is_flat(function: Function) -> bool {
    function
        .definition()
        .gradients
        .iter()
        .all(|&gradient| gradient == ZERO)
}

/// A tensor for each use of it in the gradients, so that the last use can take over its buffer.
#[derive(Clone)]
struct Saved(Vec<(Expr, Tensor)>);

impl Saved {
    fn backward(
        mut self,
        formula: Formula,
        output: Option<RawTensor>,
        g: Tensor,
        to: &mut Flow<'_>,
    ) -> Result<()> {
        let Formula {
            function, settings, ..
        } = formula;
        let gradients = &function.definition().gradients;
        let output = output.map(|output| Tensor::at(to.node(), output));
        let reads_a_value = output.is_some() || !self.0.is_empty();
        if gradients.len() == 1 && reads_a_value && !is_composing() {
            let read = output
                .or(self.0.pop().map(|(_, input)| input))
                .map(Tensor::into_raw);
            drop(self);
            let (inputs, is_gradient) = ([g.into_raw()].into_iter().chain(read).collect(), true);
            return to.give(0, |input| {
                let formula = Formula {
                    is_gradient,
                    ..formula
                };
                RawTensor::evaluate(function.name(), formula, inputs, input.dtype)
                    .map(Tensor::from_raw)
            });
        }
        for (place, &gradient) in gradients.iter().enumerate() {
            if gradient == ZERO && !is_flat(function) {
                to.skip(place);
            } else if let Some(output) = output.as_ref().filter(|_| to.wants(place)) {
                gradient.for_each_leaf(&mut |leaf| {
                    self.0
                        .extend((leaf == Expr::Output).then(|| (leaf, output.clone())))
                });
            }
        }
        drop(output);
        to.give_each(g, |place, g, input| match gradients[place] {
            Expr::Gradient => Ok(g),
            ZERO => Tensor::zeros(&input.shape, g.device()),
            gradient => {
                // What is summed next keeps its range.
                let is_summed = g.shape() != &input.shape[..] || is_composing();
                let dtype = if is_summed {
                    input.dtype.promoted(g.dtype())
                } else {
                    input.dtype
                };
                let (device, mut uses) = (g.device().clone(), 0);
                gradient.for_each_leaf(&mut |leaf| uses += usize::from(leaf == Expr::Gradient));
                let mut g = std::iter::repeat_n(g, uses);
                interpret(gradient, dtype, settings, &mut |leaf| match leaf {
                    Expr::Gradient => Ok(g.next().expect("its uses were counted")),
                    Expr::Input(_) | Expr::Output => match self.take(leaf) {
                        whole if whole.dtype() == DType::I64 => whole.into_dtype(DType::F32),
                        saved => Ok(saved),
                    },
                    number => Tensor::full(number_of(number, settings), &[], &device),
                })
            }
        })
    }

    fn take(&mut self, leaf: Expr) -> Tensor {
        let place = self.0.iter().position(|saved| saved.0 == leaf);
        self.0.swap_remove(place.expect("each use was saved")).1
    }
}

/// An expression in ordinary ops. Its middle values are `f32`, since they may be out of `f16`'s range.
fn interpret(
    expr: Expr,
    dtype: DType,
    settings: [f32; 2],
    leaf: &mut dyn FnMut(Expr) -> Result<Tensor>,
) -> Result<Tensor> {
    let Expr::Call(function, arguments) = expr else {
        return leaf(expr);
    };
    let (inputs, numbers) = arguments.split_at(function.definition().inputs.len());
    let inputs = inputs
        .iter()
        .map(|&input| interpret(input, DType::F32, settings, leaf));
    let inputs = inputs.collect::<Result<_>>()?;
    let numbers = [0, 1].map(|place| {
        numbers
            .get(place)
            .map_or(0.0, |&it| number_of(it, settings))
    });
    let dtype = if function.yields() == Yields::Truth {
        DType::Bool
    } else {
        dtype
    };
    Tensor::evaluate(function.name(), function, inputs, numbers, dtype)
}

fn number_of(expr: Expr, settings: [f32; 2]) -> f64 {
    match expr {
        Expr::Number(number) => number.into(),
        Expr::Setting(place) => settings[place].into(),
        _ => unreachable!("a function's setting is a setting or a literal"),
    }
}

impl RawTensor {
    /// The result lies as the first full-sized input does, so images stay channels-last. It may take
    /// the place of an input, which nothing shows: a recipe would have died with that input anyway.
    pub(crate) fn evaluate(
        name: &'static str,
        formula: Formula,
        mut inputs: Arguments<Self>,
        dtype: DType,
    ) -> Result<Self> {
        let broadcast = |inputs: &mut [Self]| {
            let shapes = inputs.iter().map(Self::shape);
            let shape = shapes
                .clone()
                .try_fold(PerAxis::new(), |a, b| broadcast_shapes(&a, b))?;
            let mut smaller = inputs
                .iter_mut()
                .filter(|input| input.shape() != &shape[..]);
            smaller.try_for_each(|input| input.broadcast_to(&shape).map(|view| *input = view))
        };
        let is_alike = |input: &Self| input.shape() == inputs[0].shape();
        if !inputs.iter().all(is_alike) {
            broadcast(&mut inputs).map_err(|error| error.context(name))?;
        }
        let order = leading_order(&inputs);
        let output = Layout::dense(dtype, inputs[0].shape(), &order)?;
        let is_spare = |input: &Self| {
            let is_alike = input.dtype() == dtype
                && input.is_exclusive()
                && input.layout().is_dense_in(&order);
            is_alike && input.value().usage() == Usage::Activations
        };
        let target = inputs.iter().position(is_spare);
        let target = target.filter(|_| takes_fast_path(inputs.iter().map(Self::dtype), dtype));
        Map {
            name,
            formula,
            order,
            output,
            target,
        }
        .apply(inputs)
    }

    /// `self * scale + shift`.
    pub fn affine(&self, scale: f32, shift: f32) -> Result<Self> {
        let formula = Function::affine.with([scale, shift]);
        Self::evaluate("affine", formula, smallvec![self.clone()], self.dtype())
    }

    /// A function of two tensors, in `f32`.
    pub(super) fn zip(&self, function: Function, other: &Self) -> Result<Self> {
        let inputs = smallvec![self.clone(), other.clone()];
        Self::evaluate(function.name(), function.into(), inputs, DType::F32)
    }

    /// Adds a tensor of the same shape, in place where nothing else holds this one.
    pub(crate) fn accumulate(self, addend: Self) -> Result<Self> {
        let (order, is_exclusive) = (self.layout().order(), self.is_exclusive());
        let (formula, dtype) = (Function::add.into(), self.dtype());
        if !is_exclusive {
            return Self::evaluate("add", formula, smallvec![self, addend], dtype);
        }
        let (name, output, target) = ("add", self.layout().clone(), Some(0));
        Map {
            name,
            formula,
            order,
            output,
            target,
        }
        .apply(smallvec![self, addend])
    }

    /// A copy that is dense in this order.
    pub(crate) fn copy_in(&self, order: &Order) -> Result<Self> {
        self.converted(self.dtype(), order)
    }

    pub(super) fn converted(&self, dtype: DType, order: &Order) -> Result<Self> {
        let op = Map {
            name: "copy",
            formula: Function::copy.into(),
            order: order.clone(),
            output: Layout::dense(dtype, self.shape(), order)?,
            target: None,
        };
        Ok(op.apply(smallvec![self.clone()])?.bounded_by(self.bounds()))
    }
}

pub(super) fn leading_order(inputs: &[RawTensor]) -> Order {
    let leader = inputs.iter().find(|input| !input.layout().repeats());
    leader.map_or_else(
        || Order::standard(inputs[0].shape().len()),
        |input| input.layout().order(),
    )
}

/// Only the kernels for one or two floating-point inputs work in place.
fn takes_fast_path(mut inputs: impl ExactSizeIterator<Item = DType>, output: DType) -> bool {
    inputs.len() <= 2 && output.is_float() && inputs.all(DType::is_float)
}

#[derive(Debug)]
struct Map {
    name: &'static str,
    formula: Formula,
    order: Order,
    output: Layout,
    /// The place of the input that becomes the result.
    target: Option<usize>,
}

impl Map {
    fn apply(self, mut inputs: Arguments<RawTensor>) -> Result<RawTensor> {
        let device = inputs[0].device().clone();
        if inputs.iter().all(|input| input.dtype().is_float()) {
            inputs
                .iter()
                .for_each(|input| device.note_order(&self.order, input));
        }
        let target = self
            .target
            .map(|place| (inputs.remove(place), self.output.clone()));
        let inputs = SmallVec::<[_; 3]>::from_iter(&inputs);
        let Some((mut target, layout)) = target else {
            return device.apply(self, &inputs).map(|[result]| result);
        };
        device.update(self, &inputs, &mut [&mut target])?;
        Ok(target.with_layout(layout))
    }
}

impl Op for Map {
    fn name(&self) -> &'static str {
        self.name
    }

    fn takes(&self, _: usize, _: DType) -> bool {
        true
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        let factors = [self.formula.function.cost() as usize, self.output.count()];
        Ok(Plan::one(self.output.clone(), self.target.is_some()).flops(factors))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        (self.order.axes().iter().copied()).fold(Indices::over(layouts), Indices::along_all)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let (order, output) = (self.order.clone(), tile.layouts.last()?.clone());
        Some(Box::new(Self {
            order,
            output,
            ..*self
        }))
    }

    fn launch_cpu(&self, launch: CpuLaunch<'_>) {
        let layouts = &launch.layouts[..launch.inputs.len()];
        if !takes_fast_path(layouts.iter().map(Layout::dtype), self.output.dtype()) {
            return evaluate_on_cpu(self.formula, &self.output, launch);
        }
        let (mut launch, shape) = (launch, self.order.arrange(self.output.shape()));
        let strides = strides_in(&self.order, layouts);
        let inputs = strides.iter().enumerate().map(|(place, strides)| Strided {
            data: launch.input(place).floats(),
            strides,
        });
        let (inputs, [out]) = (
            Arguments::<Strided<Floats>>::from_iter(inputs),
            launch.typed_outputs(),
        );
        match self.target {
            Some(place) => {
                launch
                    .cpu
                    .map_in_place(self.formula, &shape, &inputs, place, out.floats())
            }
            None => launch.cpu.map(self.formula, &shape, &inputs, out.floats()),
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        evaluate_on_gpu(self.formula, &self.output, self.target, launch)
    }
}

/// Runs a formula over the launch's inputs, into a window of its one output.
pub(super) fn evaluate_on_cpu(formula: Formula, window: &Layout, mut launch: CpuLaunch<'_>) {
    let ([out], order) = (launch.typed_outputs(), window.order());
    let strides = strides_in(&order, &launch.layouts[..launch.inputs.len()]);
    let inputs = strides.iter().enumerate().map(|(place, strides)| Strided {
        data: launch.input(place).values(),
        strides,
    });
    let [shape, out_strides] = [window.shape(), window.strides()].map(|it| order.arrange(it));
    match (
        &Vec::from_iter(inputs)[..],
        out.slice(window.span()).values(),
    ) {
        (
            &[
                Strided {
                    data: Values::Floats(data),
                    strides,
                },
            ],
            ValuesMut::Floats(out),
        ) if formula.function == Function::copy => {
            launch
                .cpu
                .place(&shape, Strided { data, strides }, out, &out_strides)
        }
        (inputs, out) => launch
            .cpu
            .evaluate(formula, &shape, inputs, out, &out_strides),
    }
}

/// As [`evaluate_on_cpu`]. The window is also the input at the place `target`.
pub(super) fn evaluate_on_gpu(
    formula: Formula,
    window: &Layout,
    target: Option<usize>,
    launch: CudaLaunch<'_>,
) -> Result<()> {
    use plimsoll_cuda::Strided;
    let order = window.order();
    let strides = strides_in(&order, &launch.layouts[..launch.inputs.len()]);
    let inputs =
        (launch.inputs.iter().zip(&strides)).map(|(&data, strides)| Strided { data, strides });
    let out = Strided {
        data: launch.outputs[0].slice(window.span()),
        strides: &order.arrange(window.strides()),
    };
    let (shape, mut inputs) = (order.arrange(window.shape()), Vec::from_iter(inputs));
    target.inspect(|&place| inputs.insert(place, out));
    Ok(launch.gpu.evaluate(formula, &shape, &inputs, out)?)
}

fn strides_in(order: &Order, layouts: &[Layout]) -> Arguments<PerAxis> {
    layouts
        .iter()
        .map(|input| order.arrange(input.strides()))
        .collect()
}
