//! The buffer through which tensors pass to be summed over ranks.

use std::ops::Range;

use plimsoll_cuda::Nccl;

use crate::storage::Storage;
use crate::{DType, Device, Error, Memory, RawTensor, Result, Staging, Usage};

/// Room for `f32` elements that is on the books and is never evicted.
pub struct Bucket {
    storage: Storage,
    len: usize,
}

impl Bucket {
    /// What errors call its work.
    pub const NAME: &str = "summing over ranks";

    /// NCCL for a device, unless it is the CPU.
    pub fn load_nccl(device: &Device) -> Result<Option<Nccl>> {
        device.note_nccl_loaded();
        Ok(device.gpu().map(Nccl::load).transpose()?)
    }

    /// Room for `len` elements.
    pub fn reserve(device: &Device, len: usize) -> Result<Self> {
        let count = Self::room_for(device, len);
        let storage = device.reserve(DType::F32, count, Usage::Scratch);
        let explain = |error| device.explain(error, || Ok(Staging::buffer_size(count)));
        let storage = storage.map_err(|error| explain(error).context(Self::NAME))?;
        Ok(Self { storage, len })
    }

    /// The elements that it reserves. The CPU needs as many again for what the other ranks send.
    pub fn room_for(device: &Device, len: usize) -> usize {
        if Memory(device).is_gpu() {
            len
        } else {
            2 * len
        }
    }

    /// Copies a stretch of a [kept](RawTensor::kept_as) `f32` tensor to the place `at`.
    pub fn put(&mut self, at: usize, tensor: &RawTensor, stretch: Range<usize>) -> Result<()> {
        let held = self.storage.device.hold(&[tensor.value()]);
        let held = held.map_err(|error| error.context(Self::NAME))?;
        copy(&held[0], stretch, &mut self.storage, at)
    }

    /// Fills it with negative zeros, since adding those changes no bit of any number.
    pub fn clear(&mut self) -> Result<()> {
        match self.storage.device.gpu() {
            Some(gpu) => gpu.fill(-0.0, self.storage.pin_on_gpu()?.span())?,
            None => self.on_host(self.len, |values, _| values.fill(-0.0)),
        }
        Ok(())
    }

    /// Undoes [`put`](Self::put).
    pub fn take(&self, at: usize, tensor: &mut RawTensor, stretch: Range<usize>) -> Result<()> {
        tensor.make_exclusive()?;
        let held = self.storage.device.hold(&[tensor.value()]);
        let mut held = held.map_err(|error| error.context(Self::NAME))?;
        let (mut loan, ours) = (tensor.value().lend(held.remove(0)), at..at + stretch.len());
        copy(&self.storage, ours, loan.storage(), stretch.start)
    }

    /// On the CPU, lends the first `len` elements and as many spare ones.
    pub fn on_host(&mut self, len: usize, work: impl FnOnce(&mut [f32], &mut [f32])) {
        let mut pin = self.storage.pin_on_host_mut();
        let (values, spare) = pin.elements().of().split_at_mut(self.len);
        work(&mut values[..len], &mut spare[..len]);
    }

    /// On a GPU, replaces the first `len` elements with their sums, as [`Nccl::sum`] does.
    pub fn sum_with(&mut self, nccl: &Nccl, len: usize) -> Result<()> {
        let summed = nccl.sum(self.storage.pin_on_gpu()?.span().slice(0..len));
        summed.map_err(Error::from)
    }
}

fn copy(from: &Storage, stretch: Range<usize>, to: &mut Storage, at: usize) -> Result<()> {
    let (device, window) = (&from.device, at..at + stretch.len());
    match device.gpu() {
        _ if device.is_dry_run() => {}
        None => to.pin_on_host_mut().elements().of::<f32>()[window]
            .copy_from_slice(&from.pin_on_host().elements().of()[stretch]),
        Some(gpu) => gpu.convert(
            from.pin_on_gpu()?.span().slice(stretch),
            to.pin_on_gpu()?.span().slice(window),
        )?,
    }
    Ok(())
}
