//! Users' own ops and gradient rules.

use crate::context::is_recording;
use crate::follow::Signature;
use crate::tensor::{Call, shapes_of};
use crate::{Axes, Error, Kernel, RawTensor, Result, Tensor, no_grad};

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
        call.gives(RawTensor::from_kernel(Box::new(kernel), &inputs)?, [])
    }

    /// The same values, from which a gradient also reaches `input`. `rule` turns this tensor's
    /// gradient into one of `input`'s shape. Call it once for each input of an op of your own.
    ///
    /// What `rule` captures is what the op saves. It can be evicted meanwhile, and is freed when the
    /// rule has run, or at once if `input` needs no gradient.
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
        let (shape, device) = (input.shape().to_vec(), input.device().clone());
        let by_input = input.spending_rule(move |g| {
            let gradient = no_grad(|| rule(&Self::from_raw(g)))?;
            if gradient.shape() != shape {
                return Err(Error::Shape(format!(
                    "with_gradient: the rule gave {:?} for an input {shape:?}",
                    gradient.shape()
                )));
            }
            gradient.raw().to_device(&device)
        });
        // An error here is a coupling, which the next op reports.
        (call.gives(self.raw().clone(), [by_input, self.spending_rule(Ok)]))
            .unwrap_or_else(|_| self.clone())
    }
}
