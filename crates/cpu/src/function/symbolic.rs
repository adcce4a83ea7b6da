//! The table as expressions.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::LazyLock;

use super::{Function, constants::*};

/// Arithmetic in the terms of one function of the table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expr {
    /// Its tensor at this place.
    Input(usize),
    /// Its result.
    Output,
    /// The gradient of its result.
    Gradient,
    /// Its setting at this place.
    Setting(usize),
    /// A literal.
    Number(f32),
    /// A function of its tensors and then its settings.
    Call(Function, &'static [Expr]),
}

impl Expr {
    /// Shows `visit` each use of something that is not a call.
    pub fn for_each_leaf(self, visit: &mut impl FnMut(Self)) {
        match self {
            Self::Call(_, arguments) => arguments.iter().for_each(|it| it.for_each_leaf(visit)),
            leaf => visit(leaf),
        }
    }
}

/// How a function's value is found.
#[derive(Debug)]
pub enum Source {
    /// By this expression in CUDA C++, which has the table's names.
    Primitive(&'static str),
    /// From earlier functions.
    Composed(Expr),
}

/// What the table says of a function.
#[derive(Debug)]
pub struct Definition {
    /// The names of its tensors.
    pub inputs: &'static [&'static str],
    /// The names of its settings.
    pub settings: &'static [&'static str],
    /// Its value.
    pub value: Source,
    /// The gradient of each tensor, or none if it has no derivative.
    pub gradients: Vec<Expr>,
}

impl Function {
    /// What the table says of it.
    pub fn definition(self) -> &'static Definition {
        static ALL: LazyLock<Vec<Definition>> = LazyLock::new(definitions);
        &ALL[self as usize]
    }
}

/// The table is read once, so its expressions are never freed.
#[inline(never)]
fn call(function: Function, arguments: &[Expr]) -> Expr {
    Expr::Call(function, arguments.to_vec().leak())
}

macro_rules! source {
    ($value:expr) => {
        Source::Composed($value)
    };
    ($value:expr, $cuda:literal) => {
        Source::Primitive($cuda)
    };
}

macro_rules! as_expressions {
    ($($(#[$doc:meta])* $exposure:ident $numbers:ident $name:ident($($x:ident),* $(; $($setting:ident),*)?) -> $y:ident:
        $yields:ident, $cost:ident = $value:expr $(, cuda $cuda:literal)?; |$g:ident| [$($gradient:expr),*];)*) => {
        $(
            #[allow(dead_code)]
            fn $name($($x: impl Into<Expr>,)* $($($setting: impl Into<Expr>),*)?) -> Expr {
                call(Function::$name, &[$($x.into(),)* $($($setting.into()),*)?])
            }
        )*

        #[allow(unused_variables)]
        fn definitions() -> Vec<Definition> {
            vec![$({
                let [$($x,)* ..] = [Expr::Input(0), Expr::Input(1), Expr::Input(2)];
                $(let [$($setting,)* ..] = [Expr::Setting(0), Expr::Setting(1)];)?
                let ($y, $g) = (Expr::Output, Expr::Gradient);
                Definition {
                    inputs: &[$(stringify!($x)),*],
                    settings: &[$($(stringify!($setting)),*)?],
                    value: source!($value $(, $cuda)?),
                    gradients: [$(Expr::from($gradient)),*].into(),
                }
            }),*]
        }
    };
}

crate::with_functions!(as_expressions);

impl From<f32> for Expr {
    fn from(number: f32) -> Self {
        Self::Number(number)
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident),*) => {$(
        impl<T: Into<Expr>> $trait<T> for Expr {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                $method(self, other)
            }
        }

        impl $trait<Expr> for f32 {
            type Output = Expr;

            fn $method(self, other: Expr) -> Expr {
                $method(self, other)
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        mul(self, -1.0)
    }
}
