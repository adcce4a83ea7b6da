//! Plimsoll's public tensor, parameters and gradient rules. Programs use the `plimsoll` crate.
#![forbid(unsafe_code)]

mod axis;
mod backward;
mod buffer;
mod census;
mod context;
mod create;
mod display;
pub mod follow;
mod graph;
mod label;
mod operand;
mod operators;
mod parameter;
mod rules;
mod running;
mod sighting;
mod size;
mod stash;
mod tensor;
mod transaction;

pub use axis::{Axis, Position};
pub use backward::Gradients;
pub use buffer::{Buffer, Counter};
pub use context::{
    MicroBatchScope, eval_mode, frozen_statistics, is_training, manual_seed, no_grad, random_calls,
    sample_keys, shared_by_batch, train_mode,
};
pub use follow::couple_samples;
pub use graph::graph_time;
pub use label::{Label, watch_layers};
pub use operand::Operand;
pub use parameter::Parameter;
pub use rules::{AttentionOptions, ConvEpilogue, ConvOptions, PadWith, PaddingMode};
pub use running::RunningStatistics;
pub use sighting::Sighting;
pub use size::Size2d;
pub use stash::Stash;
pub use tensor::Tensor;
pub use transaction::{PreparedTransaction, Transaction};
