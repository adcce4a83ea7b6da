use plimsoll_tensor::Binary::{self, Add, Div, Mul, Sub};
use plimsoll_tensor::{RawTensor, Result, Unary};

use crate::Tensor;
use crate::graph::Edge;

impl Tensor {
    /// `self * scale + shift`, in one pass.
    pub fn affine(&self, scale: f64, shift: f64) -> Result<Self> {
        let scale = scale as f32;
        let y = self.raw().affine(scale, shift as f32)?;
        Ok(Self::derived(y, [self.rule(move |g| g.affine(scale, 0.0))]))
    }

    /// The absolute value of each element.
    pub fn abs(&self) -> Result<Self> {
        self.map_saving_input(Unary::Abs, |g, x| x.map(Unary::Sign)?.zip(Mul, g))
    }

    /// The square of each element.
    pub fn square(&self) -> Result<Self> {
        self.map_saving_input(Unary::Square, |g, x| x.affine(2.0, 0.0)?.zip(Mul, g))
    }

    /// The natural logarithm of each element.
    pub fn log(&self) -> Result<Self> {
        self.map_saving_input(Unary::Log, |g, x| g.zip(Div, x))
    }

    /// `log(1 + exp(x))` for each element, without overflow.
    pub fn softplus(&self) -> Result<Self> {
        self.map_saving_input(Unary::Softplus, |g, x| x.map(Unary::Sigmoid)?.zip(Mul, g))
    }

    /// The square root of each element.
    pub fn sqrt(&self) -> Result<Self> {
        self.map_saving_output(Unary::Sqrt, |g, y| g.zip(Div, &y.affine(2.0, 0.0)?))
    }

    /// The exponential of each element.
    pub fn exp(&self) -> Result<Self> {
        self.map_saving_output(Unary::Exp, |g, y| y.zip(Mul, g))
    }

    /// The hyperbolic tangent of each element.
    pub fn tanh(&self) -> Result<Self> {
        self.map_saving_output(Unary::Tanh, |g, y| g.zip(Binary::TanhGradient, y))
    }

    /// The logistic function of each element.
    pub fn sigmoid(&self) -> Result<Self> {
        self.map_saving_output(Unary::Sigmoid, |g, y| g.zip(Binary::SigmoidGradient, y))
    }

    /// Each element, or 0 for a negative one.
    pub fn relu(&self) -> Result<Self> {
        self.leaky_relu(0.0)
    }

    /// Each element, times `slope` for a negative one.
    pub fn leaky_relu(&self, slope: f64) -> Result<Self> {
        let slope = slope as f32;
        let function = Unary::LeakyRelu { slope };
        let rule = move |g: &RawTensor, signs: &RawTensor| {
            g.zip(Binary::LeakyReluGradient { slope }, signs)
        };
        // The next layer usually saves the output anyway, but a negative slope hides the sign in it.
        if slope >= 0.0 {
            self.map_saving_output(function, rule)
        } else {
            self.map_saving_input(function, rule)
        }
    }

    pub(crate) fn plus(&self, other: &Self) -> Result<Self> {
        Ok(self.sum_with(other, self.raw().zip(Add, other.raw())?))
    }

    /// Adds a parameter without widening the result to its type.
    #[doc(hidden)]
    pub fn plus_bias(&self, bias: &Self) -> Result<Self> {
        Ok(self.sum_with(bias, self.raw().zip_as(Add, bias.raw(), self.dtype())?))
    }

    fn sum_with(&self, other: &Self, sum: RawTensor) -> Self {
        let rules = [self, other].map(|term| term.broadcast_rule(|g| Ok(g.clone())));
        Self::derived(sum, rules)
    }

    pub(crate) fn minus(&self, other: &Self) -> Result<Self> {
        let y = self.raw().zip(Sub, other.raw())?;
        Ok(Self::derived(
            y,
            [
                self.broadcast_rule(|g| Ok(g.clone())),
                other.broadcast_rule(|g| g.affine(-1.0, 0.0)),
            ],
        ))
    }

    pub(crate) fn times(&self, other: &Self) -> Result<Self> {
        let (a, b) = (self.raw().clone(), other.raw().clone());
        let y = a.zip(Mul, &b)?;
        Ok(Self::derived(
            y,
            [
                self.broadcast_rule(move |g| g.zip(Mul, &b)),
                other.broadcast_rule(move |g| g.zip(Mul, &a)),
            ],
        ))
    }

    pub(crate) fn over(&self, other: &Self) -> Result<Self> {
        let y = self.raw().zip(Div, other.raw())?;
        let (b, divisor, quotient) = (other.raw().clone(), other.raw().clone(), y.clone());
        let by_divisor =
            move |g: &RawTensor| quotient.zip(Div, &divisor)?.zip(Mul, g)?.affine(-1.0, 0.0);
        Ok(Self::derived(
            y,
            [
                self.broadcast_rule(move |g| g.zip(Div, &b)),
                other.broadcast_rule(by_divisor),
            ],
        ))
    }

    /// A rule for an input that the op broadcast.
    pub(crate) fn broadcast_rule(
        &self,
        rule: impl FnOnce(&RawTensor) -> Result<RawTensor> + Send + 'static,
    ) -> Option<Edge> {
        let shape = self.shape().to_vec();
        self.rule(move |g| rule(g)?.sum_to(&shape))
    }

    fn map_saving_input(
        &self,
        function: Unary,
        rule: impl FnOnce(&RawTensor, &RawTensor) -> Result<RawTensor> + Send + 'static,
    ) -> Result<Self> {
        let x = self.raw().clone();
        Ok(Self::derived(
            x.map(function)?,
            [self.rule(move |g| rule(g, &x))],
        ))
    }

    fn map_saving_output(
        &self,
        function: Unary,
        rule: impl FnOnce(&RawTensor, &RawTensor) -> Result<RawTensor> + Send + 'static,
    ) -> Result<Self> {
        let y = self.raw().map(function)?;
        Ok(Self::derived(y.clone(), [self.rule(move |g| rule(g, &y))]))
    }
}
