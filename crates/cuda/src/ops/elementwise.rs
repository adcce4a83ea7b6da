use plimsoll_cpu::{Binary, Unary};

use super::{Divisor, MAX_INDEX, pack};
use crate::module::{launch, threads_for};
use crate::span::Floats;
use crate::{Gpu, Result, Span, Strided};

const MAX_RANK: usize = 8;

#[derive(Clone, Copy)]
#[repr(u32)]
enum Kind {
    Fill,
    Identity,
    Affine,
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

#[derive(Default)]
#[repr(C)]
struct Axes {
    strides: [[u64; 3]; MAX_RANK],
    sizes: [Divisor; MAX_RANK],
    rank: u32,
    count: u32,
}

/// A length, and the strides of the two inputs and the output.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Axis(usize, [usize; 3]);

/// One launch's work: the axes, innermost first, and the starts of the inputs and the output.
/// An absent input is null and has no strides.
#[derive(Clone, Debug)]
struct Walk {
    axes: Vec<Axis>,
    starts: [Floats; 3],
}

impl Walk {
    /// Merges the axes that every operand crosses in one stride.
    #[track_caller]
    fn new(shape: &[usize], operands: [Option<Strided>; 3]) -> Self {
        assert!(
            shape.len() <= MAX_RANK,
            "shape {shape:?} has over {MAX_RANK} axes"
        );
        operands
            .iter()
            .flatten()
            .for_each(|operand| operand.expect(shape));
        let mut axes: Vec<Axis> = Vec::new();
        for (axis, &len) in shape.iter().enumerate().rev().filter(|(_, len)| **len != 1) {
            let strides =
                operands.map(|operand| operand.map_or(0, |operand| operand.strides[axis]));
            match axes.last_mut() {
                Some(Axis(inner, steps)) if steps.map(|step| step * *inner) == strides => {
                    *inner *= len
                }
                _ => axes.push(Axis(len, strides)),
            }
        }
        if axes.is_empty() {
            axes.push(Axis(1, [0; 3]));
        }
        let starts = operands.map(|operand| operand.map(|x| x.data).unwrap_or_default().floats());
        Self { axes, starts }
    }

    fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    /// Whether four neighbours in the innermost axis are one pack, or one repeated input.
    fn is_wide(&self) -> bool {
        let Axis(len, steps) = self.axes[0];
        let in_packs = |operand: usize| {
            steps[operand] == 1
                && self.starts[operand].is_aligned()
                && self.axes[1..]
                    .iter()
                    .all(|axis| axis.1[operand].is_multiple_of(4))
        };
        len.is_multiple_of(4)
            && in_packs(2)
            && (0..2).all(|input| steps[input] == 0 || in_packs(input))
    }

    /// Cuts the longest axis in two.
    fn halves(self) -> [Self; 2] {
        let longest = (0..self.axes.len())
            .max_by_key(|&axis| self.axes[axis].0)
            .unwrap_or(0);
        let Axis(len, strides) = self.axes[longest];
        let (mut first, mut second) = (self.clone(), self);
        let cut = len.next_power_of_two() / 2;
        (first.axes[longest].0, second.axes[longest].0) = (cut, len - cut);
        for (start, stride) in second.starts.iter_mut().zip(strides) {
            *start = start.skip(cut * stride);
        }
        [first, second]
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

    fn walk(&self, function: Function, walk: Walk) -> Result<()> {
        let count = walk.count();
        if count == 0 {
            return Ok(());
        }
        if count > MAX_INDEX {
            return self
                .context()
                .all_or_none(walk.halves(), |half| self.walk(function, half));
        }
        let mut axes = Axes {
            rank: walk.axes.len() as u32,
            count: count as u32,
            ..Axes::default()
        };
        for (place, &Axis(len, strides)) in walk.axes.iter().enumerate() {
            axes.sizes[place] = Divisor::new(len);
            axes.strides[place] = strides.map(|stride| stride as u64);
        }
        let (wide, [a, b, out]) = (u32::from(walk.is_wide()), walk.starts);
        // SAFETY: the walk was checked against its operands' lengths.
        unsafe {
            launch!(
                self.module,
                threads_for(count / pack(wide)),
                elementwise(function, axes, wide, a, b, out)
            )
        }
    }
}

fn dense_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len())
        .map(|inner| shape[inner..].iter().product())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn walk(shape: &[usize], address: u64, strides: &[usize]) -> Walk {
        let dense = dense_strides(shape);
        let [x, out] = [(address, strides), (256, &dense)].map(|(address, strides)| {
            Some(Strided {
                data: Span::new(address, 1 << 40, crate::Format::F32),
                strides,
            })
        });
        Walk::new(shape, [x, None, out])
    }

    #[test]
    fn packs_are_used_only_where_every_one_is_aligned() {
        assert!(walk(&[3, 8], 256, &[8, 1]).is_wide());
        assert!(walk(&[3, 8], 260, &[1, 0]).is_wide());
        assert!(!walk(&[3, 8], 260, &[8, 1]).is_wide());
        assert!(!walk(&[3, 8], 256, &[10, 1]).is_wide());
        assert!(!walk(&[3, 8], 256, &[1, 3]).is_wide());
    }

    #[test]
    fn the_halves_of_a_huge_walk_meet() {
        let [first, second] = walk(&[3, 1 << 30], 512, &[1 << 30, 1]).halves();
        assert_eq!(first.axes, [Axis(2 << 30, [1, 0, 1])]);
        assert_eq!(second.axes, [Axis(1 << 30, [1, 0, 1])]);
        assert_eq!(
            second.starts.map(|start| start.address),
            [512 + (8 << 30), 0, 256 + (8 << 30)]
        );
    }
}
