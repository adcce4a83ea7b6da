//! Ops and gradient rules that users write in their own crates.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use plimsoll_cpu::Cpu;
use plimsoll_cuda::{CudaKernel, Gpu};

use crate::context::is_recording;
use crate::follow::Signature;
use crate::tensor::{Call, shapes_of};
use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Error, Indices, Layout, Op, Order, Plan, RawTensor, Result,
    Tensor, lock,
};

/// A computation of your own on arrays of `f32`, for `Tensor::from_kernel`.
///
/// Its memory is on the books like any op's, so it takes part in halving, dry runs, eviction and tiling.
/// It may be run again to recompute its result, and must then give the same bits.
pub trait Kernel: Debug + Send + Sync + 'static {
    /// The name that errors give.
    fn name(&self) -> &'static str;

    /// Checks the inputs' shapes, and gives the output's.
    fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>>;

    /// How the inputs' axes correspond to the output's. By default they do not, so a trainer keeps
    /// whole any batch whose samples the kernel reads, and the kernel must fit in memory whole.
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

#[crate::locate_errors]
impl Tensor {
    /// Runs a [`Kernel`] of your own. The result is `f32` and has no gradient until you give it one
    /// with [`with_gradient`](Self::with_gradient). So that none is forgotten, an input that needs a
    /// gradient is refused: pass it [detached](Self::detach).
    ///
    /// ```
    /// use plimsoll::ops::{Arrays, Axes, Kernel};
    /// use plimsoll::{Device, Parameter, Result, Tensor};
    ///
    /// #[derive(Debug)]
    /// struct Cube;
    ///
    /// impl Kernel for Cube {
    ///     fn name(&self) -> &'static str {
    ///         "cube"
    ///     }
    ///
    ///     fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>> {
    ///         Ok(shapes[0].to_vec())
    ///     }
    ///
    ///     fn axes(&self, shapes: &[&[usize]]) -> Axes {
    ///         Axes::elementwise(shapes)
    ///     }
    ///
    ///     fn run(&self, arrays: Arrays<'_>) {
    ///         for (y, x) in arrays.output.iter_mut().zip(arrays.inputs[0]) {
    ///             *y = x * x * x;
    ///         }
    ///     }
    /// }
    ///
    /// fn cube(input: &Tensor) -> Result<Tensor> {
    ///     let x = input.detach();
    ///     let y = Tensor::from_kernel(Cube, &[&x])?;
    ///     Ok(y.with_gradient_along(input, Axes::elementwise, move |g| (g * x.square())? * 3.0))
    /// }
    ///
    /// # fn main() -> Result<()> {
    /// let x = Parameter::new(&Tensor::full(2.0, &[], &Device::cpu()?)?)?;
    /// let gradients = cube(&x.tensor())?.backward()?;
    /// assert_eq!(gradients.get(&x).unwrap().item()?, 12.0);
    /// # Ok(())
    /// # }
    /// ```
    pub fn from_kernel(kernel: impl Kernel, inputs: &[&Self]) -> Result<Self> {
        let tracked = inputs.iter().position(|input| input.node().is_some());
        if let Some(place) = tracked.filter(|_| is_recording()) {
            return Err(Error::Input(format!(
                "{}: input {place} needs a gradient; pass it detached, and give the result its rule with with_gradient",
                kernel.name()
            )));
        }
        let call = Call::of(kernel.name(), inputs, &kernel, || {
            // Its axes are asked for only shapes that it takes.
            let shapes = shapes_of(inputs);
            let is_taken = !shapes.is_empty() && kernel.output_shape(&shapes).is_ok();
            Signature::Declared(if is_taken {
                kernel.axes(&shapes)
            } else {
                Axes::whole()
            })
        });
        let inputs: Vec<_> = inputs.iter().map(|input| input.raw()).collect();
        call.gives_constant(RawTensor::from_kernel(Box::new(kernel), &inputs)?)
    }

    /// The same values, from which a gradient also reaches `input`. `rule` turns this tensor's
    /// gradient into one of `input`'s shape. Call it once for each input of an op of your own.
    ///
    /// What `rule` captures is what the op saves. It can be evicted meanwhile, and is freed when the
    /// rule has run, or at once if `input` needs no gradient. So it runs once, and has no second derivative:
    /// a second pass through it, or one with `create_graph`, is an error.
    ///
    /// A trainer cannot know what the rule does, so it keeps the batch whole. To let it split the
    /// batch, use [`with_gradient_along`](Self::with_gradient_along).
    #[must_use]
    pub fn with_gradient(
        &self,
        input: &Self,
        rule: impl FnOnce(&Self) -> Result<Self> + Send + 'static,
    ) -> Self {
        self.with_rule(input, || None, rule)
    }

    /// As [`with_gradient`](Self::with_gradient), for a rule that is linear in the gradient, as any
    /// true derivative is, and that can be cut along some axes.
    ///
    /// `axes` takes the shapes of `input` and of this tensor, and declares an op that has those two
    /// as its inputs and this tensor as its result. Often it is [`Axes::elementwise`].
    #[must_use]
    pub fn with_gradient_along(
        &self,
        input: &Self,
        axes: impl FnOnce(&[&[usize]]) -> Axes,
        rule: impl FnOnce(&Self) -> Result<Self> + Send + 'static,
    ) -> Self {
        self.with_rule(input, || Some(axes(&[input.shape(), self.shape()])), rule)
    }

    fn with_rule(
        &self,
        input: &Self,
        axes: impl FnOnce() -> Option<Axes>,
        rule: impl FnOnce(&Self) -> Result<Self> + Send + 'static,
    ) -> Self {
        if input.node().is_none() || !is_recording() {
            return if is_recording() {
                self.clone()
            } else {
                self.detach()
            };
        }
        let call = Call::of("with_gradient", &[input, self], &(), || {
            Signature::Gradient(axes())
        });
        let (rule, device) = (Arc::new(Mutex::new(Some(rule))), input.device().clone());
        let result = call.gives(self.raw().clone(), move |g, to| {
            to.give_each(g, |place, g, input| {
                if place == 1 {
                    return Ok(g);
                }
                let Some(rule) = lock(&rule).take().filter(|_| !is_recording()) else {
                    return Err(Error::Input(
                        "with_gradient: a rule of your own runs once and has no second derivative; \
                         for create_graph or retain_graph, write the op in Tensor's own".into(),
                    ));
                };
                match rule(&g)? {
                    gradient if gradient.shape() == &input.shape[..] => {
                        gradient.detach().to_device(&device)
                    }
                    other => Err(Error::Shape(format!(
                        "with_gradient: the rule gave {:?} for an input {:?}",
                        other.shape(),
                        input.shape
                    ))),
                }
            })
        });
        // An error here is a coupling, which the next op reports.
        result.unwrap_or_else(|_| self.clone())
    }
}

impl RawTensor {
    fn from_kernel(kernel: Box<dyn Kernel>, inputs: &[&Self]) -> Result<Self> {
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

fn input_shapes(layouts: &[Layout]) -> Vec<&[usize]> {
    shapes(&layouts[..layouts.len() - 1])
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

    fn indices(&self, layouts: &[Layout]) -> Indices {
        Indices::of_axes(layouts, &self.0.axes(&input_shapes(layouts)))
    }

    fn cpu_scratch(&self, _: &Cpu, layouts: &[Layout]) -> usize {
        self.0.scratch(&input_shapes(layouts))
    }

    fn needs_f32(&self, _: usize, _: bool) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [output] = launch.outputs();
        launch.cpu.fill(0.0, output);
        let shapes = input_shapes(launch.layouts);
        self.0.run(Arrays {
            shapes: &shapes,
            inputs: &launch.inputs,
            output,
            scratch: launch.scratch,
        });
    }

    fn cuda_scratch(&self, _: &Gpu, layouts: &[Layout], _: usize) -> Result<usize> {
        Ok(self.0.scratch(&input_shapes(layouts)))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let CudaLaunch {
            gpu,
            inputs,
            outputs,
            scratch,
            ..
        } = launch;
        let Some(kernel) = self.0.cuda(&input_shapes(launch.layouts)) else {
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
