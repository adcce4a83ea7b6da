//! Values on their way between the host and a device, or between two devices.

use plimsoll_alloc::OutOfMemory;
use plimsoll_cuda::Gpu;

use crate::pin::{elements, elements_mut};
use crate::{Device, Element, Error, Layout, Order, RawTensor, Result};

impl RawTensor {
    /// A tensor whose values `fill` writes in the given order of axes, straight into place
    /// or into the pinned memory from which a GPU fetches them. It does not wait for the GPU.
    pub fn from_host<T: Element>(
        device: &Device,
        shape: &[usize],
        order: &Order,
        fill: impl FnOnce(&mut [T]),
    ) -> Result<Self> {
        let mut tensor = Self::reserve(device, Layout::dense(T::DTYPE, shape, order)?)?;
        match device.gpu() {
            _ if device.is_dry_run() => {}
            None => fill(&mut tensor.storage_mut().pin_on_host_mut()),
            Some(gpu) => {
                let pin = tensor.storage().pin_on_gpu()?;
                gpu.upload(pin.span(), |bytes| fill(elements_mut(bytes)))?;
            }
        }
        Ok(tensor)
    }

    /// A tensor of row-major values.
    pub fn from_slice<T: Element>(device: &Device, shape: &[usize], values: &[T]) -> Result<Self> {
        if Layout::row_major(T::DTYPE, shape)?.count() != values.len() {
            return Err(Error::Shape(format!(
                "{} values do not fill shape {shape:?}",
                values.len()
            )));
        }
        let order = Order::row_major(shape.len());
        Self::from_host(device, shape, &order, |elements| {
            elements.copy_from_slice(values)
        })
    }

    /// The values in row-major order. This takes no memory from the device.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(Self::to_vecs(&[self])?.remove(0))
    }

    /// The values of each tensor. Neighbours that are on one GPU share one wait for it.
    pub fn to_vecs<T: Element>(tensors: &[&Self]) -> Result<Vec<Vec<T>>> {
        let mut all = Vec::new();
        for group in tensors.chunk_by(|a, b| a.device() == b.device()) {
            let device = group[0].device();
            if let Some(gpu) = device.gpu().filter(|_| !device.is_dry_run()) {
                all.extend(download(gpu, group)?);
                continue;
            }
            for tensor in group {
                let pin = (!device.is_dry_run()).then(|| tensor.storage().pin_on_host());
                let stored = pin.as_ref().map(|pin| &pin[tensor.layout().span()]);
                all.push(row_major(stored, tensor.layout())?);
            }
        }
        Ok(all)
    }

    /// The same values on `device`, copied through the host unless they are there already.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if self.device() == device {
            return Ok(self.clone());
        }
        let order = self.layout().order();
        let values = self.permute(&order.0)?.to_vec::<f32>()?;
        Self::from_host(device, self.shape(), &order, |elements| {
            elements.copy_from_slice(&values)
        })
    }
}

fn download<T: Element>(gpu: &Gpu, tensors: &[&RawTensor]) -> Result<Vec<Vec<T>>> {
    let pins = tensors.iter().map(|tensor| tensor.storage().pin_on_gpu());
    let pins = pins.collect::<Result<Vec<_>>>()?;
    let layouts = tensors.iter().map(|tensor| tensor.layout());
    let spans: Vec<_> = (pins.iter().zip(layouts.clone()))
        .map(|(pin, layout)| pin.span().slice(layout.span()))
        .collect();
    gpu.read(&spans, |bytes| {
        let mut rest = elements(bytes);
        layouts
            .map(|layout| row_major(rest.split_off(..layout.span().len()), layout))
            .collect()
    })?
}

/// `stored` starts at the first element. A dry run has none, and reads as zeros.
fn row_major<T: Element>(stored: Option<&[T]>, layout: &Layout) -> Result<Vec<T>> {
    let mut values = Vec::new();
    (values.try_reserve_exact(layout.count()))
        .map_err(|_| OutOfMemory::system("the host has no room for a copy of the tensor"))?;
    match stored.filter(|stored| !stored.is_empty()) {
        Some(stored) => gather(stored, layout.shape(), layout.strides(), &mut values),
        None => values.resize(layout.count(), T::default()),
    }
    Ok(values)
}

fn gather<T: Copy>(stored: &[T], shape: &[usize], strides: &[usize], values: &mut Vec<T>) {
    match (shape, strides) {
        ([len], [stride]) => values.extend((0..*len).map(|index| stored[index * stride])),
        ([len, shape @ ..], [stride, strides @ ..]) => {
            (0..*len).for_each(|index| gather(&stored[index * stride..], shape, strides, values));
        }
        _ => values.push(stored[0]),
    }
}
