//! Rotary position embeddings.

use crate::{Cpu, check, pool::Shared, simd::vectorised};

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
    pub fn rotate(&self, of: &Rotate, x: &[f32], table: &[f32], out: &mut [f32]) {
        let [batch, len, heads, width] = of.shape;
        check::dense("the input", x, &of.shape);
        check::dense("the table", table, &[len, width]);
        check::dense("the output", out, &of.shape);
        let (out, sign) = (Shared::new(out), if of.is_inverse { -1.0 } else { 1.0 });
        self.pool.ranges(batch * len, heads * width, &|tokens| {
            vectorised!(self, {
                for token in tokens {
                    let (cos, sin) = table[token % len * width..][..width].split_at(width / 2);
                    for start in (0..heads).map(|head| (token * heads + head) * width) {
                        let (a, b) = x[start..start + width].split_at(width / 2);
                        // SAFETY: only this task has the token.
                        let (first, second) =
                            unsafe { out.slice(start..start + width) }.split_at_mut(width / 2);
                        for at in 0..width / 2 {
                            first[at] = a[at] * cos[at] - b[at] * (sign * sin[at]);
                            second[at] = b[at] * cos[at] + a[at] * (sign * sin[at]);
                        }
                    }
                }
            });
        });
    }
}
