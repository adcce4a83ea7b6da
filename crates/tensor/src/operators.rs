//! `+`, `-`, `*` and `/`, which broadcast and return a `Result`. Beside a tensor, the other operand
//! may be a tensor, a number or a `Result<Tensor>`, so `(&a * &b + &c)?` needs one `?`.
//! Types are promoted as for an [`Operand`](crate::Operand), and `/` always gives floats.
//!
//! An operand that is passed by value may give its buffer to the result.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::operand::Placed;
use crate::{Result, Tensor};

/// Implements an operator for each listed pair of operand types.
macro_rules! operator {
    ($trait:ident::$method:ident: $(|$a:ident: $left:ty, $b:ident: $right:ty| $body:expr),* $(,)?) => {$(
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
    ($trait:ident::$method:ident, $op:ident, $by_number:expr, $of_number:expr) => {
        operator!($trait::$method:
            |a: &Tensor, b: &Tensor| a.clone().$op(b.clone()),
            |a: &Tensor, b: Tensor| a.clone().$op(b),
            |a: Tensor, b: &Tensor| a.$op(b.clone()),
            |a: Tensor, b: Tensor| a.$op(b),
            |a: &Tensor, b: Result<Tensor>| a.clone().$op(b?),
            |a: Tensor, b: Result<Tensor>| a.$op(b?),
            |a: Result<Tensor>, b: &Tensor| a?.$op(b.clone()),
            |a: Result<Tensor>, b: Tensor| a?.$op(b),
            |a: &Tensor, b: f64| $by_number(a.clone(), b),
            |a: Tensor, b: f64| $by_number(a, b),
            |a: f64, b: &Tensor| $of_number(b.clone(), a),
            |a: f64, b: Tensor| $of_number(b, a),
            |a: &Tensor, b: i64| $trait::$method(a.clone(), b),
            |a: i64, b: &Tensor| $trait::$method(a, b.clone()),
            |a: Tensor, b: i64| b.placed(a.device()).and_then(|b| a.$op(b)),
            |a: i64, b: Tensor| a.placed(b.device())?.$op(b),
        );
    };
}

arithmetic!(Add::add, plus, shifted, shifted);
arithmetic!(
    Sub::sub,
    minus,
    |x, number: f64| shifted(x, -number),
    |x, number| Tensor::into_affine(x, -1.0, number)
);
arithmetic!(Mul::mul, times, scaled, scaled);
arithmetic!(Div::div, over, Tensor::into_quotient, number_over);

fn shifted(x: Tensor, shift: f64) -> Result<Tensor> {
    x.into_affine(1.0, shift)
}

fn scaled(x: Tensor, scale: f64) -> Result<Tensor> {
    x.into_affine(scale, 0.0)
}

fn number_over(x: Tensor, number: f64) -> Result<Tensor> {
    Tensor::full(number, &[], x.device())?.over(x)
}

impl Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        -self.clone()
    }
}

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
