use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

use crate::open::own_card;
use crate::{DType, Error, Result};

/// Which device to open. Parses from `auto`, `cpu`, `cuda` and `cuda:N`.
///
/// With several [ranks](crate::Rank), `auto` and `cuda` mean the GPU of the rank's local number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The visible GPU with the most free memory, or else the CPU.
    #[default]
    Auto,
    /// The processor, with host memory.
    Cpu,
    /// The NVIDIA GPU with this number.
    Cuda(usize),
}

impl FromStr for DeviceKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(own_card())),
            other => other
                .strip_prefix("cuda:")
                .and_then(|number| number.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| Error::Input(format!("'{text}' is not auto, cpu, cuda or cuda:N"))),
        }
    }
}

/// The most memory that a device's allocator may reserve. Parses from `512MiB`, `2GB` or `50%`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum MemoryLimit {
    /// A number of bytes.
    Bytes(usize),
    /// A fraction of the device's memory, above 0 and at most 1.
    Fraction(f64),
}

impl MemoryLimit {
    pub(crate) fn in_bytes(self, total: usize) -> usize {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Fraction(fraction) => (total as f64 * fraction.min(1.0)) as usize,
        }
    }
}

impl FromStr for MemoryLimit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let limit = match text.trim().strip_suffix('%') {
            Some(percent) => (percent.trim().parse().ok())
                .filter(|&percent: &f64| percent > 0.0 && percent <= 100.0)
                .map(|percent| Self::Fraction(percent / 100.0)),
            None => (text.trim().parse().ok())
                .filter(|&ByteSize(bytes)| bytes > 0)
                .map(|ByteSize(bytes)| Self::Bytes(bytes.try_into().unwrap_or(usize::MAX))),
        };
        limit.ok_or_else(|| {
            Error::Input(format!(
                "'{text}' is not a memory limit such as 512MiB, 2GB or 50%"
            ))
        })
    }
}

/// The arithmetic of convolutions and matrix products. Parses from `f32`, `tf32`, `bf16` and `f16`.
///
/// Parameters, their gradients and all sums are `f32` in every precision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// All 24 bits of each factor, on every device.
    F32,
    /// Factors may be rounded to 11 bits, for the tensor cores of cards from sm_80 on. Other
    /// devices compute as for `F32`.
    #[default]
    Tf32,
    /// Products give [`DType::Bf16`], which halves the memory of activations, and may round their
    /// factors to it.
    Bf16,
    /// The same with [`DType::F16`]. Small gradients vanish in it unless the loss is scaled, which a
    /// trainer does.
    F16,
}

impl Precision {
    /// The type of what convolutions and matrix products make of `f32` tensors.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::Tf32 => DType::F32,
            Self::Bf16 => DType::Bf16,
            Self::F16 => DType::F16,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::F32 => "f32",
            Self::Tf32 => "tf32",
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
        })
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "f32" => Ok(Self::F32),
            "tf32" => Ok(Self::Tf32),
            "bf16" => Ok(Self::Bf16),
            "f16" => Ok(Self::F16),
            _ => Err(Error::Input(format!(
                "'{text}' is not a precision; use f32, tf32, bf16 or f16"
            ))),
        }
    }
}

/// How to open a [`Device`](crate::Device).
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    pub(crate) kind: DeviceKind,
    pub(crate) memory_limit: Option<MemoryLimit>,
    pub(crate) threads: Option<usize>,
    pub(crate) precision: Precision,
    pub(crate) own_kernels: bool,
    pub(crate) dry_run: bool,
    pub(crate) offload_dir: Option<PathBuf>,
    pub(crate) offload_limit: Option<usize>,
    pub(crate) host_limit: Option<MemoryLimit>,
    pub(crate) ignores_neighbours: bool,
    pub(crate) patience: Option<Duration>,
}

impl DeviceOptions {
    /// Options for a device of this kind.
    pub fn new(kind: DeviceKind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }

    /// A ceiling on the limit, which otherwise follows what is free. The default is `PLIMSOLL_MEMORY_LIMIT`.
    #[must_use]
    pub fn memory_limit(self, limit: MemoryLimit) -> Self {
        Self {
            memory_limit: Some(limit),
            ..self
        }
    }

    /// Threads for CPU kernels, from 1 to 1,024. The default is one for each core.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self {
            threads: Some(threads),
            ..self
        }
    }

    /// The arithmetic of products. The default is TF32 on cards that have it.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Does without cuDNN and cuBLAS on a GPU, as a cross-check of them. It is slower, and multiplies in `f32`.
    #[must_use]
    pub fn own_kernels(self, own_kernels: bool) -> Self {
        Self {
            own_kernels,
            ..self
        }
    }

    /// Where the CPU offloads tensors that do not fit, to a file that has no name. The default is
    /// the system's temporary folder, or `/var/tmp` where that one is held in memory or cannot be written.
    #[must_use]
    pub fn offload_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            offload_dir: Some(folder.into()),
            ..self
        }
    }

    /// The most bytes that may be offloaded at once, as on a disk that others need too.
    #[must_use]
    pub fn offload_limit(self, bytes: usize) -> Self {
        Self {
            offload_limit: Some(bytes),
            ..self
        }
    }

    /// The most pinned host memory to which a GPU offloads. The default is half of what is free.
    #[must_use]
    pub fn host_limit(self, limit: MemoryLimit) -> Self {
        Self {
            host_limit: Some(limit),
            ..self
        }
    }

    /// How long an op waits for other programs to give back memory that it cannot do without.
    #[doc(hidden)]
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self {
            patience: Some(patience),
            ..self
        }
    }

    /// Keeps the limit where it starts, for a test that wants the driver to refuse.
    #[doc(hidden)]
    #[must_use]
    pub fn ignoring_neighbours(self) -> Self {
        Self {
            ignores_neighbours: true,
            ..self
        }
    }

    pub(crate) fn has_fixed_limit(&self) -> bool {
        self.dry_run || self.ignores_neighbours
    }

    /// Books memory as the real device would, but computes nothing. Its tensors read as zeros.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}
