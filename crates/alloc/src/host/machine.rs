//! What the system says of its physical memory, and of this process's, in bytes.

pub use system::{resident_memory, total_and_available};

/// Three figures are not worth compiling `sysinfo` for.
#[cfg(target_os = "linux")]
mod system {
    use std::fs::read_to_string;

    pub fn total_and_available() -> [usize; 2] {
        let table = read_to_string("/proc/meminfo").unwrap_or_default();
        let row = |name| bytes(&table, name).unwrap_or(0);
        // Old kernels and some sandboxes have no estimate of their own.
        let estimate = row("MemFree:") + row("Buffers:") + row("Cached:") + row("SReclaimable:");
        let available = bytes(&table, "MemAvailable:");
        let available = available.unwrap_or(estimate.saturating_sub(row("Shmem:")));
        [row("MemTotal:"), available.min(row("MemTotal:"))]
    }

    /// The bytes of this process that are in physical memory.
    pub fn resident_memory() -> Option<usize> {
        bytes(&read_to_string("/proc/self/status").ok()?, "VmRSS:")
    }

    fn bytes(table: &str, name: &str) -> Option<usize> {
        let row = table.lines().find_map(|line| line.strip_prefix(name))?;
        let kibibytes: usize = row.split_whitespace().next()?.parse().ok()?;
        Some(kibibytes.saturating_mul(1024))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

    pub fn total_and_available() -> [usize; 2] {
        let mut system = System::new();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        // On macOS, what `sysinfo` calls available includes the pages that other programs are using.
        let available = system.total_memory().saturating_sub(system.used_memory());
        [system.total_memory(), available].map(|bytes| bytes.try_into().unwrap_or(usize::MAX))
    }

    /// The bytes of this process that are in physical memory.
    pub fn resident_memory() -> Option<usize> {
        let (mut system, process) = (System::new(), sysinfo::get_current_pid().ok()?);
        let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, memory);
        system.process(process)?.memory().try_into().ok()
    }
}
