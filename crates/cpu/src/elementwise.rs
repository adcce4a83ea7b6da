//! Operations on one element at a time, over strided inputs.

use crate::{
    Cpu, Floats, FloatsMut, Strided, check,
    floats::{SharedFloats, Start},
    math,
    pool::blocks,
    simd::vectorised,
    strided::{BLOCK, Layout, Reader},
};

/// A function of one element. NaN gives NaN, except in `Sign`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    /// `x`
    Identity,
    /// `x * scale + shift`, rounded after each step.
    Affine {
        /// The factor.
        scale: f32,
        /// The term.
        shift: f32,
    },
    /// `x / divisor`
    Quotient {
        /// The divisor.
        divisor: f32,
    },
    /// `|x|`
    Abs,
    /// 1 or -1, and 0 for zero and NaN, as in PyTorch.
    Sign,
    /// `x * x`
    Square,
    /// The square root.
    Sqrt,
    /// `e` to the power `x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// `log(1 + exp(x))`, without overflow.
    Softplus,
    /// `x` where it is positive, and otherwise `x * slope`.
    LeakyRelu {
        /// Zero gives ReLU.
        slope: f32,
    },
}

/// A function of two elements. In a gradient, `a` is `dy` and `b` is the forward pass's output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
    /// `a` where `b` is positive, and otherwise `a * slope`.
    LeakyReluGradient {
        /// The forward pass's slope.
        slope: f32,
    },
    /// `a * (1 - b * b)`
    TanhGradient,
    /// `a * (1 - b) * b`
    SigmoidGradient,
}

/// Sets each element of `$out` to `$value`. A macro, because a closure might not be inlined.
macro_rules! map {
    ($out:ident, |$element:pat_param| in $inputs:expr => $value:expr) => {
        for (out, $element) in $out.iter_mut().zip($inputs) {
            *out = $value;
        }
    };
}

impl Unary {
    fn weight(self) -> usize {
        match self {
            Unary::Exp | Unary::Log | Unary::Tanh | Unary::Sigmoid | Unary::Softplus => 6,
            _ => 1,
        }
    }

    #[inline(always)]
    fn apply(self, xs: &[f32], out: &mut [f32]) {
        match self {
            Unary::Identity => out.copy_from_slice(xs),
            Unary::Affine { scale, shift } => map!(out, |&x| in xs => x * scale + shift),
            Unary::Quotient { divisor } => map!(out, |&x| in xs => x / divisor),
            Unary::Abs => map!(out, |&x| in xs => x.abs()),
            Unary::Sign => map!(out, |&x| in xs => f32::from(x > 0.0) - f32::from(x < 0.0)),
            Unary::Square => map!(out, |&x| in xs => x * x),
            Unary::Sqrt => map!(out, |&x| in xs => x.sqrt()),
            Unary::Exp => map!(out, |&x| in xs => math::exp(x)),
            Unary::Log => map!(out, |&x| in xs => math::ln(x)),
            Unary::Tanh => map!(out, |&x| in xs => math::tanh(x)),
            Unary::Sigmoid => map!(out, |&x| in xs => math::sigmoid(x)),
            Unary::Softplus => map!(out, |&x| in xs => math::softplus(x)),
            Unary::LeakyRelu { slope } => map!(out, |&x| in xs => math::leaky_relu(x, slope)),
        }
    }
}

impl Binary {
    #[inline(always)]
    fn apply(self, a: &[f32], b: &[f32], out: &mut [f32]) {
        let pairs = a.iter().zip(b);
        match self {
            Binary::Add => map!(out, |(a, b)| in pairs => a + b),
            Binary::Sub => map!(out, |(a, b)| in pairs => a - b),
            Binary::Mul => map!(out, |(a, b)| in pairs => a * b),
            Binary::Div => map!(out, |(a, b)| in pairs => a / b),
            Binary::LeakyReluGradient { slope } => {
                map!(out, |(&a, &b)| in pairs => math::leaky_relu_gradient(a, b, slope))
            }
            Binary::TanhGradient => map!(out, |(a, b)| in pairs => a * (1.0 - b * b)),
            Binary::SigmoidGradient => map!(out, |(a, b)| in pairs => a * (1.0 - b) * b),
        }
    }
}

/// The elements of a tiny tensor.
const FEW: usize = 64;

/// Combines a block of each input into a block of the output, with room for two more to work in.
type BlockKernel<'a, const N: usize> = &'a (dyn Fn([&[f32]; N], FloatsMut, &mut [f32]) + Sync);

/// Copies a block that is about to be overwritten into `buffer`, and also returns the rest of that.
fn set_aside<'a>(block: &FloatsMut, buffer: &'a mut [f32]) -> (&'a [f32], &'a mut [f32]) {
    let (copy, rest) = buffer.split_at_mut(block.len());
    block.as_floats().widen(copy);
    (copy, rest)
}

impl Cpu {
    /// Sets every element of `out` to `value`.
    pub fn fill(&self, value: f32, out: &mut [f32]) {
        self.pool.chunks(out, 1, &|_, out| out.fill(value));
    }

    /// `out = f(x)`, over a `shape` of up to eight axes.
    pub fn unary(&self, f: Unary, shape: &[usize], x: Strided<Floats>, out: FloatsMut) {
        self.blockwise(shape, [x], f.weight(), out, &|[x], mut out, buffer| {
            out.write(buffer, |out| vectorised!(self, f.apply(x, out)));
        });
    }

    /// `out = f(a, b)`, over a `shape` of up to eight axes.
    pub fn binary(
        &self,
        f: Binary,
        shape: &[usize],
        a: Strided<Floats>,
        b: Strided<Floats>,
        out: FloatsMut,
    ) {
        self.blockwise(shape, [a, b], 1, out, &|[a, b], mut out, buffer| {
            out.write(buffer, |out| vectorised!(self, f.apply(a, b, out)));
        });
    }

    /// `x = f(x)`.
    pub fn unary_in_place(&self, f: Unary, x: FloatsMut) {
        self.blockwise(&[x.len()], [], f.weight(), x, &|[], mut x, buffer| {
            let (before, buffer) = set_aside(&x, buffer);
            x.write(buffer, |out| vectorised!(self, f.apply(before, out)));
        });
    }

    /// `a = f(a, b)`, where `a` is dense over `shape`.
    pub fn binary_in_place(&self, f: Binary, shape: &[usize], a: FloatsMut, b: Strided<Floats>) {
        self.blockwise(shape, [b], 1, a, &|[b], mut a, buffer| {
            // Backward passes are full of sums, which need no copy.
            if f == Binary::Add {
                return a.update(buffer, |a| {
                    vectorised!(self, a.iter_mut().zip(b).for_each(|(a, b)| *a += b))
                });
            }
            let (before, buffer) = set_aside(&a, buffer);
            a.write(buffer, |out| vectorised!(self, f.apply(before, b, out)));
        });
    }

    /// Copies `x` into the window of `out` that `out_strides` describes, and leaves the rest alone.
    ///
    /// Panics unless the strides are those of a slice or permutation of a dense array.
    pub fn place(
        &self,
        shape: &[usize],
        x: Strided<Floats>,
        out: FloatsMut,
        out_strides: &[usize],
    ) {
        let (x, window) = (
            Reader::new(shape, x),
            Layout::new(out.len(), shape, out_strides),
        );
        let len = check::elements(shape);
        assert!(
            len == 0 || window.is_window(),
            "shape {shape:?} with strides {out_strides:?} overlaps itself"
        );
        let (out, step) = (SharedFloats::new(out), window.step());
        self.pool.ranges(len, x.weight(), &|range| {
            let mut buffer = [0.0; BLOCK];
            for block in blocks(range, BLOCK) {
                let values = x.read(block.start, block.len(), &mut buffer);
                window.runs(block, |offset, place| {
                    let from = &values[place];
                    let spaced = (offset..).step_by(step).zip(from);
                    // SAFETY: the window is inside `out`, and no two positions share an element.
                    unsafe {
                        match (step, out.start()) {
                            (1, _) => out.slice(offset..offset + from.len()).narrow(from),
                            (_, Start::F32(to)) => spaced.for_each(|(at, &x)| *to.add(at) = x),
                            _ => spaced.for_each(|(at, &x)| out.slice(at..at + 1).fill(x)),
                        }
                    }
                });
            }
        });
    }

    fn blockwise<const N: usize>(
        &self,
        shape: &[usize],
        inputs: [Strided<Floats>; N],
        weight: usize,
        out: FloatsMut,
        kernel: BlockKernel<N>,
    ) {
        check::length("the output", out.len(), shape);
        let readers = inputs.map(|x| Reader::new(shape, x));
        let weight = readers.iter().map(Reader::weight).fold(weight, usize::max);
        let (len, out) = (out.len(), SharedFloats::new(out));
        let run = |range, mut buffers: [&mut [f32]; N], out_buffer: &mut [f32]| {
            for place in blocks(range, BLOCK) {
                let mut blocks = [&[][..]; N];
                for ((block, reader), buffer) in blocks.iter_mut().zip(&readers).zip(&mut buffers) {
                    *block = reader.read(place.start, place.len(), buffer);
                }
                // SAFETY: the blocks are disjoint.
                kernel(blocks, unsafe { out.slice(place) }, out_buffer);
            }
        };
        // Clearing whole blocks would take longer than all the rest of a tiny op.
        if len <= FEW {
            let mut buffers = [[0.0; FEW]; N];
            return run(
                0..len,
                buffers.each_mut().map(|buffer| &mut buffer[..]),
                &mut [0.0; 2 * FEW],
            );
        }
        self.pool.ranges(len, weight, &|range| {
            let mut buffers = [[0.0; BLOCK]; N];
            run(
                range,
                buffers.each_mut().map(|buffer| &mut buffer[..]),
                &mut [0.0; 2 * BLOCK],
            );
        });
    }
}
