//! AVX2 and AVX-512 vectors.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{Vector, arithmetic, element::QUIET, padded, paired::DotPairs};
use crate::exponential::Fused;

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Avx2(__m256);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Avx512(__m512);

impl Avx2 {
    /// All ones in the first `count` lanes.
    #[inline(always)]
    fn mask(count: usize) -> __m256i {
        // SAFETY: this type is used only where its instructions exist.
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes)
        }
    }

    /// As [`Vector::load_first`], for the bits of a 16-bit type.
    #[inline(always)]
    unsafe fn load_halves(from: *const u16, count: usize) -> __m128i {
        // SAFETY: the contract is the same.
        unsafe {
            match count {
                Self::LANES => _mm_loadu_si128(from.cast()),
                _ => _mm_loadu_si128(padded(from, count).as_ptr().cast()),
            }
        }
    }

    /// As [`Vector::store_first`], for the bits of a 16-bit type.
    #[inline(always)]
    unsafe fn store_halves(halves: __m128i, to: *mut u16, count: usize) {
        // SAFETY: the contract is the same.
        unsafe { to.copy_from_nonoverlapping((&raw const halves).cast(), count) }
    }
}

impl Vector for Avx2 {
    type Exponentials = Fused;
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn compiled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: this type is used only where its instructions exist.
        unsafe { compiled(kernel) }
    }

    arithmetic!(
        splat: _mm256_set1_ps,
        add(other): _mm256_add_ps,
        sub(other): _mm256_sub_ps,
        mul(other): _mm256_mul_ps,
        mul_add(factor, term): _mm256_fmadd_ps
    );

    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: this type is used only where its instructions exist.
        unsafe {
            let four = _mm_add_ps(
                _mm256_castps256_ps128(self.0),
                _mm256_extractf128_ps(self.0, 1),
            );
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16, count: usize) -> Self {
        // SAFETY: the contract is the same.
        Self(unsafe {
            let halves = _mm256_cvtepu16_epi32(Self::load_halves(from.cast(), count));
            _mm256_castsi256_ps(_mm256_slli_epi32(halves, 16))
        })
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16, count: usize) -> Self {
        // SAFETY: the contract is the same.
        Self(unsafe { _mm256_cvtph_ps(Self::load_halves(from.cast(), count)) })
    }

    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut bf16, count: usize) {
        // SAFETY: the contract is the same.
        unsafe {
            let (bits, splat) = (_mm256_castps_si256(self.0), _mm256_set1_epi32);
            let odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), splat(1));
            let rounded = _mm256_add_epi32(_mm256_add_epi32(bits, splat(0x7fff)), odd);
            let quiet = _mm256_or_si256(bits, splat(QUIET as i32));
            let is_nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0));
            let low = _mm256_srli_epi32(_mm256_blendv_epi8(rounded, quiet, is_nan), 16);
            let halves = _mm_packus_epi32(
                _mm256_castsi256_si128(low),
                _mm256_extracti128_si256(low, 1),
            );
            Self::store_halves(halves, to.cast(), count);
        }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16, count: usize) {
        // SAFETY: the contract is the same.
        unsafe { Self::store_halves(_mm256_cvtps_ph::<NEAREST>(self.0), to.cast(), count) }
    }

    #[inline(always)]
    fn if_below(self, other: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe {
            _mm256_blendv_ps(
                otherwise.0,
                then.0,
                _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0),
            )
        })
    }

    #[inline(always)]
    fn if_above(self, other: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe {
            let above = _mm256_cmp_ps::<_CMP_GT_OQ>(self.0, other.0);
            let nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0);
            _mm256_blendv_ps(otherwise.0, then.0, _mm256_or_ps(above, nan))
        })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: lanes outside the mask are not read.
        Self(unsafe { _mm256_maskload_ps(from, Self::mask(count)) })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: lanes outside the mask are not written.
        unsafe { _mm256_maskstore_ps(to, Self::mask(count), self.0) }
    }

    #[inline(always)]
    unsafe fn transpose8(from: *const f32, from_pitch: usize, to: *mut f32, to_pitch: usize) {
        for half in [0, 4] {
            // SAFETY: the caller vouches for both squares.
            unsafe {
                // Pairing row r with row r + 4 leaves a 4 by 4 transpose in each half of a register.
                let mut rows = [_mm256_setzero_ps(); 4];
                for (index, row) in rows.iter_mut().enumerate() {
                    let low = from.add(index * from_pitch + half);
                    *row = _mm256_loadu2_m128(low.add(4 * from_pitch), low);
                }
                let [a, b, c, d] = rows;
                let low = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
                let high = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
                for (row, (ab, cd)) in [(half, low), (half + 2, high)] {
                    Self(_mm256_shuffle_ps(ab, cd, 0x44)).store(to.add(row * to_pitch));
                    Self(_mm256_shuffle_ps(ab, cd, 0xee)).store(to.add((row + 1) * to_pitch));
                }
            }
        }
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch(address.cast(), _MM_HINT_T1) }
    }
}

impl Avx512 {
    /// The first `count` bits.
    #[inline(always)]
    fn mask(count: usize) -> __mmask16 {
        ((1u32 << count) - 1) as __mmask16
    }

    /// Each lane's high half is its value as bf16. The instruction for that would lose subnormal values.
    #[inline(always)]
    fn rounded(self) -> __m512i {
        // SAFETY: this type is used only where its instructions exist.
        unsafe {
            let (bits, splat) = (_mm512_castps_si512(self.0), _mm512_set1_epi32);
            let odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), splat(1));
            let rounded = _mm512_add_epi32(_mm512_add_epi32(bits, splat(0x7fff)), odd);
            let is_nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
            _mm512_mask_or_epi32(rounded, is_nan, bits, splat(QUIET as i32))
        }
    }
}

impl Vector for Avx512 {
    type Exponentials = Fused;
    const LANES: usize = 16;
    const TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512dq,avx512vl,avx512bw")]
        fn compiled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: this type is used only where its instructions exist.
        unsafe { compiled(kernel) }
    }

    arithmetic!(
        splat: _mm512_set1_ps,
        add(other): _mm512_add_ps,
        sub(other): _mm512_sub_ps,
        mul(other): _mm512_mul_ps,
        mul_add(factor, term): _mm512_fmadd_ps
    );

    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: this type is used only where its instructions exist.
        unsafe { _mm512_reduce_add_ps(self.0) }
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        // SAFETY: this type is used only where its instructions exist.
        unsafe { _mm512_reduce_max_ps(self.0) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16, count: usize) -> Self {
        // SAFETY: lanes outside the mask are not read.
        Self(unsafe {
            let halves = _mm256_maskz_loadu_epi16(Self::mask(count), from.cast());
            _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16))
        })
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16, count: usize) -> Self {
        // SAFETY: lanes outside the mask are not read.
        Self(unsafe { _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(Self::mask(count), from.cast())) })
    }

    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut bf16, count: usize) {
        // SAFETY: lanes outside the mask are not written.
        unsafe {
            let halves = _mm512_cvtepi32_epi16(_mm512_srli_epi32(self.rounded(), 16));
            _mm256_mask_storeu_epi16(to.cast(), Self::mask(count), halves);
        }
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16, count: usize) {
        // SAFETY: lanes outside the mask are not written.
        unsafe {
            _mm256_mask_storeu_epi16(
                to.cast(),
                Self::mask(count),
                _mm512_cvtps_ph::<NEAREST>(self.0),
            )
        }
    }

    #[inline(always)]
    fn paired_with(self, second: Self) -> Self {
        const HIGH_HALVES: __mmask32 = 0xaaaa_aaaa;
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe {
            let first = _mm512_srli_epi32(self.rounded(), 16);
            _mm512_castsi512_ps(_mm512_mask_blend_epi16(
                HIGH_HALVES,
                first,
                second.rounded(),
            ))
        })
    }

    #[inline(always)]
    fn if_below(self, other: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe {
            _mm512_mask_blend_ps(
                _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0),
                otherwise.0,
                then.0,
            )
        })
    }

    #[inline(always)]
    fn if_above(self, other: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe {
            let above = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, other.0);
            let nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
            _mm512_mask_blend_ps(above | nan, otherwise.0, then.0)
        })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: lanes outside the mask are not read.
        Self(unsafe { _mm512_maskz_loadu_ps(Self::mask(count), from) })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: lanes outside the mask are not written.
        unsafe { _mm512_mask_storeu_ps(to, Self::mask(count), self.0) }
    }

    #[inline(always)]
    unsafe fn transpose8(from: *const f32, from_pitch: usize, to: *mut f32, to_pitch: usize) {
        // SAFETY: the contract is the same, and AVX-512 is chosen only together with AVX2.
        unsafe { Avx2::transpose8(from, from_pitch, to, to_pitch) }
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        Avx2::prefetch(address);
    }

    #[inline(always)]
    fn prefetch_near(address: *const f32) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch(address.cast(), _MM_HINT_T0) }
    }
}

impl DotPairs for Avx512 {
    #[inline(always)]
    fn enter_paired<R>(kernel: impl FnOnce() -> R) -> R {
        #[target_feature(
            enable = "avx2,fma,f16c,avx512f,avx512dq,avx512vl,avx512bw,avx512bf16,avx512vnni"
        )]
        fn compiled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: pairs are used only with `Isa::Avx512Bf16`.
        unsafe { compiled(kernel) }
    }

    #[inline(always)]
    fn dot_pairs(self, other: Self, sum: Self) -> Self {
        // SAFETY: pairs are used only with `Isa::Avx512Bf16`, and any bits are valid in both types.
        unsafe {
            let [a, b] = std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([self.0, other.0]);
            Self(_mm512_dpbf16_ps(sum.0, a, b))
        }
    }

    #[inline(always)]
    fn dot_integer_pairs(self, other: Self, sum: Self) -> Self {
        // The compiler would split the intrinsic into a product and a sum, which take twice as long.
        #[inline]
        #[target_feature(enable = "avx512f,avx512vnni")]
        fn fused(a: __m512, b: __m512, mut sum: __m512) -> __m512 {
            // SAFETY: it touches only these registers.
            unsafe {
                std::arch::asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
            }
            sum
        }
        // SAFETY: pairs are used only with `Isa::Avx512Bf16`.
        Self(unsafe { fused(self.0, other.0, sum.0) })
    }

    #[inline(always)]
    fn integers_as_floats(self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm512_cvtepi32_ps(_mm512_castps_si512(self.0)) })
    }
}
