//! The elementwise methods: those that the table asks for, and those that choose among its functions.

use plimsoll_cpu::{Function, Yields};
use smallvec::smallvec;

use super::elementwise::Arguments;
use crate::{DType, Error, Operand, Result, Tensor};

macro_rules! method {
    (method $(#[$doc:meta])* $name:ident($x:ident $(, $other:ident)*)) => {
        #[crate::locate_errors]
        $(#[$doc])*
        pub fn $name(&self $(, $other: impl Operand)*) -> Result<Self> {
            Self::function(Function::$name, smallvec![self.clone() $(, $other.placed(self.device())?)*])
        }
    };
    (kernel $($entry:tt)*) => {};
}

macro_rules! methods {
    ($($(#[$doc:meta])* $exposure:ident $numbers:ident $name:ident $inputs:tt -> $y:ident: $yields:ident, $cost:ident
        = $value:expr $(, cuda $cuda:literal)?; |$g:ident| $gradients:tt;)*) => {
        impl Tensor {
            $(method!($exposure $(#[$doc])* $name $inputs);)*
        }
    };
}

plimsoll_cpu::with_functions!(methods);

#[crate::locate_errors]
impl Tensor {
    /// `self * scale + shift`, in one pass.
    pub fn affine(&self, scale: f64, shift: f64) -> Result<Self> {
        self.clone().with_settings(Function::affine, [scale, shift])
    }

    /// Each element, or 0 for a negative one.
    pub fn relu(&self) -> Result<Self> {
        self.leaky_relu(0.0)
    }

    /// Each element, times `slope` for a negative one.
    pub fn leaky_relu(&self, slope: f64) -> Result<Self> {
        match slope {
            0.0 if !self.dtype().is_float() => self.maximum(false),
            0.0.. => self
                .clone()
                .with_settings(Function::leaky_relu, [slope, 0.0]),
            _ => self
                .clone()
                .with_settings(Function::folding_relu, [slope, 0.0]),
        }
    }

    /// This gradient after a leaky ReLU whose input, or whose result, is `side`.
    pub(super) fn through_leaky_relu(self, side: Self, slope: f32) -> Result<Self> {
        let (dtype, inputs) = (self.dtype(), smallvec![self, side.detach()]);
        Self::evaluate(
            "relu gradient",
            Function::leaky_relu_gradient,
            inputs,
            [slope.into(), 0.0],
            dtype,
        )
    }

    /// Each element, or the bound that it passes. For one bound, use [`minimum`](Self::minimum) or
    /// [`maximum`](Self::maximum).
    pub fn clamp(&self, least: impl Operand, most: impl Operand) -> Result<Self> {
        match (least.number(), most.number()) {
            // This takes one pass each way.
            (Some(least), Some(most)) if self.dtype().is_float() => {
                self.clone().with_settings(Function::clip, [least, most])
            }
            _ => Self::function(
                Function::clamp,
                smallvec![
                    self.clone(),
                    least.placed(self.device())?,
                    most.placed(self.device())?
                ],
            ),
        }
    }

    /// Each element to a power. Whole numbers stay exact, and drop the fraction of a negative power.
    pub fn pow(&self, exponent: impl Operand) -> Result<Self> {
        // Multiplying is many times faster than a general power.
        match exponent.number().filter(|_| self.dtype().is_float()) {
            Some(2.0) => self.square(),
            Some(3.0) => self.square()? * self,
            _ => self.power(exponent.placed(self.device())?),
        }
    }

    fn power(&self, exponent: Self) -> Result<Self> {
        let is_float = self.dtype().is_float() || exponent.dtype().is_float();
        let dtype = if is_float { DType::F32 } else { DType::I64 };
        Self::evaluate(
            "pow",
            Function::pow,
            smallvec![self.clone(), exponent],
            [0.0; 2],
            dtype,
        )
    }

    /// The exponentials, in this tensor's place if nothing else holds it. Those too small to count are 0.
    pub(super) fn into_powers(self) -> Result<Self> {
        Self::function(Function::exp_or_zero, smallvec![self])
    }

    /// One over each element.
    pub fn recip(&self) -> Result<Self> {
        1.0 / self.to_dtype(DType::F32)?
    }

    /// Whether each element is NaN.
    pub fn is_nan(&self) -> Result<Self> {
        self.ne(self)
    }

    /// Whether each element is infinite.
    pub fn is_infinite(&self) -> Result<Self> {
        self.detach().abs()?.eq(f64::INFINITY)
    }

    /// Whether each element is neither infinite nor NaN.
    pub fn is_finite(&self) -> Result<Self> {
        self.detach().abs()?.lt(f64::INFINITY)
    }

    /// Whether each element is false, or zero.
    pub fn logical_not(&self) -> Result<Self> {
        self.eq(false)
    }

    /// `yes` where this `Bool` tensor is true, and `no` elsewhere. PyTorch calls it `where`.
    #[doc(alias = "where")]
    pub fn if_else(&self, yes: impl Operand, no: impl Operand) -> Result<Self> {
        let choices = [&yes.placed(self.device())?, &no.placed(self.device())?];
        self.choose("if_else", choices, common_dtype(choices))
    }

    /// This tensor with `value` wherever a `Bool` mask, which broadcasts to it, is true.
    pub fn masked_fill(&self, mask: &Self, value: impl Operand) -> Result<Self> {
        let fit = |x: &Self| self.doing("masked_fill", || x.broadcast_to(self.shape()));
        // In this tensor's type first, so that no whole number goes through `f32`.
        let value = match (value.placed(self.device())?, value.number()) {
            (placed, Some(number)) if placed.dtype().is_float() => self.filled_like(number, &[])?,
            (placed, _) => placed.to_dtype(self.dtype())?,
        };
        fit(mask)?.choose("masked_fill", [&fit(&value)?, self], self.dtype())
    }

    fn choose(&self, name: &'static str, [yes, no]: [&Self; 2], dtype: DType) -> Result<Self> {
        if self.dtype() != DType::Bool {
            return Err(Error::Input(format!(
                "{name}: a mask must be Bool, not {:?}",
                self.raw()
            )));
        }
        let inputs = smallvec![self.clone(), yes.clone(), no.clone()];
        Self::evaluate(name, Function::choose, inputs, [0.0; 2], dtype)
    }

    /// Applies a function that has no settings. Types are promoted as in PyTorch.
    pub(super) fn function(function: Function, mut inputs: Arguments) -> Result<Self> {
        let (name, common) = (function.name(), common_dtype(&inputs));
        match function {
            Function::floor_div | Function::remainder if !common.is_float() => {
                inputs[1]
                    .raw()
                    .check_divisors()
                    .map_err(|error| error.context(name))?;
            }
            Function::sub if common == DType::Bool => {
                return Err(Error::Input(
                    "sub: booleans have no difference; use logical_xor, or convert with to_dtype"
                        .into(),
                ));
            }
            // A number is rounded as the tensor's elements were, or 0.1 in 16 bits would not equal 0.1.
            _ if function.yields() == Yields::Truth && common.is_half() => {
                for number in inputs.iter_mut().filter(|input| input.shape().is_empty()) {
                    *number = number.detach().to_dtype(common)?;
                }
            }
            _ => {}
        }
        Self::evaluate(
            name,
            function,
            inputs,
            [0.0; 2],
            result_dtype(function, common),
        )
    }

    /// Applies a function of one tensor.
    pub(super) fn with_settings(self, function: Function, settings: [f64; 2]) -> Result<Self> {
        let dtype = result_dtype(function, self.dtype());
        let name = match function {
            Function::affine => "arithmetic with a number",
            Function::clip => "clamp",
            Function::quotient => "division by a number",
            _ => function.name(),
        };
        // Converting first lets a follower see where a sum of whole numbers becomes a mean.
        let input = if self.dtype().is_float() {
            self
        } else {
            self.into_dtype(dtype)?
        };
        Self::evaluate(name, function, smallvec![input], settings, dtype)
    }
}

/// `x² / 2` up to `delta` from zero, and straight from there on.
pub fn huber(x: Tensor, delta: f64) -> Result<Tensor> {
    x.with_settings(Function::huber, [delta, 0.0])
}

fn result_dtype(function: Function, common: DType) -> DType {
    match function.yields() {
        Yields::Truth => DType::Bool,
        _ if !common.is_float() && function.is_exact() => common,
        Yields::Same if common.is_float() => common,
        _ => DType::F32,
    }
}

/// The type that operands have in common, by PyTorch's rule: booleans give way to whole numbers and
/// those to floats, and two floating-point types give `f32`. Within one of those kinds, an operand
/// with no axes gives way to one that has some.
pub(super) fn common_dtype<'a>(operands: impl IntoIterator<Item = &'a Tensor>) -> DType {
    let [mut arrays, mut numbers] = [DType::Bool; 2];
    for operand in operands {
        let so_far = if operand.shape().is_empty() {
            &mut numbers
        } else {
            &mut arrays
        };
        *so_far = so_far.promoted(operand.dtype());
    }
    if numbers.kind() > arrays.kind() {
        numbers
    } else {
        arrays
    }
}
