//! The record of how tensors were made, as far as gradients need it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::{DType, Error, RawTensor, Result, current_layer, lock};

/// Turns the gradient of a result into that of one input. It owns just the values that it reads.
pub(crate) enum Rule {
    /// Gives this result's share of the input's gradient.
    Share(Box<dyn FnOnce(RawTensor) -> Result<RawTensor> + Send>),
    /// Takes the input's gradient so far, if there is any, and gives it back with the share added.
    Adding(Box<dyn FnOnce(RawTensor, Option<RawTensor>) -> Result<RawTensor> + Send>),
}

pub(crate) struct Edge {
    pub(crate) input: Arc<Node>,
    pub(crate) rule: Rule,
}

/// Ids grow with time, so a node's inputs all have lower ones.
pub(crate) type NodeId = u64;

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// A time that tells the results made before it from those made after.
pub fn graph_time() -> u64 {
    NEXT_ID.load(Ordering::Relaxed)
}

/// A parameter, or a result that depends on one.
pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) is_parameter: bool,
    /// The type of the result, and so of its gradient.
    pub(crate) dtype: DType,
    /// The path of the layer that made it.
    pub(crate) layer: Option<Arc<str>>,
    /// `None` once a backward pass has used them.
    edges: Mutex<Option<Vec<Edge>>>,
}

impl Node {
    /// A result made from these inputs; with none, a parameter.
    pub(crate) fn new(dtype: DType, edges: Vec<Edge>) -> Arc<Self> {
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            is_parameter: edges.is_empty(),
            dtype,
            layer: current_layer(),
            edges: Mutex::new(Some(edges)),
        })
    }

    pub(crate) fn inputs(&self) -> Result<Vec<Arc<Self>>> {
        let edges = lock(&self.edges);
        let edges = edges.as_ref().ok_or(Error::GraphFreed)?;
        Ok(edges.iter().map(|edge| Arc::clone(&edge.input)).collect())
    }

    pub(crate) fn take_edges(&self) -> Result<Vec<Edge>> {
        lock(&self.edges).take().ok_or(Error::GraphFreed)
    }
}

impl Drop for Node {
    /// Unwinds with a list, since recursion would overflow the stack on a long chain.
    fn drop(&mut self) {
        let mut pending = lock(&self.edges).take().unwrap_or_default();
        while let Some(edge) = pending.pop() {
            if let Some(input) = Arc::into_inner(edge.input) {
                pending.extend(lock(&input.edges).take().unwrap_or_default());
            }
        }
    }
}
