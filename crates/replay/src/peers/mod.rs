//! The allocators that come with a replay.

mod bfc;
mod by_size;
mod expandable;
mod offset;
mod ours;
mod pool;
mod pytorch;
#[cfg(test)]
mod tests;
mod uncached;

use expandable::Expandable;
use pytorch::{Caching, Segments};

use crate::peer::Peer;

impl Peer {
    /// Plimsoll's allocator and its peers, none of which needs real memory:
    ///
    /// | Name | Allocator |
    /// | --- | --- |
    /// | `plimsoll` | Ours |
    /// | `plimsoll-no-compaction` | Ours, with every block pinned for life |
    /// | `no-cache` | One call to the source for each request |
    /// | `offset-allocator` | The crate of that name |
    /// | `pytorch` | A model of PyTorch's caching allocator |
    /// | `pytorch-expandable` | A model of it with expandable segments |
    /// | `tensorflow-bfc` | A model of TensorFlow's best fit with coalescing |
    pub fn built_in() -> Vec<Self> {
        vec![
            Self::new("plimsoll", |limit| ours::Ours::new(limit, true)).described_as("ours"),
            Self::new("plimsoll-no-compaction", |limit| {
                ours::Ours::new(limit, false)
            })
            .described_as("ours, with every block pinned"),
            Self::new("no-cache", uncached::Uncached::new)
                .described_as("a call to the source for each request"),
            Self::knowing_trace("offset-allocator", offset::Offset::new)
                .described_as("the published crate"),
            Self::new("pytorch", Caching::<Segments>::new).model_of("PyTorch's caching allocator"),
            Self::new("pytorch-expandable", Caching::<Expandable>::new)
                .model_of("PyTorch's expandable segments"),
            Self::new("tensorflow-bfc", bfc::Bfc::new).model_of("TensorFlow's BFC"),
        ]
    }
}
