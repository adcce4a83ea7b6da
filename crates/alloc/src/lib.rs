//! A caching allocator with a hard limit, statistics and compaction.
//!
//! An [`Allocator`] draws pages from a [`Source`] as it needs them and hands out [`Block`]s. A
//! block has an address only while it is [`Pinned`]. The rest of the time it may be moved, so
//! fragmentation alone never fails a request.
//!
//! ```
//! use plimsoll_alloc::{Allocator, Cause, HostPages, Usage};
//!
//! let limit = 1 << 20;
//! let allocator = Allocator::new(HostPages::new(limit)?, limit);
//! let weights = allocator.allocate(600_000, Usage::Weights)?;
//! assert_eq!(weights.pin().address() % 256, 0);
//!
//! let refusal = allocator.allocate(600_000, Usage::Activations).unwrap_err();
//! assert_eq!(refusal.cause(), Cause::Limit);
//! # Ok::<(), plimsoll_alloc::OutOfMemory>(())
//! ```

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
pub use host::{ExitWhenExhausted, HostMemory, HostPages, check_address_space, host_memory};
pub use source::{Refused, Source};
pub use stats::Stats;
pub use trace::MAX_TRACED_BLOCKS;
pub use usage::Usage;

/// Every block starts at a multiple of this many bytes, and occupies a multiple of it.
pub const ALIGNMENT: usize = 256;
