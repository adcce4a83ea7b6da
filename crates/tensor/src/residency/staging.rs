//! Updating offloaded values with no further memory: each passes through a buffer that was reserved
//! beforehand, and goes back to the slot that it came from.

use std::sync::Arc;

use super::value::never_computed;
use crate::storage::Storage;
use crate::{DType, Device, Evictable, Op, RawTensor, Result, Usage, lock};

/// Room for the tensors of one update at a time, on each device where some are offloaded.
#[derive(Default)]
pub struct Staging(Vec<Vec<Storage>>);

impl Staging {
    /// Reserves what it takes to update each group in turn. The tensors must be
    /// [exclusive](RawTensor::make_exclusive) or [kept](RawTensor::kept_as), and so never dropped.
    pub fn for_groups(groups: &[Vec<RawTensor>]) -> Result<Self> {
        let mut staging = Self::default();
        let is_offloaded = |tensor: &&RawTensor| tensor.value().place().storage.is_none();
        for offloaded in groups.iter().flatten().filter(is_offloaded) {
            let device = offloaded.device();
            // What a squeeze left offloaded would otherwise stay so for good.
            let has_room_again = !lock(&device.residency().residents).has_evicted;
            let fetch = || device.hold(&[offloaded.value()]).is_ok();
            if has_room_again && Evictable::Nothing.during(fetch) {
                continue;
            }
            if !staging.serves(device) {
                // Reserving may offload any of the others too.
                let here = groups.iter().filter(|group| group[0].device() == device);
                let tensors = here.clone().map(Vec::len).max().unwrap_or(0);
                let count = here
                    .flatten()
                    .map(|tensor| tensor.value().count)
                    .max()
                    .unwrap_or(0);
                let buffers = (0..tensors)
                    .map(|_| device.reserve(DType::F32, count, Usage::Scratch))
                    .collect::<Result<_>>();
                staging.0.push(buffers.map_err(|error| {
                    device.explain(error, || Ok(tensors * Self::buffer_size(count)))
                })?);
            }
        }
        Ok(staging)
    }

    /// The bytes of one buffer for tensors of `count` elements.
    pub fn buffer_size(count: usize) -> usize {
        crate::ledger::booked_size(DType::F32, count)
    }

    pub(crate) fn serves(&self, device: &Device) -> bool {
        self.0.iter().any(|buffers| buffers[0].device == *device)
    }

    /// As [`Device::update`], for an op that makes no output and takes no scratch.
    pub(crate) fn update(
        &mut self,
        op: impl Op,
        inputs: &[&RawTensor],
        targets: &mut [&mut RawTensor],
    ) -> Result<()> {
        let device = targets[0].device().clone();
        let job = device.plan(Arc::new(op), inputs, targets)?;
        let buffers = self
            .0
            .iter_mut()
            .find(|buffers| buffers[0].device == device)
            .expect("the staging serves this device");
        // Held throughout, so that no other thread evicts or prefetches these values meanwhile.
        let mut residents = lock(&device.residency().residents);
        let mut places: Vec<_> = job.operands.iter().map(|value| value.place()).collect();

        let (mut read, mut written) = (Vec::new(), Vec::new());
        for (position, (place, buffer)) in places.iter_mut().zip(buffers.iter_mut()).enumerate() {
            let (place, value) = (&mut **place, job.operands[position]);
            if place.storage.is_none() {
                buffer.count = value.count;
                place
                    .copy
                    .as_mut()
                    .ok_or_else(never_computed)?
                    .fetch(buffer)?;
                residents.evictions.fetched_bytes += value.bytes() as u64;
            }
            if position < job.inputs {
                read.push(place.storage.as_deref().unwrap_or(buffer));
            } else if let Some(storage) = &mut place.storage {
                place.copy = None;
                written.push(Arc::get_mut(storage).expect("nothing else holds a claimed value"));
            } else {
                written.push(buffer);
            }
        }
        let updated = written.len();
        device.launch(&*job.op, &job.layouts, &read, &mut written, updated, None)?;

        for (position, (place, buffer)) in
            places.iter_mut().zip(buffers).enumerate().skip(job.inputs)
        {
            if let Some(copy) = &mut place.copy {
                copy.write(buffer)?;
                residents.evictions.offloaded_bytes += job.operands[position].bytes() as u64;
            }
        }
        drop((places, residents));
        device.note_uses(job.op.name(), job.operands.iter().copied());
        Ok(())
    }
}
