//! Matrix products. Each task owns a block of one result and packs what it reads.

mod block;
mod factor;
mod pairs;
mod plan;
mod small;

use crate::{
    Cpu, Floats, FloatsMut, Strided, check, floats::SharedFloats, product::Product, simd::dispatch,
};
use block::Operands;
use plan::Plan;
pub use small::Target;

/// The products of `[m, k]` by `[k, n]` matrices, over two axes of batch.
#[derive(Clone, Copy, Debug)]
pub struct Matmul {
    /// The lengths of the batch's axes.
    pub batch: [usize; 2],
    /// `[m, k, n]`.
    pub extents: [usize; 3],
}

impl Matmul {
    /// The CPU adds up so many terms at a time, so `k` can be cut at its multiples without changing a bit.
    pub const DEPTH: usize = 256;

    /// The shapes of the two factors and the result.
    pub fn shapes(&self) -> [[usize; 4]; 3] {
        let ([outer, inner], [m, k, n]) = (self.batch, self.extents);
        [[m, k], [k, n], [m, n]].map(|[rows, columns]| [outer, inner, rows, columns])
    }
}

/// What a product is added to.
#[derive(Clone, Copy, Debug)]
pub enum Onto<Bias> {
    /// Zeros, or a bias in each row.
    Bias(Option<Bias>),
    /// What the output holds.
    Output,
}

impl<Bias> Onto<Bias> {
    fn bias(self) -> Option<Bias> {
        match self {
            Self::Bias(bias) => bias,
            Self::Output => None,
        }
    }

    fn is_output(&self) -> bool {
        matches!(self, Self::Output)
    }
}

/// The two factors of a product.
#[derive(Clone, Copy, Debug)]
pub struct Factors<'a> {
    /// The left one, and the right.
    pub matrices: [Strided<'a, Floats<'a>>; 2],
    /// Whether they may be rounded to bf16, on a processor that multiplies those faster.
    pub may_round: bool,
}

impl Cpu {
    /// The scratch that [`Cpu::matmul`] needs, given which of the two factors and the output have 16 bits, and
    /// [`Factors::may_round`].
    pub fn matmul_scratch(&self, matmul: &Matmul, halves: [bool; 3], may_round: bool) -> usize {
        let plan = Plan::new(self, matmul, halves, may_round);
        self.pool.scratch(plan.work, plan.per_worker)
    }

    /// Multiplies the factors, and adds the result to `onto`. A 16-bit output is rounded once.
    pub fn matmul(
        &self,
        matmul: &Matmul,
        factors: Factors,
        onto: Onto<&[f32]>,
        mut out: FloatsMut,
        scratch: &mut [f32],
    ) {
        let (shapes, [_, k, n]) = (matmul.shapes(), matmul.extents);
        for (factor, shape) in factors.matrices.iter().zip(&shapes) {
            check::reach(factor.data.len(), shape, factor.strides);
        }
        onto.bias()
            .inspect(|bias| check::dense("the bias", bias, &[n]));
        check::length("the output", out.len(), &shapes[2]);
        let [a, b] = factors.matrices.map(|factor| factor.data);
        let halves = [a, b, out.as_floats()].map(Floats::is_half);
        let plan = Plan::new(self, matmul, halves, factors.may_round);
        let each = plan.per_worker;
        check::scratch(scratch, self.pool.scratch(plan.work, each));
        if k == 0 {
            for at in (0..out.len()).filter(|_| !onto.is_output()) {
                out.slice(at..at + 1)
                    .fill(onto.bias().map_or(0.0, |bias| bias[at % n]));
            }
            return;
        }
        let operands = Operands {
            matmul,
            plan: &plan,
            factors: factors.matrices,
            paired: Product::paired_kernel(self.isa).filter(|_| factors.may_round),
            onto,
            out: SharedFloats::new(out),
        };
        self.pool.run_with(plan.work, scratch, each, &|task, own| {
            // SAFETY: everything was checked, and each task has a block of its own.
            dispatch!(self, V => unsafe { operands.multiply::<V>(task, own) });
        });
    }
}
