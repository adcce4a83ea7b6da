use std::fmt;

use bytesize::ByteSize;

use crate::stats::Stats;
use crate::usage::{Split, Usage};

/// A request that could not be met, even after releasing the cache and compacting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// Bytes asked for.
    pub requested: usize,
    /// Bytes in live blocks at the time.
    pub live: usize,
    /// The allocator's limit in bytes.
    pub limit: usize,
    details: Box<Details>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    cause: Cause,
    live_split: Split,
}

/// Why memory was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The request and the live blocks together would pass the limit.
    Limit,
    /// The system or driver had no more to give, although the limit allowed it.
    SourceRefused,
    /// The bytes are there, but pinned blocks or the edges of segments keep them apart.
    Immovable,
    /// [`Allocator::refuse_from`](crate::Allocator::refuse_from) asked for it.
    Injected,
    /// Something outside any allocator was refused, as the text says.
    System(&'static str),
}

impl OutOfMemory {
    /// A shortage outside any allocator. `what` is a whole clause, such as "the system refused to
    /// start threads". All sizes are zero.
    pub fn system(what: &'static str) -> Self {
        Self::new(0, Cause::System(what), &Stats::default())
    }

    #[cold]
    pub(crate) fn new(requested: usize, cause: Cause, stats: &Stats) -> Self {
        Self {
            requested,
            live: stats.live,
            limit: stats.limit,
            details: Box::new(Details {
                cause,
                live_split: stats.live_split,
            }),
        }
    }

    /// Why the memory was refused.
    pub fn cause(&self) -> Cause {
        self.details.cause
    }

    /// The bytes that served `usage` at the time.
    pub fn live_by(&self, usage: Usage) -> usize {
        self.details.live_split[usage as usize]
    }

    fn write_live(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in use", size(self.live))?;
        let mut separator = " (";
        for usage in Usage::ALL.iter().copied().filter(|&u| self.live_by(u) > 0) {
            write!(f, "{separator}{usage} {}", size(self.live_by(usage)))?;
            separator = ", ";
        }
        f.write_str(if self.live > 0 { ")" } else { "" })
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("out of memory: ")?;
        let reason = match self.cause() {
            Cause::System(what) => return f.write_str(what),
            Cause::Limit => "",
            Cause::SourceRefused => "; the system had no more to give",
            Cause::Immovable => "; the free space is split by blocks that cannot move",
            Cause::Injected => "; the refusal was injected",
        };
        if self.requested > 0 {
            write!(f, "asked for {} with ", size(self.requested))?;
        }
        self.write_live(f)?;
        if self.limit < usize::MAX {
            write!(f, " under a limit of {}", size(self.limit))?;
        }
        f.write_str(reason)
    }
}

impl std::error::Error for OutOfMemory {}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}
