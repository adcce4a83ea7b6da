//! Elementwise functions. Their [table](crate::with_functions) is read three ways: as `f32`
//! arithmetic, as `i64` arithmetic, and as expressions, for CUDA and for derivatives of any order.

mod constants;
pub mod real;
mod symbolic;
mod table;
pub mod whole;

pub use symbolic::{Definition, Expr, Source};

/// The type of a function's result, given floating-point inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Yields {
    /// Their common type.
    Same,
    /// `f32`, since it soon outgrows 16 bits, or since losses are made of it.
    Wide,
    /// A boolean.
    Truth,
}

/// What one element costs, in streamed elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// A few instructions.
    Light = 1,
    /// The same, in a function that training spends little time in.
    Plain = 2,
    /// A polynomial.
    Heavy = 6,
    /// A call to the maths library.
    Library = 16,
}

impl Cost {
    /// Whether the function is compiled for each instruction set, and for packs on a GPU.
    pub const fn is_vectorised(self) -> bool {
        matches!(self, Self::Light | Self::Heavy)
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $exposure:ident $numbers:ident $name:ident $inputs:tt -> $y:ident: $yields:ident, $cost:ident
        = $value:expr $(, cuda $cuda:literal)?; |$g:ident| $gradients:tt;)*) => {
        /// A function of up to three elements, by its name in the table.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, non_camel_case_types)]
        pub enum Function {
            $($name),*
        }

        impl Function {
            /// In the table's order.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Its name in the table.
            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }

            /// Whether it is computed in `i64`, which wraps, where no input is floating-point.
            pub fn is_exact(self) -> bool {
                match self { $(Self::$name => stringify!($numbers) == "exact"),* }
            }

            /// The type of its result.
            pub fn yields(self) -> Yields {
                match self { $(Self::$name => Yields::$yields),* }
            }

            /// What one element costs.
            pub fn cost(self) -> Cost {
                match self { $(Self::$name => Cost::$cost),* }
            }
        }
    };
}

crate::with_functions!(functions);

/// What an elementwise kernel computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Formula {
    /// The function.
    pub function: Function,
    /// Its settings, as far as it has any.
    pub settings: [f32; 2],
    /// Asks for the gradient of a function of one tensor. The inputs are then the result's
    /// gradient, and whichever of the input and the result it reads.
    pub is_gradient: bool,
}

impl Function {
    /// Its value, with these settings.
    pub fn with(self, settings: [f32; 2]) -> Formula {
        Formula {
            function: self,
            settings,
            is_gradient: false,
        }
    }
}

impl From<Function> for Formula {
    fn from(function: Function) -> Self {
        function.with([0.0; 2])
    }
}

/// Sets each element of `$out` to `$value` of the same element of each input.
macro_rules! each {
    ($out:ident, $inputs:ident, [$($x:ident),*] => $value:expr) => {{
        let [$($x,)* ..] = $inputs;
        $(let $x = &$x[..$out.len()];)*
        for at in 0..$out.len() {
            $(let $x = $x[at];)*
            $out[at] = $value;
        }
    }};
}

use each;
