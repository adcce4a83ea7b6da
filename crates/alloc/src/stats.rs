use crate::usage::{Split, Usage};

/// An allocator's books at one moment. Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The size of all blocks, each rounded up to [`ALIGNMENT`](crate::ALIGNMENT).
    pub live: usize,
    /// Memory held from the source, whether live or cached.
    pub reserved: usize,
    /// The most that was live since the peaks were reset.
    pub peak_live: usize,
    /// The most that was reserved since the peaks were reset.
    pub peak_reserved: usize,
    /// The most that may be reserved.
    pub limit: usize,
    /// The unit in which memory is reserved and released.
    pub page_size: usize,
    /// Requests that were granted.
    pub allocations: u64,
    /// Requests that were refused.
    pub refusals: u64,
    /// Times the source was asked to supply, take back or move pages.
    pub source_calls: u64,
    /// Bytes moved by compaction.
    pub moved_bytes: u64,
    pub(crate) live_split: Split,
    pub(crate) peak_split: Split,
}

impl Stats {
    /// The live bytes that serve `usage`.
    pub fn live_by(&self, usage: Usage) -> usize {
        self.live_split[usage as usize]
    }

    /// The bytes that served `usage` when [`peak_live`](Self::peak_live) was reached.
    pub fn at_peak_by(&self, usage: Usage) -> usize {
        self.peak_split[usage as usize]
    }

    pub(crate) fn add_live(&mut self, bytes: usize, usage: Usage) {
        self.live += bytes;
        self.live_split[usage as usize] += bytes;
        if self.live > self.peak_live {
            self.mark_live_peak();
        }
    }

    pub(crate) fn remove_live(&mut self, bytes: usize, usage: Usage) {
        self.live -= bytes;
        self.live_split[usage as usize] -= bytes;
    }

    pub(crate) fn reset_peaks(&mut self) {
        self.mark_live_peak();
        self.peak_reserved = self.reserved;
    }

    fn mark_live_peak(&mut self) {
        self.peak_live = self.live;
        self.peak_split = self.live_split;
    }

    /// The limit, rounded down to whole pages.
    pub(crate) fn usable(&self) -> usize {
        self.limit & !(self.page_size - 1)
    }
}
