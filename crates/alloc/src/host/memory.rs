use std::path::Path;

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

use super::cgroup;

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
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let bytes = |count| usize::try_from(count).unwrap_or(usize::MAX);
    let machine = HostMemory {
        total: bytes(system.total_memory()),
        // What `sysinfo` calls available is the same, except that on macOS it includes the pages
        // that other programs are using.
        available: bytes(system.total_memory().saturating_sub(system.used_memory())),
    };
    let groups = if cfg!(target_os = "linux") {
        cgroup::limits(Path::new("/"))
    } else {
        Vec::new()
    };
    groups.into_iter().fold(machine, |least, group| HostMemory {
        total: least.total.min(group.total),
        available: least.available.min(group.available),
    })
}

/// The bytes of this process that are in physical memory.
pub fn resident_memory() -> Option<usize> {
    let (mut system, process) = (System::new(), sysinfo::get_current_pid().ok()?);
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, memory);
    system.process(process)?.memory().try_into().ok()
}
