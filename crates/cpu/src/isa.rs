//! Instruction sets, and finding out which of them this processor has.

use std::{fmt, str::FromStr};

/// A family of vector instructions that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// [`Isa::Avx512`] with BF16 and VNNI dot products, on an AMD processor. Intel's take longer over them
    /// than over the same sums in `f32`.
    Avx512Bf16,
    /// x86-64 with AVX-512 F, BW, DQ and VL.
    Avx512,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// 64-bit Arm.
    Neon,
    /// Plain Rust, for any processor.
    Portable,
    /// Plain Rust with AVX-512's lanes, tiles and bf16 pairs, so that any processor can test them.
    #[cfg(test)]
    Wide,
}

const BEST_FIRST: [Isa; 5] = [
    Isa::Avx512Bf16,
    Isa::Avx512,
    Isa::Avx2,
    Isa::Neon,
    Isa::Portable,
];

impl Isa {
    /// The instruction sets that this processor runs, best first. Never empty.
    pub fn available() -> Vec<Isa> {
        BEST_FIRST
            .into_iter()
            .filter(|isa| isa.is_supported())
            .collect()
    }

    pub(crate) fn is_supported(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            // Only AMD's processors have SSE4a.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 => {
                Isa::Avx512.is_supported()
                    && has!("avx512bf16")
                    && has!("avx512vnni")
                    && has!("sse4a")
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => {
                Isa::Avx2.is_supported()
                    && has!("avx512f")
                    && has!("avx512dq")
                    && has!("avx512vl")
                    && has!("avx512bw")
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            #[cfg(not(target_arch = "x86_64"))]
            Isa::Avx512Bf16 | Isa::Avx512 | Isa::Avx2 => false,
            Isa::Neon => cfg!(all(target_arch = "aarch64", target_feature = "neon")),
            Isa::Portable => true,
            #[cfg(test)]
            Isa::Wide => true,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Isa::Avx512Bf16 => "avx512bf16",
            Isa::Avx512 => "avx512",
            Isa::Avx2 => "avx2",
            Isa::Neon => "neon",
            Isa::Portable => "portable",
            #[cfg(test)]
            Isa::Wide => "wide",
        })
    }
}

impl FromStr for Isa {
    type Err = IsaError;

    fn from_str(name: &str) -> Result<Isa, IsaError> {
        let named = |isa: &Isa| isa.to_string().eq_ignore_ascii_case(name);
        BEST_FIRST
            .into_iter()
            .find(named)
            .ok_or_else(|| IsaError::new(name))
    }
}

/// An instruction set was asked for that is unknown or that this processor lacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this processor has no instruction set `{requested}`; PLIMSOLL_ISA may be {choices}")]
pub struct IsaError {
    requested: String,
    choices: String,
}

impl IsaError {
    pub(crate) fn new(requested: &str) -> IsaError {
        let names: Vec<_> = Isa::available().iter().map(Isa::to_string).collect();
        IsaError {
            requested: requested.to_owned(),
            choices: names.join(" or "),
        }
    }
}
