//! Functions of up to three strided inputs of any type. They are compiled for one instruction set,
//! and those that training spends its time in are in `elementwise.rs` instead.

use std::ops::Range;

use crate::{
    Cpu, Strided, Values, ValuesMut, check,
    pool::blocks,
    strided::Layout,
    values::{Number, SharedValues, Source},
};

/// Elements that are computed at once.
const BLOCK: usize = 512;

/// A function of `a`, `b` and `c`. Where no input is floating-point, those up to
/// [`Pow`](Self::Pow) are computed in `i64` and wrap. Truth is 1, and falsehood 0.
///
/// Keep in step with `Formula` in the CUDA kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
#[repr(u32)]
pub enum Formula {
    /// `a`
    Copy,
    /// `b` where `a` is not zero, and otherwise `c`.
    Choose,
    /// `a == b`
    Eq,
    /// `a != b`
    Ne,
    /// `a < b`
    Lt,
    /// `a <= b`
    Le,
    /// Whether neither is zero.
    And,
    /// Whether either is not zero.
    Or,
    /// Whether exactly one is zero.
    Xor,
    /// The lesser, or NaN if either is.
    Minimum,
    /// The greater, or NaN if either is.
    Maximum,
    /// The lesser of `c` and the greater of `a` and `b`.
    Clamp,
    /// `a + b`
    Add,
    /// `a * b`
    Mul,
    /// `a - b`
    Sub,
    /// `|a|`
    Abs,
    /// `a / b`, rounded down. A whole number over zero gives zero.
    FloorDiv,
    /// What [`FloorDiv`](Self::FloorDiv) leaves, which has the sign of `b`.
    Remainder,
    /// `a` to the power `b`. In whole numbers a fraction is dropped.
    Pow,
    /// `a / b`
    Div,
    /// `1 / sqrt(a)`
    Rsqrt,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The tangent.
    Tan,
    /// The angle of the point whose ordinate is `a` and whose abscissa is `b`.
    Atan2,
    /// The error function.
    Erf,
    /// `log(1 + a)`
    Log1p,
    /// The logarithm to base 2.
    Log2,
    /// The logarithm to base 10.
    Log10,
    /// `exp(a) - 1`
    Expm1,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to nearest, with ties to even.
    Round,
    /// Rounds towards zero.
    Trunc,
}

/// Replaces each `$a` with `$value`.
macro_rules! each {
    ([$a:ident, $b:ident, $c:ident] => $value:expr) => {
        for ((out, &$b), &$c) in $a.iter_mut().zip($b).zip($c) {
            let ($a, _, _) = (*out, $b, $c);
            *out = $value;
        }
    };
}

impl Formula {
    /// Whether it has a version for whole numbers.
    pub fn is_exact(self) -> bool {
        self <= Self::Pow
    }

    fn in_any<T: Number>(self, a: &mut [T], b: &[T], c: &[T]) {
        let (zero, one) = (T::default(), T::from_whole(1));
        let truth = |holds: bool| if holds { one } else { zero };
        let lesser = |a: T, b: T| if a < b || a.is_nan() { a } else { b };
        let greater = |a: T, b: T| if a > b || a.is_nan() { a } else { b };
        match self {
            Self::Choose => each!([a, b, c] => if a != zero { b } else { c }),
            Self::Eq => each!([a, b, c] => truth(a == b)),
            Self::Ne => each!([a, b, c] => truth(a != b)),
            Self::Lt => each!([a, b, c] => truth(a < b)),
            Self::Le => each!([a, b, c] => truth(a <= b)),
            Self::And => each!([a, b, c] => truth((a != zero) & (b != zero))),
            Self::Or => each!([a, b, c] => truth((a != zero) | (b != zero))),
            Self::Xor => each!([a, b, c] => truth((a != zero) ^ (b != zero))),
            Self::Minimum => each!([a, b, c] => lesser(a, b)),
            Self::Maximum => each!([a, b, c] => greater(a, b)),
            Self::Clamp => each!([a, b, c] => lesser(greater(a, b), c)),
            Self::Add => each!([a, b, c] => a.plus(b)),
            Self::Mul => each!([a, b, c] => a.times(b)),
            _ => debug_assert_eq!(self, Self::Copy),
        }
    }

    fn in_i64(self, a: &mut [i64], b: &[i64], c: &[i64]) {
        match self {
            Self::Sub => each!([a, b, c] => a.wrapping_sub(b)),
            Self::Abs => each!([a, b, c] => a.wrapping_abs()),
            Self::FloorDiv => each!([a, b, c] => divide_whole(a, b).0),
            Self::Remainder => each!([a, b, c] => divide_whole(a, b).1),
            Self::Pow => each!([a, b, c] => whole_power(a, b)),
            _ => self.in_any(a, b, c),
        }
    }

    fn in_f32(self, a: &mut [f32], b: &[f32], c: &[f32]) {
        let function: fn(f32, f32) -> f32 = match self {
            Self::Sub => return each!([a, b, c] => a - b),
            Self::Abs => return each!([a, b, c] => a.abs()),
            Self::Div => return each!([a, b, c] => a / b),
            Self::Rsqrt => return each!([a, b, c] => 1.0 / a.sqrt()),
            Self::FloorDiv => |a, b| divide(a, b).0,
            Self::Remainder => |a, b| divide(a, b).1,
            Self::Pow => f32::powf,
            Self::Atan2 => f32::atan2,
            Self::Sin => |a, _| a.sin(),
            Self::Cos => |a, _| a.cos(),
            Self::Tan => |a, _| a.tan(),
            Self::Erf => |a, _| libm::erff(a),
            Self::Log1p => |a, _| a.ln_1p(),
            Self::Log2 => |a, _| a.log2(),
            Self::Log10 => |a, _| a.log10(),
            Self::Expm1 => |a, _| a.exp_m1(),
            Self::Floor => |a, _| a.floor(),
            Self::Ceil => |a, _| a.ceil(),
            Self::Round => |a, _| a.round_ties_even(),
            Self::Trunc => |a, _| a.trunc(),
            _ => return self.in_any(a, b, c),
        };
        each!([a, b, c] => function(a, b));
    }
}

/// The quotient, rounded down, and the remainder.
fn divide_whole(a: i64, b: i64) -> (i64, i64) {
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

/// As [`divide_whole`]. Rounding `a / b` down would miss where that has just rounded up.
fn divide(a: f32, b: f32) -> (f32, f32) {
    let rest = a % b;
    let quotient = if b == 0.0 { a / b } else { (a - rest) / b }.round_ties_even();
    if rest != 0.0 && b != 0.0 && (rest < 0.0) != (b < 0.0) {
        (quotient - 1.0, rest + b)
    } else {
        (quotient, rest)
    }
}

fn whole_power(mut base: i64, exponent: i64) -> i64 {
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

impl Cpu {
    /// Writes `formula(inputs)` into the window of `out` that `out_strides` describes.
    ///
    /// Panics unless those strides are of a slice or permutation of a dense array.
    pub fn evaluate(
        &self,
        formula: Formula,
        shape: &[usize],
        inputs: &[Strided<Values>],
        out: ValuesMut,
        out_strides: &[usize],
    ) {
        let window = Layout::new(out.len(), shape, out_strides);
        let len = check::elements(shape);
        assert!(len == 0 || window.is_window(), "the output overlaps itself");
        let is_whole = formula.is_exact() && !inputs.iter().any(|x| x.data.is_float());
        let job = Job {
            formula,
            inputs: inputs.iter().map(|&x| Source::new(shape, x)).collect(),
            window,
            out: SharedValues::new(out),
        };
        let weight = if formula > Formula::Abs { 16 } else { 2 };
        self.pool.ranges(len, weight, &|range| {
            if is_whole {
                job.run(range, Formula::in_i64);
            } else {
                job.run(range, Formula::in_f32);
            }
        });
    }

    /// `out[i] = start + i * step`, which wraps.
    pub fn count(&self, start: i64, step: i64, out: ValuesMut) {
        let (len, out) = (out.len(), SharedValues::new(out));
        self.pool.ranges(len, 1, &|range| {
            for block in blocks(range, BLOCK) {
                let values: [i64; BLOCK] =
                    std::array::from_fn(|i| start.plus(step.times((block.start + i) as i64)));
                // SAFETY: the blocks are disjoint.
                unsafe { out.write(block.start, &values[..block.len()]) };
            }
        });
    }
}

struct Job<'a> {
    formula: Formula,
    inputs: Vec<Source<'a>>,
    window: Layout,
    out: SharedValues<'a>,
}

impl Job<'_> {
    fn run<T: Number>(&self, range: Range<usize>, apply: fn(Formula, &mut [T], &[T], &[T])) {
        let mut buffers = [[T::default(); BLOCK]; 3];
        for block in blocks(range, BLOCK) {
            for (input, buffer) in self.inputs.iter().zip(&mut buffers) {
                T::load(input, block.start, &mut buffer[..block.len()]);
            }
            let [a, b, c] = &mut buffers;
            apply(self.formula, &mut a[..block.len()], b, c);
            self.window.runs(block, |offset, place| {
                let (step, run) = (self.window.step(), &a[place]);
                let pieces = run.chunks(if step == 1 { run.len() } else { 1 });
                for (number, piece) in pieces.enumerate() {
                    // SAFETY: no two positions of a window share an element.
                    unsafe { self.out.write(offset + number * step, piece) };
                }
            });
        }
    }
}
