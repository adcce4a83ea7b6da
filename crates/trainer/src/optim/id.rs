use std::sync::atomic::{AtomicU64, Ordering};

use plimsoll_tensor::Error;

/// Names one of a [`Trainer`](crate::Trainer)'s optimizers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OptimizerId(u64);

impl AsRef<[Self]> for OptimizerId {
    fn as_ref(&self) -> &[Self] {
        std::slice::from_ref(self)
    }
}

impl OptimizerId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn foreign() -> Error {
        Error::Input("that optimizer belongs to another trainer".into())
    }
}
