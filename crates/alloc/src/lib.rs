//! A caching allocator with a hard limit, statistics and compaction.

mod error;

pub use error::OutOfMemory;
