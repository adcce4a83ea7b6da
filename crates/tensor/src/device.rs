use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use plimsoll_alloc::Allocator;
use plimsoll_cpu::{Cpu, Matrices};
use plimsoll_cuda::Gpu;

use crate::open::{Opened, open};
use crate::residency::Residency;
use crate::{DType, DeviceKind, DeviceOptions, Error, Order, Precision, RawTensor, Result};

/// Where tensors live and ops run, with an allocator and a memory limit of its own.
///
/// Clones are the same device.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    backend: Backend,
    allocator: Allocator,
    reason: Option<String>,
    dry_run: bool,
    precision: Precision,
    residency: Residency,
}

pub(crate) enum Backend {
    Cpu(Cpu),
    Cuda(Box<Gpu>),
}

impl Device {
    /// The processor, with the default limit and threads.
    pub fn cpu() -> Result<Self> {
        Self::open(&DeviceOptions::new(DeviceKind::Cpu))
    }

    /// Opens a device. It reserves memory only as tensors need it.
    pub fn open(options: &DeviceOptions) -> Result<Self> {
        let Opened {
            backend,
            allocator,
            limit,
            reason,
        } = open(options)?;
        let residency = Residency::new(&backend, limit, options)?;
        Ok(Self(Arc::new(Inner {
            backend,
            allocator,
            reason,
            dry_run: options.dry_run,
            precision: options.precision,
            residency,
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

    /// Whether ops give values just now. In either kind of dry run they do not.
    #[doc(hidden)]
    pub fn computes(&self) -> bool {
        !(self.is_dry_run() || crate::is_rehearsing())
    }

    /// The precision that it was opened with.
    pub fn precision(&self) -> Precision {
        self.0.precision
    }

    /// The type of a convolution's or matrix product's result.
    pub(crate) fn product_dtype(&self, [a, b]: [&RawTensor; 2]) -> DType {
        match self.precision().dtype() {
            DType::F32 => a.dtype().promoted(b.dtype()),
            half => half,
        }
    }

    /// `[outer, len, inner]`, in the blocks that this device reduces.
    pub(crate) fn matrices(&self, extents: [usize; 3]) -> Matrices {
        match self.backend() {
            Backend::Cpu(_) => Matrices::new(extents),
            Backend::Cuda(_) => Gpu::matrices(extents),
        }
    }

    /// What does the arithmetic, such as "2 threads, avx2" or "NVIDIA T4, sm_75, f32".
    pub fn description(&self) -> String {
        let half = Some(self.precision()).filter(|precision| precision.dtype().is_half());
        match self.backend() {
            Backend::Cpu(cpu) => {
                let plural = if cpu.threads() == 1 { "" } else { "s" };
                let half = half.map(|half| format!(", {half}")).unwrap_or_default();
                format!("{} thread{plural}, {}{half}", cpu.threads(), cpu.isa())
            }
            Backend::Cuda(gpu) => {
                let precision = match half {
                    Some(half) => half,
                    None if gpu.uses_tf32() => Precision::Tf32,
                    None => Precision::F32,
                };
                format!("{}, sm_{}, {precision}", gpu.card().name, gpu.card().arch)
            }
        }
    }

    /// Why [`DeviceKind::Auto`] chose this device, as a clause such as "it is the only GPU".
    pub fn reason(&self) -> Option<&str> {
        self.0.reason.as_deref()
    }

    /// Waits until every op so far has finished. Reading values waits by itself, so this is for
    /// timing.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.gpu().map_or(Ok(()), Gpu::synchronize)?)
    }

    /// Notes that an elementwise op goes through `input` in this order.
    pub(crate) fn note_order(&self, order: &Order, input: &RawTensor) {
        if !input.layout().follows(order) {
            self.residency()
                .layout_conversions
                .fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.0.backend
    }

    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        match self.backend() {
            Backend::Cpu(_) => None,
            Backend::Cuda(gpu) => Some(gpu),
        }
    }

    /// A failed GPU refuses memory too, and that must not be taken for a shortage.
    pub(crate) fn fault_or(&self, error: impl Into<Error>) -> Error {
        self.gpu()
            .and_then(Gpu::fault)
            .map_or_else(|| error.into(), Error::Fault)
    }

    pub(crate) fn residency(&self) -> &Residency {
        &self.0.residency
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
            Backend::Cuda(gpu) => write!(out, "cuda:{}", gpu.card().number),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
