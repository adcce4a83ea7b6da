#![doc = include_str!("../README.md")]
#![allow(unsafe_code)]

mod allocator;
mod block;
mod books;
mod counting;
mod error;
mod heap;
mod host;
mod source;
mod stats;
mod trace;
mod usage;

pub use allocator::Allocator;
pub use block::{Block, Pinned};
pub use counting::Counting;
pub use error::{Cause, OutOfMemory};
#[cfg(unix)]
#[doc(hidden)]
pub use host::hangup::ignores_hangups;
pub use host::{ExitWhenExhausted, HostMemory, HostPages, check_address_space, host_memory};
#[doc(hidden)]
pub use host::{at_exit, divide_cores, resident_memory};
pub use source::{Refused, Source};
pub use stats::Stats;
pub use trace::MAX_TRACED_BLOCKS;
pub use usage::Usage;

/// Every block starts at a multiple of this many bytes, and occupies a multiple of it.
pub const ALIGNMENT: usize = 256;
