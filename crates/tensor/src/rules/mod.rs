//! Every differentiable op, each beside its gradient rule. Rules emit ordinary ops.
//!
//! In a rule, `g` is the gradient of the op's result.

mod arrange;
mod attention;
mod batch_norm;
mod conv;
mod conv1d;
mod curves;
mod dropping;
mod elementwise;
mod group_norm;
mod layers;
mod logic;
mod lookup;
mod maths;
mod matmul;
mod own;
mod reduce;
mod resample;
mod rows;
mod shape;

pub use arrange::PadWith;
pub use attention::AttentionOptions;
pub use conv::{ConvEpilogue, ConvOptions};
