//! Values on their way between the host and a device, or between two devices.

use std::sync::Arc;

use bytemuck::cast_slice;
use plimsoll_alloc::OutOfMemory;
use plimsoll_cuda::Gpu;

use crate::free::Room;
use crate::pieces::PIECE;
use crate::residency::Found;
use crate::storage::Storage;
use crate::{DType, Device, Element, Elements, Error, Layout, Order, RawTensor, Result};

/// A copy on the host of up to so many bytes is made without asking what is free.
const SMALL_COPY: usize = 256 << 20;

impl RawTensor {
    /// A tensor of row-major values.
    pub fn from_slice<T: Element>(device: &Device, shape: &[usize], values: &[T]) -> Result<Self> {
        if Layout::row_major(T::DTYPE, shape)?.count() != values.len() {
            return Err(Error::Shape(format!(
                "{} values do not fill shape {shape:?}",
                values.len()
            )));
        }
        let order = Order::row_major(shape.len());
        Self::from_rows(device, shape, &order, &[values], |&value| value)
    }

    /// The values in row-major order, as a type of their own kind or a later one among booleans,
    /// whole numbers and floats. This needs no memory from the device, except to recompute a
    /// tensor that was dropped.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(Self::to_vecs(&[self])?.remove(0))
    }

    /// The values of each tensor. Neighbours that are on one GPU share one wait for it.
    pub fn to_vecs<T: Element>(tensors: &[&Self]) -> Result<Vec<Vec<T>>> {
        if let Some(odd) = (tensors.iter()).find(|tensor| tensor.dtype().kind() > T::DTYPE.kind()) {
            return Err(Error::Input(format!(
                "to_vec: {} is {:?}, and cannot be read as {}; convert it with to_dtype",
                odd.describe(),
                odd.dtype(),
                std::any::type_name::<T>()
            )));
        }
        let mut all = Vec::new();
        for group in tensors.chunk_by(|a, b| a.device() == b.device()) {
            let (device, mut on_gpu) = (group[0].device(), Vec::new());
            for tensor in group {
                let layout = tensor.layout();
                if layout.span().len() > PIECE && tensor.is_away() {
                    all.push(tensor.joined_pieces()?);
                    continue;
                }
                all.push(match tensor.value().find(layout.span())? {
                    Found::Nowhere => row_major(None, layout)?,
                    Found::OnHost(words) => row_major(Some(cast_slice(&words)), layout)?,
                    Found::OnDevice(storage) if device.gpu().is_none() => {
                        let pin = storage.pin_on_host();
                        row_major(Some(pin.elements().slice(layout.span()).bytes), layout)?
                    }
                    Found::OnDevice(storage) => {
                        on_gpu.push((all.len(), storage, layout));
                        Vec::new()
                    }
                });
            }
            if let Some(gpu) = device.gpu().filter(|_| !on_gpu.is_empty()) {
                download(gpu, &on_gpu, &mut all)?;
            }
        }
        Ok(all)
    }

    fn joined_pieces<T: Element>(&self) -> Result<Vec<T>> {
        let mut values = host_vec(self.layout().count())?;
        self.in_pieces(&mut |piece| {
            values.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(values)
    }

    /// The same values on `device`, copied through the host unless they are there already.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if self.device() == device {
            return Ok(self.clone());
        }
        let stored = self.without_repeats();
        let moved = match self.dtype() {
            DType::I64 => stored.copy_as::<i64>(device),
            DType::Bool => stored.copy_as::<bool>(device),
            dtype => stored.copy_as::<f32>(device)?.to_dtype(dtype),
        };
        moved?.repeated_to(self.shape())
    }

    fn copy_as<T: Element>(&self, device: &Device) -> Result<Self> {
        let order = self.layout().order();
        Self::from_pieces::<T>(device, self.shape(), &order, |put| self.as_stored(put))
    }
}

/// Fills the given places of `all`.
fn download<T: Element>(
    gpu: &Gpu,
    tensors: &[(usize, Arc<Storage>, &Layout)],
    all: &mut [Vec<T>],
) -> Result<()> {
    let pins = tensors.iter().map(|(_, storage, _)| storage.pin_on_gpu());
    let pins = pins.collect::<Result<Vec<_>>>()?;
    let spans: Vec<_> = (pins.iter().zip(tensors))
        .map(|(pin, (.., layout))| pin.span().slice(layout.span()))
        .collect();
    gpu.read(&spans, |stored| {
        (tensors.iter().zip(stored)).try_for_each(|(&(place, _, layout), bytes)| {
            all[place] = row_major(Some(bytes), layout)?;
            Ok(())
        })
    })?
}

/// `stored` starts at the first element. A dry run has none, and reads as zeros.
fn row_major<T: Element>(stored: Option<&[u8]>, layout: &Layout) -> Result<Vec<T>> {
    let (mut values, dtype, len) = (
        host_vec(layout.count())?,
        layout.dtype(),
        layout.span().len(),
    );
    let Some(bytes) = stored.filter(|_| len > 0) else {
        values.resize(layout.count(), T::default());
        return Ok(values);
    };
    let mut widened;
    let mut stored = Elements { dtype, bytes }.slice(0..len);
    if dtype.is_half() {
        widened = host_vec(len)?;
        widened.resize(len, 0.0);
        stored.floats().widen(&mut widened);
        stored = Elements::new(&widened);
    }
    let (shape, strides) = (layout.shape(), layout.strides());
    let mut convert = |read: &dyn Fn(usize) -> i64| {
        gather(
            &|at| T::from_whole(read(at)),
            0,
            shape,
            strides,
            &mut values,
        );
    };
    match stored.dtype {
        DType::Bool => convert(&|at| stored.bytes[at].into()),
        DType::I64 => {
            let stored = stored.of();
            convert(&|at| stored[at]);
        }
        _ if layout.is_dense_in(&Order::row_major(shape.len())) => {
            values.extend_from_slice(stored.of());
        }
        _ => {
            let stored: &[T] = stored.of();
            gather(&|at| stored[at], 0, shape, strides, &mut values);
        }
    }
    Ok(values)
}

/// An empty vector with room for `count` elements.
pub(crate) fn host_vec<T>(count: usize) -> Result<Vec<T>> {
    // Linux would promise the room, and kill the process as it is filled.
    let bytes = count.saturating_mul(size_of::<T>());
    let is_free = bytes <= SMALL_COPY || bytes <= Room::of_host(0).ours;
    let mut values = Vec::new();
    if !is_free || values.try_reserve_exact(count).is_err() {
        return Err(OutOfMemory::system("the host has no room for a copy of the tensor").into());
    }
    Ok(values)
}

fn gather<T>(
    read: &impl Fn(usize) -> T,
    start: usize,
    shape: &[usize],
    strides: &[usize],
    values: &mut Vec<T>,
) {
    match (shape, strides) {
        ([len], [stride]) => values.extend((0..*len).map(|index| read(start + index * stride))),
        ([len, shape @ ..], [stride, strides @ ..]) => {
            (0..*len)
                .for_each(|index| gather(read, start + index * stride, shape, strides, values));
        }
        _ => values.push(read(start)),
    }
}
