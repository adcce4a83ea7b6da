//! Host memory together with the type of its elements.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfBitsSliceExt;
use plimsoll_cpu::{Floats, FloatsMut, Values, ValuesMut};

use crate::{DType, Element};

/// Elements to read, of a type that is known only at run time.
#[derive(Clone, Copy)]
pub struct Elements<'a> {
    pub(crate) dtype: DType,
    pub(crate) bytes: &'a [u8],
}

/// Elements to write, of a type that is known only at run time.
pub struct ElementsMut<'a> {
    pub(crate) dtype: DType,
    pub(crate) bytes: &'a mut [u8],
}

impl<'a> Elements<'a> {
    /// The elements as a slice.
    ///
    /// # Panics
    /// If they are of another type.
    #[track_caller]
    pub fn of<T: Element>(self) -> &'a [T] {
        assert_eq!(self.dtype, T::DTYPE);
        T::view(self.bytes)
    }

    /// The elements, for a kernel that takes any floating-point type.
    pub fn floats(self) -> Floats<'a> {
        let bits = || cast_slice::<u8, u16>(self.bytes);
        match self.dtype {
            DType::Bf16 => Floats::Bf16(bits().reinterpret_cast()),
            DType::F16 => Floats::F16(bits().reinterpret_cast()),
            _ => Floats::F32(self.of()),
        }
    }

    pub(crate) fn values(self) -> Values<'a> {
        match self.dtype {
            DType::I64 => Values::I64(self.of()),
            DType::Bool => Values::Bool(self.bytes),
            _ => Values::Floats(self.floats()),
        }
    }

    pub(crate) fn new<T: Element>(values: &'a [T]) -> Self {
        Self {
            dtype: T::DTYPE,
            bytes: cast_slice(values),
        }
    }

    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        let size = self.dtype.size();
        Self {
            bytes: &self.bytes[range.start * size..range.end * size],
            ..self
        }
    }
}

impl<'a> ElementsMut<'a> {
    /// The elements as a slice.
    ///
    /// # Panics
    /// If they are of another type.
    #[track_caller]
    pub fn of<T: Element>(self) -> &'a mut [T] {
        assert_eq!(self.dtype, T::DTYPE);
        T::view_mut(self.bytes)
    }

    /// The elements, for a kernel that takes any floating-point type.
    pub fn floats(self) -> FloatsMut<'a> {
        let bits = cast_slice_mut::<u8, u16>;
        match self.dtype {
            DType::Bf16 => FloatsMut::Bf16(bits(self.bytes).reinterpret_cast_mut()),
            DType::F16 => FloatsMut::F16(bits(self.bytes).reinterpret_cast_mut()),
            _ => FloatsMut::F32(self.of()),
        }
    }

    pub(crate) fn values(self) -> ValuesMut<'a> {
        match self.dtype {
            DType::I64 => ValuesMut::I64(self.of()),
            DType::Bool => ValuesMut::Bool(self.bytes),
            _ => ValuesMut::Floats(self.floats()),
        }
    }

    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        let size = self.dtype.size();
        Self {
            bytes: &mut self.bytes[range.start * size..range.end * size],
            ..self
        }
    }

    pub(crate) fn new(values: &'a mut [f32]) -> Self {
        Self {
            dtype: DType::F32,
            bytes: cast_slice_mut(values),
        }
    }
}
