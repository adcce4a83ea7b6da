//! Functions of one element whose gradient is worked out again from the input, in one pass.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::{
    Cpu, Floats, FloatsMut, check, floats::SharedFloats, math, pool::blocks, rows::exp_or_zero,
    simd::vectorised, strided::BLOCK,
};

/// What one element costs, in streamed elements.
const WEIGHT: usize = 6;
/// 1 / √(2π).
const DENSITY_AT_ZERO: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;
const CUBIC: f32 = 0.044_715;

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curve {
    /// `x Φ(x)`, where Φ is the normal distribution function.
    Gelu,
    /// The same with Φ approximated by a hyperbolic tangent.
    GeluTanh,
    /// `x sigmoid(x)`.
    Silu,
    /// `x² / 2` up to `delta` from zero, and straight from there on.
    Huber {
        /// It is positive.
        delta: f32,
    },
}

/// The value and the slope. The tail is formula 7.1.26 of Abramowitz and Stegun, good to 1e-7.
#[inline(always)]
fn gelu(x: f32) -> [f32; 2] {
    const TAIL: [f32; 5] = [
        0.254_829_6,
        -0.284_496_72,
        1.421_413_8,
        -1.453_152_1,
        1.061_405_4,
    ];
    let bell = exp_or_zero(-0.5 * x * x);
    let t = 1.0 / (1.0 + 0.327_591_1 * FRAC_1_SQRT_2 * x.abs());
    let tail = 0.5 * t * math::polynomial(t, TAIL) * bell;
    let below = if x < 0.0 { tail } else { 1.0 - tail };
    [x * below, below + x * bell * DENSITY_AT_ZERO]
}

/// The value and the slope of `x sigmoid(u)`, where `u` has the slope `du`.
#[inline(always)]
fn gated(x: f32, u: f32, du: f32) -> [f32; 2] {
    let small = exp_or_zero(-u.abs());
    let high = 1.0 / (1.0 + small);
    let gate = if u < 0.0 { small * high } else { high };
    [x * gate, gate + x * (small * high * high) * du]
}

#[inline(always)]
fn gelu_tanh(x: f32) -> [f32; 2] {
    const SCALE: f32 = 4.0 * DENSITY_AT_ZERO;
    let bend = SCALE * CUBIC * x * x;
    gated(x, x * (SCALE + bend), SCALE + 3.0 * bend)
}

impl Curve {
    #[inline(always)]
    fn apply(self, x: &[f32], dy: Option<&[f32]>, out: &mut [f32]) {
        macro_rules! each {
            ($x:ident => $both:expr) => {
                match dy {
                    None => {
                        for (out, &$x) in out.iter_mut().zip(x) {
                            *out = $both[0];
                        }
                    }
                    Some(dy) => {
                        for ((out, &$x), dy) in out.iter_mut().zip(x).zip(dy) {
                            *out = $both[1] * dy;
                        }
                    }
                }
            };
        }
        match self {
            Self::Gelu => each!(x => gelu(x)),
            Self::GeluTanh => each!(x => gelu_tanh(x)),
            Self::Silu => each!(x => gated(x, x, 1.0)),
            Self::Huber { delta } => each!(x => {
                let slope = if x.abs() > delta { delta.copysign(x) } else { x };
                [slope * (x - 0.5 * slope), slope]
            }),
        }
    }
}

impl Cpu {
    /// The curve at each `x`, or given `dy`, that times its slope.
    pub fn curve(&self, curve: Curve, x: Floats, dy: Option<Floats>, out: FloatsMut) {
        check::length("the output", out.len(), &[x.len()]);
        check::length("the gradient", dy.unwrap_or(x).len(), &[x.len()]);
        let out = SharedFloats::new(out);
        self.pool.ranges(x.len(), WEIGHT, &|range| {
            let [mut x_buffer, mut dy_buffer, mut out_buffer] = [[0.0; BLOCK]; 3];
            for block in blocks(range, BLOCK) {
                let x = x.read(block.clone(), &mut x_buffer);
                let dy = dy.map(|dy| dy.read(block.clone(), &mut dy_buffer));
                // SAFETY: the blocks are disjoint.
                unsafe { out.slice(block) }.write(&mut out_buffer, |out| {
                    vectorised!(self, curve.apply(x, dy, out));
                });
            }
        });
    }
}
