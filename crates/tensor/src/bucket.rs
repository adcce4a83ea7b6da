//! The buffer through which tensors pass to be summed over ranks.

use std::ops::Range;

use plimsoll_cuda::Nccl;

use crate::ledger::booked_size;
use crate::storage::Storage;
use crate::{DType, Device, Error, Layout, Memory, RawTensor, Result, Usage};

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
        let floor = || Ok(Self::bytes_for(device, len));
        let storage =
            device.within_room(floor, |_| device.reserve(DType::F32, count, Usage::Scratch));
        let storage = storage.map_err(|error| device.explain(error, floor).context(Self::NAME))?;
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

    /// The memory that it takes.
    pub fn bytes_for(device: &Device, len: usize) -> usize {
        booked_size(DType::F32, Self::room_for(device, len))
    }

    /// Copies a stretch of a [kept](RawTensor::kept_as) `f32` tensor to the place `at`.
    pub fn put(&mut self, at: usize, tensor: &RawTensor, stretch: Range<usize>) -> Result<()> {
        let [window, place] = windows(stretch, at)?;
        let read = tensor.value().read(&window, &mut self.storage, &place);
        read.map_err(|error| error.context(Self::NAME))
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
        let [window, place] = windows(stretch, at)?;
        let written = tensor
            .value()
            .lend()?
            .contents()
            .write(&window, &self.storage, &place);
        written.map_err(|error| error.context(Self::NAME))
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

/// A stretch of a tensor, and as many elements from `at` in the bucket.
fn windows(stretch: Range<usize>, at: usize) -> Result<[Layout; 2]> {
    let all = Layout::row_major(DType::F32, &[stretch.end + at])?;
    Ok([
        all.within(0, stretch.clone()),
        all.within(0, at..at + stretch.len()),
    ])
}
