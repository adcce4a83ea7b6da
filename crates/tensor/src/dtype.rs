/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floating point.
    F32,
}

impl DType {
    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::F32 => size_of::<f32>(),
        }
    }
}

/// A Rust type that a tensor can hold.
pub trait Element: sealed::Plain + Copy + Default + Send + Sync + 'static {
    /// The matching element type.
    const DTYPE: DType;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

mod sealed {
    /// Numbers for which every bit pattern is a value. The pin guard relies on this.
    pub trait Plain: bytemuck::Pod {}
    impl Plain for f32 {}
}
