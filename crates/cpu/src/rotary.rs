//! Rotary position embeddings.

use crate::{
    Cpu, Floats, FloatsMut, check,
    floats::SharedFloats,
    simd::{Element, Vector, for_vectors, vectorised},
};

/// Turns each element in the first half of a head, together with its partner in the second.
#[derive(Clone, Copy, Debug)]
pub struct Rotate {
    /// `[batch, length, heads, width]`, with an even width.
    pub shape: [usize; 4],
    /// Whether to turn the other way.
    pub is_inverse: bool,
}

impl Cpu {
    /// `table` has a row for each position: its cosines, and then its sines.
    pub fn rotate(&self, of: &Rotate, x: Floats, table: &[f32], out: FloatsMut) {
        let [batch, len, heads, width] = of.shape;
        check::length("the input", x.len(), &of.shape);
        check::dense("the table", table, &[len, width]);
        check::length("the output", out.len(), &of.shape);
        let out = SharedFloats::new(out);
        self.pool.ranges(batch * len, heads * width, &|tokens| {
            vectorised!(self, {
                for token in tokens {
                    let angles = &table[token % len * width..][..width];
                    for head in token * heads..(token + 1) * heads {
                        // SAFETY: both sides were checked, and only this task has the token.
                        unsafe { of.turn::<V>(head * width, angles, x, out) };
                    }
                }
            });
        });
    }
}

impl Rotate {
    /// # Safety
    /// Both sides have a head at `start`, as wide as the `angles`, and no other task may use the output's.
    #[inline(always)]
    unsafe fn turn<V: Vector>(&self, start: usize, angles: &[f32], x: Floats, out: SharedFloats) {
        let (half, sign) = (
            angles.len() / 2,
            V::splat(if self.is_inverse { -1.0 } else { 1.0 }),
        );
        for_vectors::<V>(
            half,
            // SAFETY: the caller vouches for both halves.
            #[inline(always)]
            |at, lanes| unsafe {
                let cos = f32::load_first::<V>(angles.as_ptr().add(at), lanes);
                let sin = sign.mul(f32::load_first(angles.as_ptr().add(half + at), lanes));
                let (first, second) = (start + at, start + half + at);
                let (a, b) = (x.load::<V>(first, lanes), x.load::<V>(second, lanes));
                out.store(a.mul(cos).sub(b.mul(sin)), first, lanes);
                out.store(b.mul(cos).add(a.mul(sin)), second, lanes);
            },
        );
    }
}
