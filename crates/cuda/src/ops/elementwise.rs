use plimsoll_cpu::{Binary, Unary};

use super::pack;
use super::walk::{Walk, dense_strides};
use crate::module::{launch, threads_for};
use crate::{Gpu, Result, Span, Strided};

#[derive(Clone, Copy)]
#[repr(u32)]
enum Kind {
    Fill,
    Identity,
    Affine,
    Quotient,
    Abs,
    Sign,
    Square,
    Sqrt,
    Exp,
    Log,
    Tanh,
    Sigmoid,
    Softplus,
    LeakyRelu,
    Add,
    Sub,
    Mul,
    Div,
    LeakyReluGradient,
    TanhGradient,
    SigmoidGradient,
}

/// The kind, its factor and its term.
#[derive(Clone, Copy)]
#[repr(C)]
struct Function(Kind, f32, f32);

impl From<Unary> for Function {
    fn from(function: Unary) -> Self {
        let kind = match function {
            Unary::Affine { scale, shift } => return Self(Kind::Affine, scale, shift),
            Unary::Quotient { divisor } => return Self(Kind::Quotient, divisor, 0.0),
            Unary::LeakyRelu { slope } => return Self(Kind::LeakyRelu, slope, 0.0),
            Unary::Identity => Kind::Identity,
            Unary::Abs => Kind::Abs,
            Unary::Sign => Kind::Sign,
            Unary::Square => Kind::Square,
            Unary::Sqrt => Kind::Sqrt,
            Unary::Exp => Kind::Exp,
            Unary::Log => Kind::Log,
            Unary::Tanh => Kind::Tanh,
            Unary::Sigmoid => Kind::Sigmoid,
            Unary::Softplus => Kind::Softplus,
        };
        Self(kind, 0.0, 0.0)
    }
}

impl From<Binary> for Function {
    fn from(function: Binary) -> Self {
        let kind = match function {
            Binary::LeakyReluGradient { slope } => {
                return Self(Kind::LeakyReluGradient, slope, 0.0);
            }
            Binary::Add => Kind::Add,
            Binary::Sub => Kind::Sub,
            Binary::Mul => Kind::Mul,
            Binary::Div => Kind::Div,
            Binary::TanhGradient => Kind::TanhGradient,
            Binary::SigmoidGradient => Kind::SigmoidGradient,
        };
        Self(kind, 0.0, 0.0)
    }
}

impl Gpu {
    /// Sets every element of `out` to `value`.
    pub fn fill(&self, value: f32, out: Span) -> Result<()> {
        self.densely(
            Function(Kind::Fill, 0.0, value),
            &[out.len()],
            [None, None],
            out,
        )
    }

    /// Copies `from` into `to`, rounding to its format.
    pub fn convert(&self, from: Span, to: Span) -> Result<()> {
        let x = Strided {
            data: from,
            strides: &[1],
        };
        self.unary(Unary::Identity, &[from.len()], x, to)
    }

    /// `out = f(x)`, over a `shape` of up to eight axes.
    pub fn unary(&self, f: Unary, shape: &[usize], x: Strided, out: Span) -> Result<()> {
        self.densely(f.into(), shape, [Some(x), None], out)
    }

    /// `out = f(a, b)`, over a `shape` of up to eight axes.
    pub fn binary(
        &self,
        f: Binary,
        shape: &[usize],
        a: Strided,
        b: Strided,
        out: Span,
    ) -> Result<()> {
        self.densely(f.into(), shape, [Some(a), Some(b)], out)
    }

    /// `total += x`, where `total` is dense over `shape`.
    pub fn accumulate(&self, shape: &[usize], x: Strided, total: Span) -> Result<()> {
        let strides = &dense_strides(shape);
        self.binary(
            Binary::Add,
            shape,
            Strided {
                data: total,
                strides,
            },
            x,
            total,
        )
    }

    /// Copies `x` into a window of a larger array, and leaves the rest alone.
    pub fn place(&self, shape: &[usize], x: Strided, window: Strided) -> Result<()> {
        self.walk(
            Unary::Identity.into(),
            Walk::new(shape, [Some(x), None, Some(window)]),
        )
    }

    fn densely(
        &self,
        function: Function,
        shape: &[usize],
        [a, b]: [Option<Strided>; 2],
        out: Span,
    ) -> Result<()> {
        out.expect_floats(shape);
        let out = Strided {
            data: out,
            strides: &dense_strides(shape),
        };
        self.walk(function, Walk::new(shape, [a, b, Some(out)]))
    }

    fn walk(&self, function: Function, walk: Walk<3>) -> Result<()> {
        assert!(walk.starts.iter().all(|start| start.format.is_float()));
        self.in_pieces(walk, &|walk| {
            let (wide, [a, b, out]) = (u32::from(walk.is_wide()), walk.starts);
            // SAFETY: the walk was checked against its operands' lengths.
            unsafe {
                launch!(
                    self.module,
                    threads_for(walk.count() / pack(wide)),
                    elementwise(function, walk.axes(), wide, a, b, out)
                )
            }
        })
    }
}
