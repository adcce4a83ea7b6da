//! Every differentiable op, each beside its gradient rule. Rules emit ordinary ops.
//!
//! In a rule, `g` is the gradient of the op's result.

mod attention;
mod batch_norm;
mod conv;
mod conv1d;
mod curves;
mod elementwise;
mod group_norm;
mod layers;
mod matmul;
mod own;
mod resample;
mod rows;
mod shape;

pub use attention::AttentionOptions;
pub use conv::{ConvEpilogue, ConvOptions, PaddingMode};
