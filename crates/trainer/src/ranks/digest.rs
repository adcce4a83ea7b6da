//! An optimizer's state in brief, for ranks to compare and to take from each other.

use plimsoll_tensor::{RawTensor, Result};
use serde::{Deserialize, Serialize};

use crate::Optimizer;
use crate::optim::{Progress, Slot};

/// The elements that a checksum copies to the host at a time.
const STRETCH: usize = 1 << 18;

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    steps: u64,
    progress: Progress,
    /// Each slot's count of updates, and the checksums of its tensors.
    slots: Vec<(u64, Vec<u64>)>,
}

impl Digest {
    pub(super) fn of(optimizer: &Optimizer) -> Result<Self> {
        let of_slot = |slot: &Slot| {
            let sums = slot.kept().map(|(_, tensor)| checksum(tensor));
            Ok((slot.updates, sums.collect::<Result<_>>()?))
        };
        Ok(Self {
            steps: optimizer.steps,
            progress: optimizer.progress,
            slots: optimizer.slots.iter().map(of_slot).collect::<Result<_>>()?,
        })
    }

    /// Gives `optimizer` these counts, and returns its tensors that are still to get their values.
    pub(super) fn impose_on<'a>(
        &self,
        optimizer: &'a mut Optimizer,
    ) -> Result<Vec<&'a mut RawTensor>> {
        (optimizer.steps, optimizer.progress) = (self.steps, self.progress);
        let mut tensors = Vec::new();
        for (slot, (updates, sums)) in optimizer.slots.iter_mut().zip(&self.slots) {
            slot.updates = *updates;
            // A parameter that has always been frozen has no tensors, and may be so on some ranks only.
            if sums.is_empty() {
                slot.restart(&optimizer.settings)?;
            } else {
                slot.start(&optimizer.settings)?;
                tensors.extend(slot.kept_mut().map(|(_, tensor)| tensor));
            }
        }
        Ok(tensors)
    }
}

pub(super) fn checksum(tensor: &RawTensor) -> Result<u64> {
    let mix = |sum: u64, value: f32| {
        (sum.rotate_left(5) ^ u64::from(value.to_bits())).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    let (flat, len) = (tensor.flat()?, tensor.layout().count());
    (0..len).step_by(STRETCH).try_fold(0, |sum, start| {
        let stretch = flat.narrow(0, start, STRETCH.min(len - start))?;
        Ok(stretch.to_vec()?.into_iter().fold(sum, mix))
    })
}
