//! Compares allocators on recorded traces of allocations.
//!
//! A replay counts bytes and needs no real memory. To enter your own allocator, implement
//! [`Contender`] and name it with a [`Peer`]:
//!
//! ```
//! use plimsoll_replay::{Books, Comparison, Contender, Peer, Trace};
//!
//! /// Rounds each request up to a power of two, and caches nothing.
//! struct Doubling(Books);
//!
//! impl Contender for Doubling {
//!     type Block = usize;
//!
//!     fn allocate(&mut self, bytes: usize) -> Option<usize> {
//!         let size = bytes.next_power_of_two();
//!         self.0.reserve(size).then_some(size)
//!     }
//!
//!     fn free(&mut self, size: usize) {
//!         self.0.release(size);
//!     }
//!
//!     fn books(&self) -> Books {
//!         self.0
//!     }
//! }
//!
//! let trace = Trace::from_lifetimes("two blocks", [(0..2, 3000), (1..3, 5000)])?;
//! let mut peers = Peer::built_in();
//! peers.push(Peer::new("doubling", |limit| Doubling(Books::new(limit))));
//!
//! let comparison = Comparison::run(&trace, &peers, None);
//! println!("{comparison}");
//! assert_eq!(comparison.outcome("doubling").unwrap().peak_reserved_bytes, 4096 + 8192);
//! # Ok::<(), plimsoll_replay::BadTrace>(())
//! ```
#![forbid(unsafe_code)]

mod bad_trace;
mod comparison;
mod contender;
mod peer;
mod peers;
mod read;
mod report;
mod run;
mod search;
mod timeline;
mod trace;

pub use bad_trace::BadTrace;
pub use comparison::{Comparison, Outcome};
pub use contender::{Books, Contender};
pub use peer::Peer;
pub use read::ReadOptions;
pub use trace::Trace;

const MIB: usize = 1 << 20;

fn size(bytes: usize) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes as u64)
}
