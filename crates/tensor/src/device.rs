use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fmt, thread};

use bytesize::ByteSize;
use plimsoll_alloc::{
    Allocator, Counting, HostPages, OutOfMemory, check_address_space, host_memory,
};
use plimsoll_cpu::{Cpu, StartError};

use crate::{DeviceKind, DeviceOptions, Error, MemoryLimit, Result, notice};

const MIB: usize = 1 << 20;
const MAX_THREADS: usize = 1024;
/// Address space for one thread's stack, with room to spare.
const SPACE_PER_THREAD: usize = 4 * MIB;

/// Where tensors live and ops run, with an allocator and a memory limit of its own.
///
/// Clones are the same device.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    backend: Backend,
    allocator: Allocator,
    dry_run: bool,
    flops: AtomicU64,
}

pub(crate) enum Backend {
    Cpu(Cpu),
}

impl Device {
    /// The processor, with the default limit and threads.
    pub fn cpu() -> Result<Self> {
        Self::open(&DeviceOptions::new(DeviceKind::Cpu))
    }

    /// Opens a device. It reserves memory only as tensors need it.
    pub fn open(options: &DeviceOptions) -> Result<Self> {
        if let DeviceKind::Cuda(number) = options.kind {
            return Err(Error::Input(format!(
                "cannot use cuda:{number}: this version of Plimsoll runs on the CPU only"
            )));
        }
        let limit = host_limit(options)?;
        let allocator = if options.dry_run {
            Allocator::new(Counting::new(), limit)
        } else {
            let pages = HostPages::new(limit)?;
            let limit = limit.min(pages.capacity());
            Allocator::new(pages, limit)
        };
        // Threads start last: where address space is short, the pages take all of it for a moment.
        let cpu = start_cpu(options.threads)?;
        Ok(Self(Arc::new(Inner {
            backend: Backend::Cpu(cpu),
            allocator,
            dry_run: options.dry_run,
            flops: AtomicU64::new(0),
        })))
    }

    /// The allocator behind this device's tensors: its limit, statistics and fault injection.
    pub fn allocator(&self) -> &Allocator {
        &self.0.allocator
    }

    /// Whether this device only books memory.
    pub fn is_dry_run(&self) -> bool {
        self.0.dry_run
    }

    /// The arithmetic of every op so far, in floating-point operations of the direct method.
    pub fn flops(&self) -> u64 {
        self.0.flops.load(Ordering::Relaxed)
    }

    /// What does the arithmetic, such as "2 threads, avx2".
    pub fn description(&self) -> String {
        let Backend::Cpu(cpu) = self.backend();
        let plural = if cpu.threads() == 1 { "" } else { "s" };
        format!("{} thread{plural}, {}", cpu.threads(), cpu.isa())
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.0.backend
    }

    pub(crate) fn has_host_memory(&self) -> bool {
        !self.is_dry_run()
    }

    pub(crate) fn count_flops(&self, flops: u64) {
        self.0.flops.fetch_add(flops, Ordering::Relaxed);
    }
}

fn start_cpu(threads: Option<usize>) -> Result<Cpu> {
    let threads = threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
    if !(1..=MAX_THREADS).contains(&threads) {
        return Err(Error::Input(format!(
            "threads must be from 1 to {MAX_THREADS}, not {threads}"
        )));
    }
    check_address_space((threads + 1) * SPACE_PER_THREAD)?;
    Cpu::new(threads).map_err(|error| match error {
        StartError::Threads(_) => OutOfMemory::system("the system refused to start threads").into(),
        StartError::Isa(_) => Error::Input(error.to_string()),
    })
}

/// The system overcommits and then kills, so the limit never passes what the machine has.
fn host_limit(options: &DeviceOptions) -> Result<usize> {
    let memory = host_memory();
    let margin = (memory.available / 16)
        .max(128 * MIB)
        .min(memory.available / 2);
    let free = memory.available - margin;
    let Some(asked) = asked_limit(options)?.map(|limit| limit.in_bytes(memory.total)) else {
        return Ok(free);
    };
    if asked > memory.total && !options.dry_run {
        let [asked, total, lowered] =
            [asked, memory.total, free].map(|bytes| ByteSize(bytes as u64));
        notice!(
            warn,
            "a limit of {asked} is more than this machine's {total}; using {lowered}"
        );
        return Ok(free);
    }
    Ok(asked)
}

fn asked_limit(options: &DeviceOptions) -> Result<Option<MemoryLimit>> {
    const VARIABLE: &str = "PLIMSOLL_MEMORY_LIMIT";
    match (options.memory_limit, env::var(VARIABLE)) {
        (None, Ok(text)) if !text.is_empty() => text
            .parse()
            .map(Some)
            .map_err(|error: Error| error.context(VARIABLE)),
        (limit, _) => Ok(limit),
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend() {
            Backend::Cpu(_) => out.write_str("cpu"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
