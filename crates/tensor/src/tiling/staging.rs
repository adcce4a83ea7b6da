//! Updating offloaded values with no further memory: they pass in tiles through buffers that were
//! reserved beforehand, and go back to the slots that they came from.

use std::sync::Arc;

use super::Cutter;
use super::cut::Cut;
use super::run::Buffers;
use crate::apply::Effort;
use crate::layout::Few;
use crate::ledger::booked_size;
use crate::{DType, Device, Evictable, Op, RawTensor, Result, Usage};

/// The most elements in a tile, and the fewest that are worth one.
const MOST: usize = 1 << 20;
const FEWEST: usize = 1 << 10;

/// Room for a tile of one update, on each device where some tensors are offloaded.
#[derive(Default)]
pub struct Staging(Vec<(Device, usize, Buffers)>);

impl Staging {
    /// Reserves what it takes to update each group in turn. The tensors must be
    /// [exclusive](RawTensor::make_exclusive) or [kept](RawTensor::kept_as), and so never dropped.
    pub fn for_groups(groups: &[Vec<RawTensor>]) -> Result<Self> {
        let mut staging = Self::default();
        let is_offloaded = |tensor: &&RawTensor| tensor.value().storage().is_none();
        for offloaded in groups.iter().flatten().filter(is_offloaded) {
            let device = offloaded.device();
            // What a squeeze left offloaded would otherwise stay so for good.
            let fetch = || device.hold(&[offloaded.value()]).is_ok();
            if (!device.is_evicting() && Evictable::Nothing.during(fetch)) || staging.serves(device)
            {
                continue;
            }
            // Reserving may offload any of the others too.
            let here = groups.iter().filter(|group| group[0].device() == device);
            let tensors = here.clone().map(Vec::len).max().unwrap_or(1);
            let largest = here.map(|group| group[0].value().count).max().unwrap_or(0);
            let floor = || Ok(tensors * booked_size(DType::F32, FEWEST));
            let reserve = |room: usize| {
                let count = (room / 2 / tensors / DType::F32.size())
                    .clamp(FEWEST, MOST)
                    .min(largest);
                let mut buffers = Buffers::default();
                for _ in 0..tensors {
                    buffers.tensors.push(Some(device.reserve(
                        DType::F32,
                        count,
                        Usage::Scratch,
                    )?));
                }
                Ok((device.clone(), count, buffers))
            };
            // The activations are gone by now, so a smaller micro-batch would not help.
            let reserved = Evictable::Anything.during(|| {
                device
                    .within_room(floor, reserve)
                    .map_err(|error| device.explain(error, floor))
            });
            staging.0.push(reserved?);
        }
        Ok(staging)
    }

    pub(crate) fn serves(&self, device: &Device) -> bool {
        self.0.iter().any(|(own, ..)| own == device)
    }

    /// As [`Device::update`], for an op with one index that makes no output and takes no scratch.
    pub(crate) fn update(
        &mut self,
        op: impl Op,
        inputs: &[&RawTensor],
        targets: &mut [&mut RawTensor],
    ) -> Result<()> {
        let mut served = self
            .0
            .iter_mut()
            .filter(|(own, ..)| own == targets[0].device());
        let (device, count, buffers) = served.next().expect("the staging serves this device");
        let job = device.plan(Arc::new(op), inputs, targets)?;
        let cut = Cut {
            grains: vec![(*count).max(1)],
            effort: Effort::within(device, 0),
        };
        Cutter::new(device, &job).run_through(&cut, buffers, Few::new(), &mut [])?;
        device.note_uses(job.op.name(), job.operands.iter().copied());
        Ok(())
    }
}
