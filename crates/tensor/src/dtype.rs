use std::cmp::Ordering;

use plimsoll_cuda::Format;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floating point, with 24 significant bits.
    F32,
    /// 16-bit floating point, with 8 significant bits and the range of `F32`.
    Bf16,
    /// 16-bit floating point, with 11 significant bits. Above 65,504 it is infinite.
    F16,
    /// 64-bit whole numbers, for labels and indices. Arithmetic is exact, and wraps.
    I64,
    /// True or false, in one byte.
    Bool,
}

impl DType {
    /// The type in which elements of this one are summed or multiplied.
    pub(crate) fn of_totals(self) -> Self {
        if self.is_float() {
            Self::F32
        } else {
            Self::I64
        }
    }

    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 | Self::F16 => 2,
            Self::I64 => 8,
            Self::Bool => 1,
        }
    }

    /// Whether it is a floating-point type. Only those carry gradients.
    pub fn is_float(self) -> bool {
        !matches!(self, Self::I64 | Self::Bool)
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::Bf16 | Self::F16)
    }

    pub(crate) fn format(self) -> Format {
        match self {
            Self::F32 => Format::F32,
            Self::Bf16 => Format::Bf16,
            Self::F16 => Format::F16,
            Self::I64 => Format::I64,
            Self::Bool => Format::Bool,
        }
    }

    /// Booleans give way to whole numbers, and those to floats.
    pub(crate) fn kind(self) -> u8 {
        u8::from(self != Self::Bool) + u8::from(self.is_float())
    }

    /// The type of a result that is made from both.
    pub(crate) fn promoted(self, other: Self) -> Self {
        match self.kind().cmp(&other.kind()) {
            Ordering::Less => other,
            Ordering::Equal if self != other => Self::F32,
            _ => self,
        }
    }
}

/// A Rust type in which values go into a tensor and come out of it: `f32`, `i64` or `bool`.
pub trait Element: sealed::Plain + Copy + Default + Send + Sync + 'static {
    /// The matching element type.
    const DTYPE: DType;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for i64 {
    const DTYPE: DType = DType::I64;
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

mod sealed {
    use bytemuck::{cast_slice, cast_slice_mut, checked};

    pub trait Plain: bytemuck::NoUninit {
        fn view(bytes: &[u8]) -> &[Self];
        /// The bytes may be stale.
        fn view_mut(bytes: &mut [u8]) -> &mut [Self];
        fn from_whole(number: i64) -> Self;
    }

    impl Plain for f32 {
        fn view(bytes: &[u8]) -> &[Self] {
            cast_slice(bytes)
        }

        fn view_mut(bytes: &mut [u8]) -> &mut [Self] {
            cast_slice_mut(bytes)
        }

        fn from_whole(number: i64) -> Self {
            number as f32
        }
    }

    impl Plain for i64 {
        fn view(bytes: &[u8]) -> &[Self] {
            cast_slice(bytes)
        }

        fn view_mut(bytes: &mut [u8]) -> &mut [Self] {
            cast_slice_mut(bytes)
        }

        fn from_whole(number: i64) -> Self {
            number
        }
    }

    impl Plain for bool {
        fn view(bytes: &[u8]) -> &[Self] {
            checked::cast_slice(bytes)
        }

        fn view_mut(bytes: &mut [u8]) -> &mut [Self] {
            bytes.iter_mut().for_each(|byte| *byte &= 1);
            checked::cast_slice_mut(bytes)
        }

        fn from_whole(number: i64) -> Self {
            number != 0
        }
    }
}
