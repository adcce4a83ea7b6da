//! What a model saves with its parameters, but does not train.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::registry::Registry;
use crate::{Parameter, Result, Tensor};

/// A shared cell for a tensor that is saved, loaded and moved with a model's parameters, and that
/// no optimizer touches. Clones are the same buffer.
#[derive(Clone, Debug)]
pub struct Buffer(pub(crate) Parameter);

impl Buffer {
    /// A buffer that starts from this value.
    pub fn new(value: &Tensor) -> Result<Self> {
        Parameter::new(value).map(Self)
    }

    /// The present value.
    pub fn tensor(&self) -> Tensor {
        self.0.tensor().detach()
    }

    /// Replaces the value, as [`Parameter::set`] does.
    pub fn set(&self, value: &Tensor) -> Result<()> {
        self.0.set(value)
    }

    #[doc(hidden)]
    pub fn parameter(&self) -> &Parameter {
        &self.0
    }
}

/// A whole number that is saved with a model. Clones share it.
#[derive(Clone, Debug)]
pub struct Counter(Arc<AtomicU64>);

static COUNTERS: Registry<AtomicU64> = Registry::new();

impl Default for Counter {
    fn default() -> Self {
        Self(COUNTERS.add(AtomicU64::new(0)))
    }
}

impl Counter {
    /// Every counter in the process, oldest first.
    pub fn alive() -> Vec<Self> {
        COUNTERS.alive().into_iter().map(Self).collect()
    }

    /// Tells counters apart; clones have the same one.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The count.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Replaces the count.
    pub fn set(&self, count: u64) {
        self.0.store(count, Ordering::Relaxed);
    }
}
