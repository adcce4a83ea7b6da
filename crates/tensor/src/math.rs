//! What `math!` expands to. A term is a tensor or a number, and the compiler knows which.
#![allow(missing_docs)]

use crate::{Buffer, Parameter, Result, Tensor, locate_errors};

/// Whole numbers stay so, to leave a tensor of them whole.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Whole(i64),
    Real(f64),
}

impl Number {
    fn real(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }
}

#[diagnostic::on_unimplemented(message = "`{Self}` is no tensor, parameter or number")]
pub trait Operand {
    type Term;

    fn math_term(&self) -> Self::Term;
}

impl Operand for Tensor {
    type Term = Self;

    fn math_term(&self) -> Self {
        self.clone()
    }
}

macro_rules! cells {
    ($($cell:ty),*) => {$(
        impl Operand for $cell {
            type Term = Tensor;

            fn math_term(&self) -> Tensor {
                self.tensor()
            }
        }
    )*};
}

cells!(Parameter, Buffer);

/// One implementation serves all numbers, so that a literal needs no type.
impl<N: Primitive> Operand for N {
    type Term = Number;

    fn math_term(&self) -> Number {
        self.number()
    }
}

pub trait Primitive: Copy {
    fn number(self) -> Number;
}

macro_rules! primitives {
    ($($primitive:ty),* => |$it:ident| $number:expr) => {$(
        impl Primitive for $primitive {
            fn number(self) -> Number {
                let $it = self;
                $number
            }
        }
    )*};
}

primitives!(f64 => |it| Number::Real(it));
primitives!(f32 => |it| Number::Real(it.into()));
primitives!(i64 => |it| Number::Whole(it));
primitives!(bool, u8, u16, u32, i8, i16, i32 => |it| Number::Whole(it.into()));
primitives!(u64, u128, usize, i128, isize => |it| it.try_into().map_or(Number::Real(it as f64), Number::Whole));

/// What a call gave. Rust tries a type's own methods before those of [`Plain`].
pub struct Made<T>(pub T);

impl Made<Result<Tensor>> {
    pub fn unwrapped(self) -> Result<Tensor> {
        self.0
    }
}

impl Made<Number> {
    pub fn unwrapped(self) -> Result<f64> {
        Ok(self.0.real())
    }
}

pub trait Plain<T> {
    fn unwrapped(self) -> Result<T>;
}

impl<T> Plain<T> for Made<T> {
    fn unwrapped(self) -> Result<T> {
        Ok(self.0)
    }
}

pub trait Negate: Sized {
    fn negated(self) -> Result<Self>;
}

#[locate_errors]
impl Negate for Tensor {
    fn negated(self) -> Result<Self> {
        -self
    }
}

impl Negate for Number {
    fn negated(self) -> Result<Self> {
        self.times(Self::Whole(-1))
    }
}

pub trait Combine<Other> {
    type Term;

    fn plus(self, other: Other) -> Result<Self::Term>;
    fn minus(self, other: Other) -> Result<Self::Term>;
    fn times(self, other: Other) -> Result<Self::Term>;
    fn over(self, other: Other) -> Result<Self::Term>;
}

macro_rules! combinations {
    ($($name:ident: $op:tt, $whole:expr;)*) => {
        #[locate_errors]
        impl Combine<Self> for Tensor {
            type Term = Self;

            $(fn $name(self, other: Self) -> Result<Self> {
                self $op other
            })*
        }

        #[locate_errors]
        impl Combine<Number> for Tensor {
            type Term = Self;

            $(fn $name(self, other: Number) -> Result<Self> {
                match other {
                    Number::Whole(other) if !self.dtype().is_float() => self $op other,
                    _ => self $op other.real(),
                }
            })*
        }

        #[locate_errors]
        impl Combine<Tensor> for Number {
            type Term = Tensor;

            $(fn $name(self, other: Tensor) -> Result<Tensor> {
                match self {
                    Self::Whole(number) if !other.dtype().is_float() => number $op other,
                    _ => self.real() $op other,
                }
            })*
        }

        impl Combine<Self> for Number {
            type Term = Self;

            $(fn $name(self, other: Self) -> Result<Self> {
                let whole = match (self, other) {
                    (Self::Whole(a), Self::Whole(b)) => $whole(a, b),
                    _ => None,
                };
                Ok(whole.map_or(Self::Real(self.real() $op other.real()), Self::Whole))
            })*
        }
    };
}

combinations! {
    plus: +, i64::checked_add;
    minus: -, i64::checked_sub;
    times: *, i64::checked_mul;
    over: /, fraction;
}

fn fraction(_: i64, _: i64) -> Option<i64> {
    None
}
