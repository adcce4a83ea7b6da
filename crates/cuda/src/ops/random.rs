use plimsoll_cpu::{Distribution, Draw};

use super::{pack, wide};
use crate::module::{launch, threads_for};
use crate::{Gpu, Result, Span};

impl Gpu {
    /// Draws the numbers that the CPU does for this draw, bit for bit.
    pub fn random(&self, distribution: Distribution, draw: Draw, out: Span) -> Result<()> {
        out.expect(&[out.len()]);
        let (grid, count, out) = (threads_for(out.len()), out.len() as u64, out.address);
        let [key, offset, run, skip] = arguments(draw);
        // SAFETY: the output holds `count` elements.
        unsafe {
            match distribution {
                Distribution::Uniform { low, high } => {
                    launch!(
                        self.module,
                        grid,
                        random_uniform(low, high, key, offset, run, skip, count, out)
                    )
                }
                Distribution::Normal { mean, std } => {
                    launch!(
                        self.module,
                        grid,
                        random_normal(mean, std, key, offset, run, skip, count, out)
                    )
                }
            }
        }
    }

    /// Draws the whole numbers that the CPU does for this draw.
    pub fn random_whole(&self, low: i64, choices: u64, draw: Draw, out: Span) -> Result<()> {
        out.expect_whole(out.len());
        let (grid, count, out) = (threads_for(out.len()), out.len() as u64, out.address);
        let [key, offset, run, skip] = arguments(draw);
        // SAFETY: the output holds `count` elements.
        unsafe {
            launch!(
                self.module,
                grid,
                random_whole(low, choices, key, offset, run, skip, count, out)
            )
        }
    }

    /// Drops the elements that the CPU does for this draw, and scales the others.
    pub fn dropout(&self, probability: f32, draw: Draw, x: Span, out: Span) -> Result<()> {
        out.expect_floats(&[x.len()]);
        let (count, wide) = (x.len() as u64, wide(x.len(), &[x, out]));
        let (grid, x, out) = (threads_for(x.len() / pack(wide)), x.floats(), out.floats());
        let [key, offset, run, skip] = arguments(draw);
        // SAFETY: both arrays hold `count` elements.
        unsafe {
            launch!(
                self.module,
                grid,
                dropout(probability, key, offset, run, skip, count, wide, x, out)
            )
        }
    }
}

fn arguments(draw: Draw) -> [u64; 4] {
    [draw.key, draw.offset, draw.run as u64, draw.skip]
}
