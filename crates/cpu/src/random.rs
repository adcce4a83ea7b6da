//! Counter-based random numbers: an element depends only on a key and on its counter.

use std::f32::consts::PI;
use std::ops::Range;

use crate::{
    Cpu, Floats, FloatsMut, check, floats::SharedFloats, math, pool::blocks, simd::vectorised,
    strided::BLOCK,
};

/// What drawing one number costs, in streamed elements.
const WEIGHT: usize = 8;

/// Some of the numbers of a keyed stream. Element `i` has the counter `offset + i + i / run * skip`,
/// so a part of a tensor can draw just what it would have drawn within the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Draw {
    /// Names the stream.
    pub key: u64,
    /// The first element's counter.
    pub offset: u64,
    /// The elements between one gap and the next. It is never 0.
    pub run: usize,
    /// The counters in each gap.
    pub skip: u64,
}

impl Draw {
    /// The numbers from `offset` on, with no gaps.
    pub fn starting_at(key: u64, offset: u64) -> Self {
        Self {
            key,
            offset,
            run: usize::MAX,
            skip: 0,
        }
    }

    /// The counter of an element.
    pub fn counter(self, element: usize) -> u64 {
        let skipped = ((element / self.run) as u64).wrapping_mul(self.skip);
        (self.offset.wrapping_add(element as u64)).wrapping_add(skipped)
    }

    /// Cuts these elements at the gaps.
    fn runs(self, Range { mut start, end }: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let run = start..start + (self.run - start % self.run).min(end - start);
            start = run.end;
            (!run.is_empty()).then_some(run)
        })
    }
}

/// A distribution, and the recipe that makes a value from 64 random bits. In the recipes `u` is
/// the top 24 bits and `v` the bottom 24, each divided by 2²⁴, and every step is rounded to `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// `low + (high - low) * u`, or `low` if that rounds to `high`.
    Uniform {
        /// The least value.
        low: f32,
        /// The bound, which is excluded.
        high: f32,
    },
    /// Box and Muller's `mean + std * (sqrt(-2 ln(1 - u)) * sin(π (v - 0.5)))`.
    Normal {
        /// The centre.
        mean: f32,
        /// The standard deviation.
        std: f32,
    },
}

/// Sixty-four random bits. Nearby keys and nearby counters give unrelated values, so the result
/// can itself serve as a key. It is not cryptographic.
#[inline(always)]
pub fn random_bits(key: u64, counter: u64) -> u64 {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let key = mix(key.wrapping_add(GOLDEN));
    // Using the key twice keeps one key's stream from being a shifted copy of another's.
    mix(mix(counter.wrapping_mul(GOLDEN).wrapping_add(key)) ^ key)
}

/// The finaliser of SplitMix64: a bijection in which every bit affects every other.
#[inline(always)]
fn mix(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// The `u` and `v` of element `index`.
#[inline(always)]
fn uniforms(key: u64, offset: u64, index: usize) -> (f32, f32) {
    let bits = random_bits(key, offset.wrapping_add(index as u64));
    let unit = |bits: u64| (bits as i32 & 0xff_ffff) as f32 / (1 << 24) as f32;
    (unit(bits >> 40), unit(bits))
}

impl Distribution {
    #[inline(always)]
    fn draw(self, key: u64, offset: u64, out: &mut [f32]) {
        match self {
            Distribution::Uniform { low, high } => {
                for (index, out) in out.iter_mut().enumerate() {
                    let value = low + (high - low) * uniforms(key, offset, index).0;
                    *out = if value == high { low } else { value };
                }
            }
            Distribution::Normal { mean, std } => {
                for (index, out) in out.iter_mut().enumerate() {
                    let (u, v) = uniforms(key, offset, index);
                    let radius = (-2.0 * math::ln(1.0 - u)).sqrt();
                    *out = mean + std * (radius * math::sin_near_zero(PI * (v - 0.5)));
                }
            }
        }
    }
}

#[inline(always)]
pub fn drop_some(probability: f32, key: u64, offset: u64, x: &[f32], out: &mut [f32]) {
    let scale = 1.0 / (1.0 - probability);
    for (index, (out, x)) in out.iter_mut().zip(x).enumerate() {
        *out = x * if uniforms(key, offset, index).0 < probability {
            0.0
        } else {
            scale
        };
    }
}

impl Cpu {
    /// Makes each element from the [`random_bits`] of its counter.
    pub fn random(&self, distribution: Distribution, draw: Draw, out: &mut [f32]) {
        self.pool.chunks(out, WEIGHT, &|start, out| {
            for run in draw.runs(start..start + out.len()) {
                let (key, offset) = (draw.key, draw.counter(run.start));
                let out = &mut out[run.start - start..run.end - start];
                vectorised!(self, distribution.draw(key, offset, out));
            }
        });
    }

    /// Makes each element `low + bits % choices`, which wraps.
    pub fn random_whole(&self, low: i64, choices: u64, draw: Draw, out: &mut [i64]) {
        for (place, out) in out.iter_mut().enumerate() {
            *out = low.wrapping_add_unsigned(random_bits(draw.key, draw.counter(place)) % choices);
        }
    }

    /// Multiplies an element by zero where the `u` of its bits is below `probability` (see
    /// [`Distribution`]), and elsewhere by `1 / (1 - probability)`.
    pub fn dropout(&self, probability: f32, draw: Draw, x: Floats, out: FloatsMut) {
        check::length("the output", out.len(), &[x.len()]);
        let out = SharedFloats::new(out);
        self.pool.ranges(x.len(), WEIGHT, &|range| {
            let [mut x_buffer, mut out_buffer] = [[0.0; BLOCK]; 2];
            for block in draw.runs(range).flat_map(|run| blocks(run, BLOCK)) {
                let (key, offset) = (draw.key, draw.counter(block.start));
                let x = x.read(block.clone(), &mut x_buffer);
                // SAFETY: the blocks are disjoint.
                unsafe { out.slice(block) }.write(&mut out_buffer, |out| {
                    vectorised!(self, drop_some(probability, key, offset, x, out))
                });
            }
        });
    }
}
