//! Plimsoll's public tensor, parameters and gradient rules. Programs use the `plimsoll` crate.
#![forbid(unsafe_code)]

mod backward;
mod context;
mod graph;
mod label;
mod operators;
mod parameter;
mod rules;
mod stash;
mod tensor;

pub use backward::Gradients;
pub use context::{
    MicroBatchScope, eval_mode, is_training, manual_seed, no_grad, random_calls, sample_keys,
    shared_by_batch, train_mode,
};
pub use graph::graph_time;
pub use label::Label;
pub use parameter::Parameter;
pub use rules::{ConvOptions, PaddingMode};
pub use stash::{Stash, Transaction};
pub use tensor::Tensor;
