//! The pin guards: the only way to a storage's bytes. While one lives, the bytes stay put.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use plimsoll_alloc::Pinned;
use plimsoll_cuda::Span;

use crate::storage::Storage;
use crate::{DType, Element, Result};

/// A storage's elements in host memory, for reading.
pub(crate) struct HostSlice<'a, T> {
    pin: Pinned<'a>,
    count: usize,
    element: PhantomData<T>,
}

/// A storage's elements in host memory, for writing.
pub(crate) struct HostSliceMut<'a, T>(HostSlice<'a, T>);

/// A storage's elements on a GPU. Work that is queued on them may outlive this guard, because the
/// allocator waits for that work before it moves or releases any memory.
pub(crate) struct DeviceSlice<'a> {
    _pin: Pinned<'a>,
    span: Span<'a>,
}

impl DeviceSlice<'_> {
    pub(crate) fn span(&self) -> Span<'_> {
        self.span
    }
}

impl Storage {
    pub(crate) fn pin_on_gpu(&self) -> Result<DeviceSlice<'_>> {
        let gpu = self.device.gpu().filter(|_| !self.device.is_dry_run());
        let gpu = gpu.expect("the storage is on a GPU");
        assert!(self.dtype == DType::F32 && self.count <= self.block.len() / size_of::<f32>());
        let pin = self.block.pin();
        // SAFETY: the block is from this GPU's allocator and holds `count` elements. The span is
        // lent only while the pin lives.
        let span = unsafe { gpu.span(pin.address(), self.count) }?;
        Ok(DeviceSlice { _pin: pin, span })
    }

    pub(crate) fn pin_on_host<T: Element>(&self) -> HostSlice<'_, T> {
        assert!(self.device.gpu().is_none() && !self.device.is_dry_run() && self.dtype == T::DTYPE);
        assert!(self.count <= self.block.len() / size_of::<T>());
        HostSlice {
            pin: self.block.pin(),
            count: self.count,
            element: PhantomData,
        }
    }

    pub(crate) fn pin_on_host_mut<T: Element>(&mut self) -> HostSliceMut<'_, T> {
        HostSliceMut(self.pin_on_host())
    }
}

impl<T: Element> Deref for HostSlice<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let start = ptr::with_exposed_provenance(self.pin.address());
        // SAFETY: the pinned block holds `count` aligned, initialised elements in host memory.
        // Writing takes `&mut Storage`, which this guard's borrow rules out.
        unsafe { slice::from_raw_parts(start, self.count) }
    }
}

impl<T: Element> Deref for HostSliceMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Element> DerefMut for HostSliceMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let start = ptr::with_exposed_provenance_mut(self.0.pin.address());
        // SAFETY: as for reading; and this guard came from `&mut Storage`, so it is the only one.
        unsafe { slice::from_raw_parts_mut(start, self.0.count) }
    }
}
