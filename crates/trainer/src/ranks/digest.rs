//! An optimizer's state in brief, for ranks to compare and to take from each other.

use plimsoll_tensor::{RawTensor, Result};
use serde::{Deserialize, Serialize};

use crate::Optimizer;
use crate::optim::{Progress, Slot};

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    steps: u64,
    progress: Progress,
    /// Each slot's count of updates, and the checksums of its tensors.
    slots: Vec<(u64, Vec<u32>)>,
}

impl Digest {
    pub(super) fn of(optimizer: &Optimizer) -> Result<Self> {
        let of_slot = |slot: &Slot| {
            let sums = slot.kept().map(|(_, tensor)| tensor.checksum());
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
