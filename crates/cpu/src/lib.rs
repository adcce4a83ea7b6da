//! Plimsoll's threaded SIMD kernels. They work on slices and know nothing of tensors.
//!
//! Every kernel is a method of [`Cpu`], and all of them keep the same rules:
//!
//! - Outputs are dense and row-major, and what they hold on entry is ignored.
//! - Working memory is the caller's `scratch`, sized in `f32` elements by the matching `_scratch`
//!   method. Its contents are ignored too, and it is fastest when aligned to 64 bytes.
//! - No result depends on the number of threads or on scheduling, and a sample's forward and
//!   input-gradient results do not depend on the rest of its batch.
//! - Arithmetic is in `f32`. A result in a 16-bit type is rounded as it is stored. With
//!   [`Isa::Avx512Bf16`], a product with a factor of bf16 may round the other too.
//! - A slice of the wrong length is a bug in the caller, and panics before anything is written.
//!
//! ```
//! use plimsoll_cpu::{Cpu, Floats, FloatsMut, Function, Strided};
//!
//! let cpu = Cpu::new(2)?;
//! let matrix = Strided { data: Floats::F32(&[1.0, 2.0, 3.0, 4.0]), strides: &[2, 1] };
//! let row = Strided { data: Floats::F32(&[10.0, 20.0]), strides: &[0, 1] };
//! let mut out = [0.0; 4];
//! cpu.map(Function::add.into(), &[2, 2], &[matrix, row], FloatsMut::F32(&mut out));
//! assert_eq!(out, [11.0, 22.0, 13.0, 24.0]);
//! # Ok::<(), plimsoll_cpu::StartError>(())
//! ```

#![allow(unsafe_code)]

mod attention;
mod ceiling;
mod centred;
mod check;
mod conv;
mod cross_entropy;
mod elementwise;
mod exponential;
mod filter;
mod floats;
mod function;
mod isa;
mod lanes;
mod lookup;
mod lstm;
mod math;
mod matmul;
mod max_pool;
mod mixed;
mod moments;
mod norm;
mod parallel;
mod pool;
mod product;
mod random;
mod reduce;
mod resample;
mod rotary;
mod rows;
mod simd;
mod strided;
#[cfg(test)]
mod tests;
mod update;
mod values;

pub use attention::{Attention, AttentionInputs, Causal};
pub use conv::{Conv, ConvPass, ConvTile, Epilogue, PaddingMode, window_halo};
pub use cross_entropy::CrossEntropy;
pub use filter::{Filter, Filtering};
pub use floats::{Floats, FloatsMut};
pub use function::{Cost, Definition, Expr, Formula, Function, Source, Yields};
pub use isa::{Isa, IsaError};
pub use lanes::Fold;
pub use lstm::Lstm;
pub use matmul::{Factors, Matmul, Onto};
pub use max_pool::{MaxPool, window_count};
pub use moments::MomentBlend;
pub use norm::{Norm, NormInputs};
pub use random::{Distribution, Draw, random_bits};
pub use reduce::Matrices;
pub use resample::Upsample;
pub use rotary::Rotate;
pub use rows::{RowFunction, RowNorm};
pub use strided::Strided;
pub use update::{AdamStep, Descent, Direction};
pub use values::{Values, ValuesMut};

use pool::Pool;

/// Whether the kernels were built as for debugging, which makes them many times slower.
pub const IS_DEBUG_BUILD: bool = cfg!(debug_assertions);

/// A set of threads and the instruction set that they run kernels with.
#[derive(Debug)]
pub struct Cpu {
    pool: Pool,
    isa: Isa,
}

/// Why a [`Cpu`] could not be made.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The system would not start the threads.
    #[error("could not start the compute threads: {0}")]
    Threads(rayon::ThreadPoolBuildError),
    /// The instruction set is unknown, or this processor lacks it.
    #[error(transparent)]
    Isa(#[from] IsaError),
}

impl Cpu {
    /// No threads but the caller, for work that is no kernel.
    pub fn on_caller() -> Cpu {
        Cpu {
            pool: Pool::CALLER,
            isa: Isa::Portable,
        }
    }

    /// Uses the best instruction set of this processor, or the one that the environment variable
    /// `PLIMSOLL_ISA` names: `avx512bf16`, `avx512`, `avx2`, `neon` or `portable`.
    ///
    /// `threads` includes the thread that calls a kernel. Zero means one for each core.
    pub fn new(threads: usize) -> Result<Cpu, StartError> {
        let isa = match std::env::var_os("PLIMSOLL_ISA").filter(|name| !name.is_empty()) {
            Some(name) => name.to_string_lossy().parse()?,
            None => Isa::available()[0],
        };
        Cpu::with_isa(threads, isa)
    }

    /// As [`Cpu::new`], with the given instruction set whatever the environment says.
    pub fn with_isa(threads: usize, isa: Isa) -> Result<Cpu, StartError> {
        if !isa.is_supported() {
            return Err(IsaError::new(&isa.to_string()).into());
        }
        let pool = Pool::new(threads).map_err(StartError::Threads)?;
        Ok(Cpu { pool, isa })
    }

    /// The same threads, of which fewer work at once. Kernels then need less scratch.
    pub fn with_at_most(&self, threads: usize) -> Cpu {
        Cpu {
            pool: self.pool.with_at_most(threads),
            isa: self.isa,
        }
    }

    /// The most threads that work on one kernel.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }
}
