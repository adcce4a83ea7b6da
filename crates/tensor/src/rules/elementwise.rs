use crate::Binary::{self, Div, Mul, Sub};

use crate::graph::Edge;
use crate::tensor::Call;
use crate::{DType, Linear, RawTensor, Result, Tensor, Unary, unary_name};

impl Tensor {
    /// `self * scale + shift`, in one pass.
    pub fn affine(&self, scale: f64, shift: f64) -> Result<Self> {
        self.clone().into_affine(scale, shift)
    }

    /// The absolute value of each element.
    pub fn abs(&self) -> Result<Self> {
        self.map_saving_input(Unary::Abs, |g, x| {
            x.into_map(Unary::Sign)?.into_zip(Mul, &g)
        })
    }

    /// The square of each element.
    pub fn square(&self) -> Result<Self> {
        self.map_saving_input(Unary::Square, |g, x| {
            scaled(wide(x)?, 2.0)?.into_zip(Mul, &g)
        })
    }

    /// The natural logarithm of each element.
    pub fn log(&self) -> Result<Self> {
        self.map_saving_input(Unary::Log, |g, x| g.into_zip(Div, &x))
    }

    /// `log(1 + exp(x))` for each element, without overflow.
    pub fn softplus(&self) -> Result<Self> {
        self.map_saving_input(Unary::Softplus, |g, x| {
            wide(x)?.into_map(Unary::Sigmoid)?.into_zip(Mul, &g)
        })
    }

    /// The square root of each element.
    pub fn sqrt(&self) -> Result<Self> {
        self.map_saving_output(Unary::Sqrt, |g, y| g.into_zip(Div, &scaled(y, 2.0)?))
    }

    /// The exponential of each element.
    pub fn exp(&self) -> Result<Self> {
        self.map_saving_output(Unary::Exp, |g, y| y.into_zip(Mul, &g))
    }

    /// The hyperbolic tangent of each element.
    pub fn tanh(&self) -> Result<Self> {
        self.map_saving_output(Unary::Tanh, |g, y| g.into_zip(Binary::TanhGradient, &y))
    }

    /// The logistic function of each element.
    pub fn sigmoid(&self) -> Result<Self> {
        self.map_saving_output(Unary::Sigmoid, |g, y| {
            g.into_zip(Binary::SigmoidGradient, &y)
        })
    }

    /// Each element, or 0 for a negative one.
    pub fn relu(&self) -> Result<Self> {
        self.leaky_relu(0.0)
    }

    /// Each element, times `slope` for a negative one.
    pub fn leaky_relu(&self, slope: f64) -> Result<Self> {
        let slope = slope as f32;
        let function = Unary::LeakyRelu { slope };
        let rule = move |g: RawTensor, signs: RawTensor| {
            g.into_zip(Binary::LeakyReluGradient { slope }, &signs)
        };
        // The next layer usually saves the output anyway, but a negative slope hides the sign in it.
        if slope >= 0.0 {
            self.map_saving_output(function, rule)
        } else {
            self.map_saving_input(function, rule)
        }
    }

    pub(crate) fn into_affine(self, scale: f64, shift: f64) -> Result<Self> {
        if !self.dtype().is_float() {
            return self.to_dtype(DType::F32)?.into_affine(scale, shift);
        }
        let call = Call::linear("arithmetic with a number", &[&self], Linear::Jointly);
        let [scale, shift] = [scale, shift].map(|number| call.number(number) as f32);
        let rule = self.spending_rule(move |g| scaled(g, scale));
        let y = self.into_raw().into_map(Unary::Affine { scale, shift })?;
        call.gives(y, [rule])
    }

    /// Multiplying by the reciprocal would leave 41 / 41 short of 1.
    pub(crate) fn into_quotient(self, divisor: f64) -> Result<Self> {
        if !self.dtype().is_float() {
            return self.to_dtype(DType::F32)?.into_quotient(divisor);
        }
        let call = Call::linear("division by a number", &[&self], Linear::Jointly);
        let function = Unary::Quotient {
            divisor: call.number(divisor) as f32,
        };
        let rule = self.spending_rule(move |g| g.into_map(function));
        call.gives(self.into_raw().into_map(function)?, [rule])
    }

    pub(crate) fn plus(self, other: Self) -> Result<Self> {
        let call = Call::linear("add", &[&self, &other], Linear::Jointly);
        let rules = [&self, &other].map(|term| term.broadcast_rule(Ok));
        call.gives(self.into_raw().into_sum(other.into_raw())?, rules)
    }

    pub(crate) fn minus(self, other: Self) -> Result<Self> {
        let call = Call::linear("sub", &[&self, &other], Linear::Jointly);
        let rules = [
            self.broadcast_rule(Ok),
            other.broadcast_rule(|g| scaled(g, -1.0)),
        ];
        call.gives(self.into_raw().into_zip(Sub, other.raw())?, rules)
    }

    pub(crate) fn times(self, other: Self) -> Result<Self> {
        let call = Call::linear("mul", &[&self, &other], Linear::InOneOf(2));
        let (a, b) = (self.raw().clone(), other.raw().clone());
        let rules = [self.factor_rule(Mul, b), other.factor_rule(Mul, a)];
        call.gives(self.into_raw().into_zip(Mul, other.raw())?, rules)
    }

    pub(crate) fn over(self, other: Self) -> Result<Self> {
        let call = Call::linear("div", &[&self, &other], Linear::InOneOf(1));
        let (b, divisor) = (other.raw().clone(), other.raw().clone());
        let by_dividend = self.factor_rule(Div, b);
        let y = self.into_raw().into_zip(Div, &divisor)?;
        let quotient = y.clone();
        let by_divisor = other.broadcast_rule(move |g| {
            scaled(
                wide(quotient)?.into_zip(Div, &divisor)?.into_zip(Mul, &g)?,
                -1.0,
            )
        });
        call.gives(y, [by_dividend, by_divisor])
    }

    /// A rule that multiplies or divides by `factor`, in `f32` if this input is.
    fn factor_rule(&self, function: Binary, factor: RawTensor) -> Option<Edge> {
        let is_wide = self.dtype() == DType::F32;
        self.broadcast_rule(move |g| match g.dtype() {
            DType::F16 | DType::Bf16 if is_wide => g.zip_as(function, &factor, DType::F32),
            _ => g.into_zip(function, &factor),
        })
    }

    /// A rule for an input that the op broadcast.
    pub(crate) fn broadcast_rule(
        &self,
        rule: impl FnOnce(RawTensor) -> Result<RawTensor> + Send + 'static,
    ) -> Option<Edge> {
        let layout = self.raw().layout().clone();
        self.spending_rule(move |g| rule(g)?.sum_to(layout.shape()))
    }

    fn map_saving_input(
        &self,
        function: Unary,
        rule: impl FnOnce(RawTensor, RawTensor) -> Result<RawTensor> + Send + 'static,
    ) -> Result<Self> {
        let (call, x) = (self.mapping(function), self.raw().clone());
        call.gives(x.map(function)?, [self.spending_rule(move |g| rule(g, x))])
    }

    fn map_saving_output(
        &self,
        function: Unary,
        rule: impl FnOnce(RawTensor, RawTensor) -> Result<RawTensor> + Send + 'static,
    ) -> Result<Self> {
        let (call, y) = (self.mapping(function), self.raw().map(function)?);
        call.gives(y.clone(), [self.spending_rule(move |g| rule(g, y))])
    }

    pub(super) fn mapping(&self, function: Unary) -> Call {
        Call::elementwise(unary_name(function), &[self], &function)
    }
}

/// For a rule of several steps, whose middle values may be out of `f16`'s range when its result is not.
fn wide(x: RawTensor) -> Result<RawTensor> {
    x.to_dtype(DType::F32)
}

fn scaled(x: RawTensor, scale: f32) -> Result<RawTensor> {
    x.into_map(Unary::Affine { scale, shift: 0.0 })
}
