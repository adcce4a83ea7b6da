//! The graph of how values were made, and the backward pass through it. It knows no op and no
//! tensor. Programs use the `plimsoll` crate instead.
#![forbid(unsafe_code)]

mod backward;
mod graph;

pub use backward::{Backward, Totals};
pub use graph::{Flow, GraphFreed, Inputs, Node, NodeId, Rule, Value, next_id};
