//! Values on their way to and from the host a piece at a time, so that it never holds a large tensor.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use crate::indices::Bounds;
use crate::residency::{Contents, Value};
use crate::{
    DType, Device, Element, Error, Evictable, Layout, Order, RawTensor, Result, Usage, rehearsal,
};

/// The most elements in a piece that passes through the host's own memory.
pub(crate) const PIECE: usize = 1 << 18;

/// Takes the next values.
pub type Sink<'a, T> = dyn FnMut(&[T]) -> Result<()> + 'a;

/// A new tensor that the host is filling. It is in memory if it fits, and offloaded otherwise.
struct Upload<'a> {
    device: &'a Device,
    layout: Layout,
    contents: Contents,
    bounds: Option<Bounds>,
}

impl<'a> Upload<'a> {
    fn new(device: &'a Device, layout: Layout) -> Result<Self> {
        let contents = match device.reserve(layout.dtype(), layout.count(), Usage::Activations) {
            Err(error)
                if error.is_for_want_of_room() && Evictable::now() == Evictable::Anything =>
            {
                Contents::offloaded(device, &layout)?
            }
            reserved => reserved?.into(),
        };
        Ok(Self {
            device,
            layout,
            contents,
            bounds: None,
        })
    }

    /// Has `fill` write these elements, and tells it where each piece of them starts.
    fn fill<T: Element>(
        &mut self,
        places: Range<usize>,
        mut fill: impl FnMut(usize, &mut [T]),
    ) -> Result<()> {
        let (device, size) = (self.device, T::DTYPE.size());
        let mut fill = |start: usize, bytes: &mut [u8]| {
            fill(start, T::view_mut(bytes));
            if T::DTYPE == DType::I64 {
                self.bounds = Bounds::widened(self.bounds, bytemuck::cast_slice(bytes));
            }
        };
        if let Contents::Offloaded(copy) = &mut self.contents {
            let mut words = vec![0_u64; places.len().min(PIECE)];
            return places.clone().step_by(PIECE).try_for_each(|start| {
                let bytes = &mut cast_slice_mut(&mut words)[..PIECE.min(places.end - start) * size];
                if !device.is_dry_run() {
                    fill(start, bytes);
                }
                copy.write_from_host(device, start * size, bytes)
            });
        }
        let storage = self.contents.storage().expect("it is in memory");
        match device.gpu() {
            _ if device.is_dry_run() => {}
            None => fill(
                places.start,
                storage.pin_on_host_mut().elements().slice(places).bytes,
            ),
            Some(gpu) => gpu.upload(
                storage.pin_on_gpu()?.span().slice(places.clone()),
                |bytes| fill(places.start, bytes),
            )?,
        }
        Ok(())
    }

    fn finish(self) -> RawTensor {
        let value = Value::new(self.device, &self.layout, self.contents, None);
        self.device.note_uses("upload", [&value]);
        RawTensor::new(value, self.layout).bounded_by(self.bounds)
    }
}

impl RawTensor {
    /// A tensor whose values `fill` writes in the given order of axes, in one piece or several. It gets
    /// the place of each piece's first value. This does not wait for a GPU.
    pub fn from_host<T: Element>(
        device: &Device,
        shape: &[usize],
        order: &Order,
        fill: impl FnMut(usize, &mut [T]),
    ) -> Result<Self> {
        let layout = Layout::dense(T::DTYPE, shape, order)?;
        if let Some(rehearsal) = rehearsal::current() {
            return Ok(Self::new(rehearsal.value(device, &layout), layout));
        }
        let mut upload = Upload::new(device, layout)?;
        upload.fill(0..upload.layout.count(), fill)?;
        Ok(upload.finish())
    }

    /// As [`from_host`](Self::from_host), where the values are those of `rows` of one length, converted.
    pub fn from_rows<S, T: Element>(
        device: &Device,
        shape: &[usize],
        order: &Order,
        rows: &[&[S]],
        convert: impl Fn(&S) -> T,
    ) -> Result<Self> {
        Self::from_host(device, shape, order, |mut start, mut values: &mut [T]| {
            while !values.is_empty() {
                let row = &rows[start / rows[0].len()][start % rows[0].len()..];
                let piece = values
                    .split_off_mut(..row.len().min(values.len()))
                    .unwrap_or_default();
                start += piece.len();
                piece
                    .iter_mut()
                    .zip(row)
                    .for_each(|(value, own)| *value = convert(own));
            }
        })
    }

    /// A tensor whose values `source` hands over in the given order of axes. Where nothing is
    /// computed it is not called.
    pub fn from_pieces<T: Element>(
        device: &Device,
        shape: &[usize],
        order: &Order,
        source: impl FnOnce(&mut Sink<T>) -> Result<()>,
    ) -> Result<Self> {
        if !device.computes() {
            return Self::from_host::<T>(device, shape, order, |_, _| {});
        }
        let (mut upload, mut filled) = (
            Upload::new(device, Layout::dense(T::DTYPE, shape, order)?)?,
            0,
        );
        let (count, misfit) = (upload.layout.count(), || {
            Error::Shape(format!("the values do not fill shape {shape:?}"))
        });
        source(&mut |values| {
            let places = filled..filled + values.len();
            filled = Some(places.end)
                .filter(|&end| end <= count)
                .ok_or_else(misfit)?;
            upload.fill(places.clone(), |start, piece| {
                piece.copy_from_slice(&values[start - places.start..][..piece.len()])
            })
        })?;
        if filled < count {
            return Err(misfit());
        }
        Ok(upload.finish())
    }

    /// Hands over each stored element of this view once, in the order that they lie in.
    pub(crate) fn as_stored<T: Element>(&self, take: &mut Sink<T>) -> Result<()> {
        let stored = self.without_repeats();
        stored.permute(&stored.layout().order().0)?.in_pieces(take)
    }

    /// The CRC-32 of the values as `f32`, in the order that they lie in.
    pub fn checksum(&self) -> Result<u32> {
        let mut hasher = crc32fast::Hasher::new();
        self.as_stored::<f32>(&mut |values| {
            hasher.update(bytemuck::cast_slice(values));
            Ok(())
        })?;
        Ok(hasher.finalize())
    }

    pub(crate) fn is_away(&self) -> bool {
        self.device().computes() && self.value().storage().is_none()
    }

    /// Hands over what [`to_vec`](Self::to_vec) would give.
    pub fn in_pieces<T: Element>(&self, take: &mut Sink<T>) -> Result<()> {
        let extent = self.layout().count().max(self.layout().span().len());
        let axis = self.shape().iter().position(|&len| len > 1);
        let Some(axis) = axis.filter(|_| extent > PIECE) else {
            return take(&self.to_vec()?);
        };
        let (len, slice) = (self.shape()[axis], self.layout().within(axis, 0..1));
        // Pieces that interleave would each read all of the value. A copy is made only if there is room.
        if self.is_away()
            && (1..slice.span().len()).contains(&self.layout().strides()[axis])
            && let Ok(copy) = self.dense_in(&Order::row_major(self.shape().len()))
        {
            return copy.in_pieces(take);
        }
        let step = len.div_ceil(extent.div_ceil(PIECE));
        (0..len).step_by(step).try_for_each(|start| {
            self.narrow(axis, start, step.min(len - start))?
                .in_pieces(take)
        })
    }
}
