use std::path::Path;

use super::{cgroup, machine};

/// How much memory this process can have, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostMemory {
    /// All the physical memory.
    pub total: usize,
    /// What is free now, or holds only page cache that the system can reclaim.
    pub available: usize,
}

/// The machine's memory or its cgroup's (a container's or a batch job's), whichever is less.
pub fn host_memory() -> HostMemory {
    let [total, available] = machine::total_and_available();
    let groups = if cfg!(target_os = "linux") {
        cgroup::limits(Path::new("/"))
    } else {
        Vec::new()
    };
    let least = |memory: HostMemory, (total, available)| HostMemory {
        total: memory.total.min(total),
        available: memory.available.min(available),
    };
    groups
        .into_iter()
        .fold(HostMemory { total, available }, least)
}
