use std::ops::Range;

use plimsoll_alloc::{Block, Usage};

use crate::{DType, Device, Result};

/// Elements in a device's memory. Shared storage never changes; [`crate::pin`] reaches its bytes.
pub(crate) struct Storage {
    pub(crate) block: Block,
    pub(crate) dtype: DType,
    pub(crate) count: usize,
    pub(crate) device: Device,
}

impl Storage {
    /// Books room for `count` elements, which hold stale values.
    pub(crate) fn reserve(
        device: &Device,
        dtype: DType,
        count: usize,
        usage: Usage,
    ) -> Result<Self> {
        let block = device
            .allocator()
            .allocate(count.saturating_mul(dtype.size()), usage)
            .map_err(|shortage| device.fault_or(shortage))?;
        Ok(Self {
            block,
            dtype,
            count,
            device: device.clone(),
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.count * self.dtype.size()
    }

    pub(crate) fn elements_in(&self, bytes: &Range<usize>) -> Range<usize> {
        bytes.start / self.dtype.size()..bytes.end / self.dtype.size()
    }
}
