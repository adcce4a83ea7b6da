//! Lending the threads to work that is not a kernel.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::{Cpu, pool::Work};

impl Cpu {
    /// Does `job` for each item, in any order and on any thread, and stops early at an error.
    /// Together the jobs take about as long as copying `bytes`.
    pub fn in_parallel<T, E: Send + Sync>(
        &self,
        items: impl Iterator<Item = T> + Send,
        bytes: usize,
        job: impl Fn(T) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let (items, failure) = (Mutex::new(items), OnceLock::new());
        let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = Work {
            tasks: self.threads(),
            cost: bytes / size_of::<f32>(),
        };
        self.pool.run(work, &|_| {
            while let (None, Some(item)) = (failure.get(), next()) {
                if let Err(error) = job(item) {
                    let _ = failure.set(error);
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
