//! `+`, `-`, `*` and `/`, which broadcast and return a `Result`. Beside a tensor, the other operand
//! may be a tensor, a number or a `Result<Tensor>`, so `(&a * &b + &c)?` needs one `?`.
//! Types are promoted as for an [`Operand`](crate::Operand), and `/` always gives floats.
//!
//! An operand that is passed by value may give its buffer to the result.

use std::ops::{Add, Div, Mul, Neg, Sub};

use plimsoll_cpu::Function;
use smallvec::smallvec;

use crate::tensor::Placed;
use crate::{Result, Tensor};

/// Implements an operator for each listed pair of operand types.
macro_rules! operator {
    ($trait:ident::$method:ident: $(|$a:ident: $left:ty, $b:ident: $right:ty| $body:expr),* $(,)?) => {$(
        #[crate::locate_errors]
        impl $trait<$right> for $left {
            type Output = Result<Tensor>;

            fn $method(self, $b: $right) -> Result<Tensor> {
                let $a = self;
                $body
            }
        }
    )*};
}

macro_rules! arithmetic {
    ($trait:ident::$method:ident, $by_number:expr, $of_number:expr) => {
        operator!($trait::$method:
            |a: &Tensor, b: &Tensor| pair(Function::$method, a.clone(), b.clone()),
            |a: &Tensor, b: Tensor| pair(Function::$method, a.clone(), b),
            |a: Tensor, b: &Tensor| pair(Function::$method, a, b.clone()),
            |a: Tensor, b: Tensor| pair(Function::$method, a, b),
            |a: &Tensor, b: Result<Tensor>| pair(Function::$method, a.clone(), b?),
            |a: Tensor, b: Result<Tensor>| pair(Function::$method, a, b?),
            |a: Result<Tensor>, b: &Tensor| pair(Function::$method, a?, b.clone()),
            |a: Result<Tensor>, b: Tensor| pair(Function::$method, a?, b),
            |a: &Tensor, b: f64| ($by_number)(a.clone(), b),
            |a: Tensor, b: f64| ($by_number)(a, b),
            |a: f64, b: &Tensor| ($of_number)(b.clone(), a),
            |a: f64, b: Tensor| ($of_number)(b, a),
            |a: &Tensor, b: i64| $trait::$method(a.clone(), b),
            |a: i64, b: &Tensor| $trait::$method(a, b.clone()),
            |a: Tensor, b: i64| b.placed(a.device()).and_then(|b| pair(Function::$method, a, b)),
            |a: i64, b: Tensor| pair(Function::$method, a.placed(b.device())?, b),
        );
    };
}

arithmetic!(Add::add, shifted, shifted);
arithmetic!(
    Sub::sub,
    |x, number: f64| shifted(x, -number),
    |x, number| affine(x, -1.0, number)
);
arithmetic!(Mul::mul, scaled, scaled);
arithmetic!(Div::div, over_number, number_over);

fn pair(function: Function, a: Tensor, b: Tensor) -> Result<Tensor> {
    Tensor::function(function, smallvec![a, b])
}

fn affine(x: Tensor, scale: f64, shift: f64) -> Result<Tensor> {
    x.with_settings(Function::affine, [scale, shift])
}

fn shifted(x: Tensor, shift: f64) -> Result<Tensor> {
    affine(x, 1.0, shift)
}

fn scaled(x: Tensor, scale: f64) -> Result<Tensor> {
    affine(x, scale, 0.0)
}

fn over_number(x: Tensor, number: f64) -> Result<Tensor> {
    x.with_settings(Function::quotient, [number, 0.0])
}

fn number_over(x: Tensor, number: f64) -> Result<Tensor> {
    Tensor::full(number, &[], x.device())? / x
}

#[crate::locate_errors]
impl Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        -self.clone()
    }
}

#[crate::locate_errors]
impl Neg for Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        if self.dtype().is_float() {
            scaled(self, -1.0)
        } else {
            self * -1
        }
    }
}
