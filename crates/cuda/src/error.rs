use std::fmt;

use crate::api::driver::OUT_OF_MEMORY;

/// The result of anything on a GPU.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong on a GPU.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The driver or a library was short of memory. It is worth freeing some and trying again.
    #[error("out of memory: {0}")]
    OutOfMemory(&'static str),
    /// The device has failed, and every later call will say the same.
    #[error(transparent)]
    Fault(Fault),
    /// There is no such device, or something that it needs is not installed.
    #[error("{0}")]
    Unavailable(String),
    /// The work is past a kernel's limits.
    #[error("{0} is too large for the CUDA kernels")]
    TooLarge(String),
    /// NCCL failed, and the device may be sound.
    #[error("NCCL stopped: {0}")]
    Nccl(String),
    /// A call was rejected, and the device is sound.
    #[error("{call} failed with status {code}")]
    Call {
        /// The function of the driver or library.
        call: &'static str,
        /// What it returned.
        code: u32,
    },
}

/// A failure after which a GPU is of no use until the process starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub(crate) device: usize,
    pub(crate) code: u32,
    pub(crate) has_watchdog: bool,
}

const TIMEOUT: u32 = 702;
const LAUNCH_FAILED: u32 = 719;
pub(crate) const UNKNOWN: u32 = 999;

impl Fault {
    /// The driver's status, a `CUresult`.
    pub fn code(&self) -> u32 {
        self.code
    }

    /// Whether the display's watchdog ended a kernel that ran too long.
    pub fn is_watchdog(&self) -> bool {
        self.code == TIMEOUT
    }

    /// What a status means, if it is one that the driver repeats for the rest of the process.
    pub(crate) fn meaning(code: u32) -> Option<&'static str> {
        Some(match code {
            214 => "an uncorrectable error in its memory",
            226 => "a contained hardware exception",
            700 => "an illegal address",
            TIMEOUT => "a watchdog time-out",
            710 => "a failed assertion",
            714 => "a stack error",
            715 => "an illegal instruction",
            716 => "a misaligned address",
            717 => "an invalid address space",
            718 => "an invalid program counter",
            LAUNCH_FAILED => "a failed launch",
            721 => "a leak of tensor memory",
            810 => "termination by the MPS server",
            911 => "an error in an external device",
            _ => return None,
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REMEDY: &str = "use a smaller micro-batch or smaller inputs, use a card that drives \
                              no display, or lengthen the time-out (TdrDelay on Windows)";
        let Self { device, code, .. } = *self;
        let meaning = match code {
            OUT_OF_MEMORY => "a shortage of memory in the middle of a move or an update",
            _ => Self::meaning(code).unwrap_or("an error"),
        };
        write!(
            out,
            "cuda:{device} stopped on {meaning} (status {code}), and cannot be used until the \
             program starts again"
        )?;
        if self.is_watchdog() {
            write!(
                out,
                ". This is not a memory problem: a kernel ran for too long; {REMEDY}"
            )?;
        } else if self.has_watchdog && matches!(code, LAUNCH_FAILED | UNKNOWN) {
            write!(
                out,
                ". The display's watchdog can cause this; if so, {REMEDY}"
            )?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}
