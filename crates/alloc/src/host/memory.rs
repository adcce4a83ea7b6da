use sysinfo::{MemoryRefreshKind, System};

/// How much memory this process can have, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostMemory {
    /// All the physical memory.
    pub total: usize,
    /// What is free now, or holds only page cache that the system can reclaim.
    pub available: usize,
}

/// The machine's memory or its container's (the cgroup's), whichever is less.
pub fn host_memory() -> HostMemory {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let (mut total, mut available) = (system.total_memory(), system.available_memory());
    // Asking about the cgroup panics if the machine's total could not be read.
    if total > 0
        && let Some(cgroup) = system.cgroup_limits()
    {
        total = total.min(cgroup.total_memory);
        // The cgroup's own figure for free memory counts page cache as used.
        available = available.min(total.saturating_sub(cgroup.rss));
    }
    let bytes = |count| usize::try_from(count).unwrap_or(usize::MAX);
    HostMemory {
        total: bytes(total),
        available: bytes(available),
    }
}
