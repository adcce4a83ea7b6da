use bytesize::ByteSize;

/// A request that could not be met, even after releasing the cache and compacting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "out of memory: asked for {} with {} in use under a limit of {}",
    ByteSize(*requested as u64),
    ByteSize(*live as u64),
    ByteSize(*limit as u64)
)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// Bytes asked for.
    pub requested: usize,
    /// Bytes in live blocks at the time.
    pub live: usize,
    /// The allocator's limit in bytes.
    pub limit: usize,
}
