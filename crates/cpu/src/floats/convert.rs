//! Rows between `f32` and the 16-bit types, with the same bits as the `half` crate gives.
//!
//! That crate converts bf16 with a branch for each element, and f16 with a call for every eight.

use half::{bf16, f16, slice::HalfFloatSliceExt};

#[inline(always)]
pub fn from_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

#[inline(always)]
pub fn to_bf16(value: f32) -> bf16 {
    const QUIET: u32 = 1 << 22;
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    // Rounding could carry a NaN's payload away, or into its sign.
    let kept = if value.is_nan() {
        bits | QUIET
    } else {
        rounded
    };
    bf16::from_bits((kept >> 16) as u16)
}

#[inline(always)]
fn map<A: Copy, B>(from: &[A], to: &mut [B], convert: impl Fn(A) -> B) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = convert(from);
    }
}

/// Defines a conversion that takes the function of the same name in [`x86`] where it can.
macro_rules! conversion {
    ($name:ident($from:ident: $source:ty, $to:ident: $target:ty) $portable:block) => {
        pub fn $name($from: &[$source], $to: &mut [$target]) {
            assert_eq!($from.len(), $to.len(), "a conversion changes no length");
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
                // SAFETY: this processor has the instructions.
                return unsafe { x86::$name($from, $to) };
            }
            $portable
        }
    };
}

conversion!(widen_bf16(from: bf16, to: f32) { map(from, to, from_bf16) });
conversion!(narrow_bf16(from: f32, to: bf16) { map(from, to, to_bf16) });
conversion!(widen_f16(from: f16, to: f32) { from.convert_to_f32_slice(to) });
conversion!(narrow_f16(from: f32, to: f16) { to.convert_from_f32_slice(from) });

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{bf16, f16, from_bf16, map, to_bf16};

    #[target_feature(enable = "avx2")]
    pub fn widen_bf16(from: &[bf16], to: &mut [f32]) {
        map(from, to, from_bf16);
    }

    #[target_feature(enable = "avx2")]
    pub fn narrow_bf16(from: &[f32], to: &mut [bf16]) {
        map(from, to, to_bf16);
    }

    #[target_feature(enable = "avx2,f16c")]
    pub fn widen_f16(from: &[f16], to: &mut [f32]) {
        let ((from, from_rest), (to, to_rest)) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
        for (from, to) in from.iter().zip(to) {
            // SAFETY: each array is one whole vector.
            unsafe {
                let wide = _mm256_cvtph_ps(_mm_loadu_si128(from.as_ptr().cast()));
                _mm256_storeu_ps(to.as_mut_ptr(), wide);
            }
        }
        for (from, to) in from_rest.iter().zip(to_rest) {
            *to = _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(from.to_bits().into())));
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    pub fn narrow_f16(from: &[f32], to: &mut [f16]) {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        let ((from, from_rest), (to, to_rest)) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
        for (from, to) in from.iter().zip(to) {
            // SAFETY: each array is one whole vector.
            unsafe {
                let narrow = _mm256_cvtps_ph::<NEAREST>(_mm256_loadu_ps(from.as_ptr()));
                _mm_storeu_si128(to.as_mut_ptr().cast(), narrow);
            }
        }
        for (&from, to) in from_rest.iter().zip(to_rest) {
            let narrow = _mm_cvtps_ph::<NEAREST>(_mm_set_ss(from));
            *to = f16::from_bits(_mm_cvtsi128_si32(narrow) as u16);
        }
    }
}
