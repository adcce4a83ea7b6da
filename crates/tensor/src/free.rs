//! How much memory is free to this process just now, and how much of it tensors may take.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use plimsoll_alloc::{host_memory, resident_memory};
use plimsoll_cuda::Gpu;

use crate::{Error, MemoryLimit, Rank, Result};

const MIB: usize = 1 << 20;
/// Names a file that says how much of the host's memory this process may hold.
const FILE_VARIABLE: &str = "PLIMSOLL_MEMORY_FILE";
/// A guess at the buffers and code that NCCL will keep on a card.
const ROOM_FOR_NCCL: usize = 512 * MIB;
/// No job could even start in less, so Slurm is not holding it to that.
const LEAST_OF_A_JOB: usize = 128 * MIB;

/// One reading of a machine's or a card's memory.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub(crate) total: usize,
    /// What is free, together with what the allocator already holds.
    pub(crate) ours: usize,
    margin: usize,
}

impl Room {
    /// The margin is for the program's own heap and for neighbours that are growing. It rises with
    /// what a run holds, so of two that both want more, the larger gives way.
    pub(crate) fn of_host(reserved: usize) -> Self {
        let (memory, ranks) = (host_memory(), Rank::current().local_count);
        let of_job = slurm_memory(&|name| env::var(name).ok()?.parse().ok());
        let allowances = [of_job.map(|bytes| bytes / ranks), file_says(memory.total)];
        let left = (allowances.into_iter().flatten().min())
            .map(|allowed| allowed.saturating_sub(resident_memory().unwrap_or(reserved)));
        let ours = reserved + (memory.available / ranks).min(left.unwrap_or(usize::MAX));
        Self {
            total: memory.total.min(of_job.unwrap_or(usize::MAX)),
            ours,
            margin: 96 * MIB + ours / 16,
        }
    }

    /// The margin is also for the code that the libraries load as they meet new shapes.
    pub(crate) fn of_card(gpu: &Gpu, reserved: usize, awaits_nccl: bool) -> Result<Self> {
        let ours = reserved + gpu.free_memory()?;
        let margin = (192 * MIB + ours / 32).min(1024 * MIB);
        Ok(Self {
            total: gpu.card().memory,
            ours,
            margin: margin + ROOM_FOR_NCCL * usize::from(awaits_nccl),
        })
    }

    pub(crate) fn usable(self) -> usize {
        self.ours - self.margin.min(self.ours / 2)
    }
}

/// Refuses a file that could never be followed.
pub(crate) fn check_memory_file() -> Result<()> {
    memory_file().map_or(Ok(()), |path| {
        read_limit(&path)
            .map(drop)
            .map_err(|cause| Error::bad_file(&path, cause).context(FILE_VARIABLE))
    })
}

/// Its last good word stands.
fn file_says(total: usize) -> Option<usize> {
    static LAST: AtomicUsize = AtomicUsize::new(usize::MAX);
    if let Ok(Some(limit)) = read_limit(&memory_file()?) {
        LAST.store(limit.in_bytes(total), Ordering::Relaxed);
    }
    Some(LAST.load(Ordering::Relaxed))
}

fn memory_file() -> Option<PathBuf> {
    Some(
        env::var_os(FILE_VARIABLE)
            .filter(|path| !path.is_empty())?
            .into(),
    )
}

/// A file that is being rewritten is empty for a moment.
fn read_limit(path: &Path) -> Result<Option<MemoryLimit>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(64).read_to_end(&mut bytes)?;
    // A limit is ASCII, so this leaves the same of UTF-16, and drops any byte order mark.
    bytes.retain(|byte| ![0, 0xef, 0xbb, 0xbf, 0xfe, 0xff].contains(byte));
    let text = String::from_utf8_lossy(&bytes);
    text.trim().lines().next().map(str::parse).transpose()
}

/// What the job asked for on this machine. Slurm may enforce it by polling, with no cgroup to read.
fn slurm_memory(number: &dyn Fn(&str) -> Option<usize>) -> Option<usize> {
    let product = |each, count| number(each)?.checked_mul(number(count)?);
    let mebibytes = number("SLURM_MEM_PER_NODE")
        .or_else(|| product("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"))
        .or_else(|| product("SLURM_MEM_PER_GPU", "SLURM_GPUS_ON_NODE"))?;
    Some(mebibytes.saturating_mul(MIB)).filter(|&bytes| bytes >= LEAST_OF_A_JOB)
}

#[cfg(test)]
mod tests {
    use super::{MIB, slurm_memory};

    #[test]
    fn each_way_to_ask_slurm_for_memory_is_understood() {
        let of_job = |asked: &str, mebibytes| {
            slurm_memory(&|name| match name {
                "SLURM_CPUS_ON_NODE" => Some(8),
                "SLURM_GPUS_ON_NODE" => Some(2),
                name => (name == asked).then_some(mebibytes),
            })
        };
        assert_eq!(of_job("SLURM_MEM_PER_NODE", 500), Some(500 * MIB));
        assert_eq!(of_job("SLURM_MEM_PER_CPU", 500), Some(4000 * MIB));
        assert_eq!(of_job("SLURM_MEM_PER_GPU", 500), Some(1000 * MIB));
        // `--mem 0` asks for the whole machine.
        assert_eq!(of_job("SLURM_MEM_PER_NODE", 0), None);
        assert_eq!(of_job("", 500), None);
    }
}
