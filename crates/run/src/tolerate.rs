//! Work whose failure does not end a run.

use plimsoll_tensor::Result;
use tracing::warn;

/// Does work that training can go on without, such as a periodic save or sample pictures. If it
/// fails, this warns and tries once more.
pub fn tolerate<T>(work: impl FnMut() -> Result<T>) -> Option<T> {
    try_twice(work).ok()
}

pub(crate) fn try_twice<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    work().or_else(|error| {
        warn!("{error}; trying again");
        work().inspect_err(|error| warn!("{error}; going on without it"))
    })
}
