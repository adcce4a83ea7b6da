//! The table's exact functions in `i64`, which wraps.

use super::{Function, each};
use crate::values::Number;

const ZERO: i64 = 0;

fn truth(holds: bool) -> i64 {
    holds.into()
}

fn minus(a: i64, b: i64) -> i64 {
    a.wrapping_sub(b)
}

fn magnitude(x: i64) -> i64 {
    x.wrapping_abs()
}

fn rounded(x: i64, _: fn(f32) -> f32) -> i64 {
    x
}

/// A fraction is dropped.
fn power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base != 1 && base != -1 {
        return 0;
    }
    let (mut power, mut bits) = (1_i64, exponent.unsigned_abs());
    while bits > 0 {
        power = power.wrapping_mul(if bits & 1 == 1 { base } else { 1 });
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    power
}

/// The quotient, rounded down, and the remainder.
fn divide(a: i64, b: i64) -> (i64, i64) {
    if b == 0 {
        return (0, a);
    }
    let (quotient, rest) = (a.wrapping_div(b), a.wrapping_rem(b));
    if rest != 0 && (rest < 0) != (b < 0) {
        (quotient - 1, rest + b)
    } else {
        (quotient, rest)
    }
}

macro_rules! if_exact {
    (exact $($code:tt)*) => { $($code)* };
    (real $($code:tt)*) => {};
}

macro_rules! in_i64 {
    ($($(#[$doc:meta])* $exposure:ident $numbers:ident $name:ident($($x:ident),* $(; $($setting:ident),*)?) -> $y:ident:
        $yields:ident, $cost:ident = $value:expr $(, cuda $cuda:literal)?; |$g:ident| $gradients:tt;)*) => {
        $(if_exact!($numbers fn $name($($x: i64),*) -> i64 { $value });)*

        /// One block of an exact function.
        pub fn apply(function: Function, inputs: [&[i64]; 3], out: &mut [i64]) {
            match function {$(
                Function::$name => {
                    if_exact!($numbers each!(out, inputs, [$($x),*] => $name($($x),*)));
                }
            )*}
        }
    };
}

crate::with_functions!(in_i64);
