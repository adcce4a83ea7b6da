//! Values on their way to and from the host a piece at a time, so that it never holds a large tensor.

use bytemuck::cast_slice;

use crate::ledger::booked_size;
use crate::residency::Value;
use crate::transfer::UPLOAD;
use crate::{DType, Device, Element, Error, Layout, Order, RawTensor, Result, Usage};

/// The most elements in a piece that is read.
const PIECE: usize = 1 << 18;

/// Takes the next values.
pub type Sink<'a, T> = dyn FnMut(&[T]) -> Result<()> + 'a;

impl RawTensor {
    /// An `f32` tensor whose values `source` hands over in the given order of axes. Where nothing is
    /// computed it is not called.
    pub fn from_pieces(
        device: &Device,
        shape: &[usize],
        order: &Order,
        source: impl FnOnce(&mut Sink<f32>) -> Result<()>,
    ) -> Result<Self> {
        if !device.computes() {
            return Self::from_host::<f32>(device, shape, order, |_| {});
        }
        let layout = Layout::dense(DType::F32, shape, order)?;
        let (count, mut filled) = (layout.count(), 0);
        let mut storage = (device.reserve(DType::F32, count, Usage::Activations))
            .map_err(|error| device.explain(error, || Ok(booked_size(DType::F32, count))))?;
        let misfit = || Error::Shape(format!("the values do not fill shape {shape:?}"));
        source(&mut |values| {
            let places = filled..filled + values.len();
            filled = Some(places.end)
                .filter(|&end| end <= count)
                .ok_or_else(misfit)?;
            match device.gpu() {
                Some(gpu) => gpu.upload(storage.pin_on_gpu()?.span().slice(places), |bytes| {
                    bytes.copy_from_slice(cast_slice(values));
                })?,
                None => storage.pin_on_host_mut().elements().of()[places].copy_from_slice(values),
            }
            Ok(())
        })?;
        if filled < count {
            return Err(misfit());
        }
        let value = Value::new(storage, None);
        device.note_uses(UPLOAD, [&value]);
        Ok(Self::new(value, layout))
    }

    /// Hands over what [`to_vec`](Self::to_vec) would give.
    pub fn in_pieces<T: Element>(&self, take: &mut Sink<T>) -> Result<()> {
        let extent = self.layout().count().max(self.layout().span().len());
        let axis = self.shape().iter().position(|&len| len > 1);
        let Some(axis) = axis.filter(|_| extent > PIECE) else {
            return take(&self.to_vec()?);
        };
        let len = self.shape()[axis];
        let step = len.div_ceil(extent.div_ceil(PIECE));
        (0..len).step_by(step).try_for_each(|start| {
            self.narrow(axis, start, step.min(len - start))?
                .in_pieces(take)
        })
    }
}
