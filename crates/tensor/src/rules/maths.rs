//! Powers, angles, rounding and bounds.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use crate::graph::Edge;
use crate::tensor::Call;
use crate::{DType, Formula, Operand, RawTensor, Result, Tensor, Unary};

/// The gradient for one input, from that of the result and from all the inputs.
type Slope<const N: usize> = fn(Tensor, [Tensor; N]) -> Result<Tensor>;

impl Tensor {
    /// Each element to a power. Whole numbers stay exact, and drop the fraction of a negative power.
    pub fn pow(&self, exponent: impl Operand) -> Result<Self> {
        // Multiplying is many times faster than a general power.
        match exponent.number().filter(|_| self.dtype().is_float()) {
            Some(2.0) => self.square(),
            Some(3.0) => self.square()? * self,
            _ => self.power(&exponent.placed(self.device())?),
        }
    }

    fn power(&self, exponent: &Self) -> Result<Self> {
        let is_float = self.dtype().is_float() || exponent.dtype().is_float();
        let dtype = if is_float { DType::F32 } else { DType::I64 };
        // Each mask leaves out a product of zero and infinity.
        let by_base: Slope<2> =
            |g, [a, b]| (g * &b * a.pow((&b - 1.0)?)?)?.masked_fill(&b.eq(0)?, 0);
        let by_exponent: Slope<2> = |g, [a, b]| {
            let is_flat = a.eq(0)?.logical_and(b.ge(0)?)?;
            (g * a.pow(&b)? * a.log()?)?.masked_fill(&is_flat, 0)
        };
        Self::smooth(
            "pow",
            Formula::Pow,
            dtype,
            [self, exponent],
            [by_base, by_exponent],
        )
    }

    /// One over each element.
    pub fn recip(&self) -> Result<Self> {
        1.0 / self.to_dtype(DType::F32)?
    }

    /// One over the square root of each element.
    pub fn rsqrt(&self) -> Result<Self> {
        self.wide_curve("rsqrt", Formula::Rsqrt, |g, [x]| {
            (g * x.rsqrt()? / x)? * -0.5
        })
    }

    /// The sine of each element.
    pub fn sin(&self) -> Result<Self> {
        self.bounded_curve("sin", Formula::Sin, |g, [x]| g * x.cos())
    }

    /// The cosine of each element.
    pub fn cos(&self) -> Result<Self> {
        self.bounded_curve("cos", Formula::Cos, |g, [x]| -g * x.sin()?)
    }

    /// The tangent of each element.
    pub fn tan(&self) -> Result<Self> {
        self.wide_curve("tan", Formula::Tan, |g, [x]| g / x.cos()?.square())
    }

    /// The angle of each point whose `y` is in this tensor, from -π to π.
    pub fn atan2(&self, x: impl Operand) -> Result<Self> {
        let slopes: [Slope<2>; 2] = [
            |g, [y, x]| over_squared_radius((g * &x)?, &x, &y),
            |g, [y, x]| over_squared_radius((-g * &y)?, &x, &y),
        ];
        Self::smooth(
            "atan2",
            Formula::Atan2,
            DType::F32,
            [self, &x.placed(self.device())?],
            slopes,
        )
    }

    /// The error function of each element.
    pub fn erf(&self) -> Result<Self> {
        self.bounded_curve("erf", Formula::Erf, |g, [x]| {
            (g * (-x.square()?)?.exp())? * FRAC_2_SQRT_PI
        })
    }

    /// `log(1 + x)` for each element, accurate near zero.
    pub fn log1p(&self) -> Result<Self> {
        self.wide_curve("log1p", Formula::Log1p, |g, [x]| g / (x + 1.0))
    }

    /// `exp(x) - 1` for each element, accurate near zero.
    pub fn expm1(&self) -> Result<Self> {
        self.wide_curve("expm1", Formula::Expm1, |g, [x]| g * x.exp())
    }

    /// The logarithm of each element to base 2.
    pub fn log2(&self) -> Result<Self> {
        self.wide_curve("log2", Formula::Log2, |g, [x]| g / (x * LN_2))
    }

    /// The logarithm of each element to base 10.
    pub fn log10(&self) -> Result<Self> {
        self.wide_curve("log10", Formula::Log10, |g, [x]| g / (x * LN_10))
    }

    /// Each element rounded down.
    pub fn floor(&self) -> Result<Self> {
        self.rounded("floor", Formula::Floor)
    }

    /// Each element rounded up.
    pub fn ceil(&self) -> Result<Self> {
        self.rounded("ceil", Formula::Ceil)
    }

    /// Each element rounded to nearest, with ties to even.
    pub fn round(&self) -> Result<Self> {
        self.rounded("round", Formula::Round)
    }

    /// Each element rounded towards zero.
    pub fn trunc(&self) -> Result<Self> {
        self.rounded("trunc", Formula::Trunc)
    }

    /// 1 for each positive element, -1 for each negative one, and otherwise 0.
    pub fn sign(&self) -> Result<Self> {
        self.mapping(Unary::Sign)
            .flat()
            .gives(self.raw().map(Unary::Sign)?, [self.flat_rule()])
    }

    /// The quotient rounded down, as Python's `//`. A whole number over zero is an error.
    pub fn floor_div(&self, divisor: impl Operand) -> Result<Self> {
        let inputs = [self, &divisor.placed(self.device())?];
        let (dtype, rules) = (Self::common_dtype(&inputs), inputs.map(Self::flat_rule));
        Self::evaluate("floor_div", Formula::FloorDiv, dtype, &inputs, rules)
    }

    /// What [`floor_div`](Self::floor_div) leaves, which has the divisor's sign.
    pub fn remainder(&self, divisor: impl Operand) -> Result<Self> {
        let slopes: [Slope<2>; 2] = [|g, _| Ok(g), |g, [a, b]| -g * a.floor_div(b)?];
        self.pairwise(
            "remainder",
            Formula::Remainder,
            &divisor.placed(self.device())?,
            slopes,
        )
    }

    /// The lesser of each pair, or NaN if either is. Equal ones share the gradient.
    pub fn minimum(&self, other: impl Operand) -> Result<Self> {
        let slopes: [Slope<2>; 2] = [
            |g, [a, b]| unless_less(&g, &b, &a),
            |g, [a, b]| unless_less(&g, &a, &b),
        ];
        self.pairwise(
            "minimum",
            Formula::Minimum,
            &other.placed(self.device())?,
            slopes,
        )
    }

    /// The greater of each pair, or NaN if either is. Equal ones share the gradient.
    pub fn maximum(&self, other: impl Operand) -> Result<Self> {
        let slopes: [Slope<2>; 2] = [
            |g, [a, b]| unless_less(&g, &a, &b),
            |g, [a, b]| unless_less(&g, &b, &a),
        ];
        self.pairwise(
            "maximum",
            Formula::Maximum,
            &other.placed(self.device())?,
            slopes,
        )
    }

    /// Each element, or the bound that it passes. For one bound, use [`minimum`](Self::minimum) or
    /// [`maximum`](Self::maximum).
    pub fn clamp(&self, least: impl Operand, most: impl Operand) -> Result<Self> {
        self.clamped(&least.placed(self.device())?, &most.placed(self.device())?)
    }

    fn clamped(&self, least: &Self, most: &Self) -> Result<Self> {
        let slopes: [Slope<3>; 3] = [
            |g, [x, least, most]| x.ge(least)?.logical_and(x.le(most)?)?.if_else(g, 0),
            |g, [x, least, most]| x.lt(&least)?.logical_and(least.lt(most)?)?.if_else(g, 0),
            |g, [x, least, most]| x.gt(&most)?.logical_or(most.lt(least)?)?.if_else(g, 0),
        ];
        let inputs = [self, least, most];
        Self::smooth(
            "clamp",
            Formula::Clamp,
            Self::common_dtype(&inputs),
            inputs,
            slopes,
        )
    }

    pub(super) fn common_dtype(inputs: &[&Self]) -> DType {
        RawTensor::common_dtype(&inputs.iter().map(|input| input.raw()).collect::<Vec<_>>())
    }

    pub(super) fn evaluate(
        name: &'static str,
        formula: Formula,
        dtype: DType,
        inputs: &[&Self],
        rules: impl IntoIterator<Item = Option<Edge>>,
    ) -> Result<Self> {
        let call = Call::elementwise(name, inputs, &formula);
        if matches!(formula, Formula::FloorDiv | Formula::Remainder) && !dtype.is_float() {
            inputs[1]
                .raw()
                .check_divisors()
                .map_err(|error| error.context(name))?;
        }
        let inputs: Vec<_> = inputs.iter().map(|input| input.raw()).collect();
        call.gives(RawTensor::evaluate(name, formula, &inputs, dtype)?, rules)
    }

    /// A formula whose rules read its inputs, and work in `f32`.
    fn smooth<const N: usize>(
        name: &'static str,
        formula: Formula,
        dtype: DType,
        inputs: [&Self; N],
        slopes: [Slope<N>; N],
    ) -> Result<Self> {
        let rules = inputs.into_iter().zip(slopes).map(|(input, slope)| {
            let mut saved = inputs.map(Self::detach);
            input.composed_rule(move |g| {
                for x in &mut saved {
                    *x = x.to_dtype(DType::F32)?;
                }
                slope(g.to_dtype(DType::F32)?, saved)
            })
        });
        Self::evaluate(name, formula, dtype, &inputs, rules)
    }

    fn pairwise(
        &self,
        name: &'static str,
        formula: Formula,
        other: &Self,
        slopes: [Slope<2>; 2],
    ) -> Result<Self> {
        Self::smooth(
            name,
            formula,
            Self::common_dtype(&[self, other]),
            [self, other],
            slopes,
        )
    }

    /// A function that soon outgrows 16 bits, or that losses are made of.
    fn wide_curve(&self, name: &'static str, formula: Formula, slope: Slope<1>) -> Result<Self> {
        Self::smooth(name, formula, DType::F32, [self], [slope])
    }

    fn bounded_curve(&self, name: &'static str, formula: Formula, slope: Slope<1>) -> Result<Self> {
        let dtype = Some(self.dtype()).filter(|dtype| dtype.is_float());
        Self::smooth(name, formula, dtype.unwrap_or(DType::F32), [self], [slope])
    }

    fn rounded(&self, name: &'static str, formula: Formula) -> Result<Self> {
        if !self.dtype().is_float() {
            return Ok(self.clone());
        }
        Self::evaluate(name, formula, self.dtype(), &[self], [self.flat_rule()])
    }

    /// The rule of a function that is constant between its jumps.
    fn flat_rule(&self) -> Option<Edge> {
        let shape = self.shape().to_vec();
        self.composed_rule(move |g| Self::zeros(&shape, g.device()))
    }
}

/// `g`, but half of it where `a` equals `b`, and none where it is less.
fn unless_less(g: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.eq(b)?.if_else((g * 0.5)?, g)?.masked_fill(&a.lt(b)?, 0)
}

/// Zero at the origin, as in PyTorch.
fn over_squared_radius(dividend: Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let squared = (x.square()? + y.square())?;
    (dividend / &squared)?.masked_fill(&squared.eq(0)?, 0)
}
