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
}

impl DType {
    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 | Self::F16 => 2,
        }
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::Bf16 | Self::F16)
    }

    pub(crate) fn format(self) -> Format {
        match self {
            Self::F32 => Format::F32,
            Self::Bf16 => Format::Bf16,
            Self::F16 => Format::F16,
        }
    }

    /// The narrowest type that holds every value of both.
    pub(crate) fn promoted(self, other: Self) -> Self {
        if self == other { self } else { Self::F32 }
    }
}

/// A Rust type in which values go into a tensor and come out of it.
pub trait Element: sealed::Plain + Copy + Default + Send + Sync + 'static {
    /// The matching element type.
    const DTYPE: DType;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

mod sealed {
    /// Numbers for which every bit pattern is a value.
    pub trait Plain: bytemuck::Pod {}
    impl Plain for f32 {}
}
