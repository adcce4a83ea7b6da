//! CUDA's virtual memory.

use std::collections::HashMap;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use crate::Result;
use crate::api::call;
use crate::api::driver::sys::{self, CUmemGenericAllocationHandle};
use crate::context::Context;

/// A reserved range of addresses. A mapping can only be undone whole, so each page has its own.
pub struct Pages {
    context: Arc<Context>,
    pub addresses: Range<usize>,
    pub size: usize,
    mapped: HashMap<usize, CUmemGenericAllocationHandle>,
}

impl Pages {
    /// Whether a page can really be had. Some virtual machines' drivers offer them and then fail.
    pub fn can_be_had(context: &Arc<Context>) -> bool {
        Self::reserve(context).is_some_and(|mut pages| {
            let start = pages.addresses.start;
            pages.supply(start..start + pages.size).is_ok()
        })
    }

    pub fn reserve(context: &Arc<Context>) -> Option<Self> {
        let api = context
            .enter()
            .ok()
            .filter(|_| context.card.has_virtual_memory)?;
        let (properties, mut size) = (properties(context), 0);
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the pointers are to locals.
        unsafe {
            call!(
                api,
                cuMemGetAllocationGranularity(&mut size, &properties, least)
            )
        }
        .result()
        .ok()?;
        if !size.is_power_of_two() {
            return None;
        }
        // Spare addresses save moving blocks, but Windows may refuse a large reservation.
        let addresses = [4, 1].into_iter().find_map(|times| {
            let (bytes, mut start) = (times * context.card.memory.next_multiple_of(size), 0);
            // SAFETY: the pointer is to a local.
            unsafe { call!(api, cuMemAddressReserve(&mut start, bytes, size, 0, 0)) }
                .result()
                .ok()?;
            Some(start as usize..start as usize + bytes)
        })?;
        Some(Self {
            context: Arc::clone(context),
            addresses,
            size,
            mapped: HashMap::new(),
        })
    }

    /// Puts memory behind all of `range`, or none of it.
    pub fn supply(&mut self, range: Range<usize>) -> Result<()> {
        let (api, properties) = (self.context.enter()?, properties(&self.context));
        let created = range.clone().step_by(self.size).try_for_each(|page| {
            let mut handle = 0;
            // SAFETY: the pointers are to locals.
            self.context.check_request(unsafe {
                call!(api, cuMemCreate(&mut handle, self.size, &properties, 0))
            })?;
            self.map(page, handle)
        });
        let supplied = created.and_then(|()| self.allow_access(range.clone()));
        supplied.inspect_err(|_| self.release(range))
    }

    /// Takes over `handle`, whether or not it can be mapped.
    fn map(&mut self, page: usize, handle: CUmemGenericAllocationHandle) -> Result<()> {
        let api = self.context.api;
        // SAFETY: the page is in our reservation and not mapped, and the handle is ours alone.
        unsafe {
            let map = || call!(api, cuMemMap(page as u64, self.size, 0, handle, 0));
            self.context.check_twice(map).inspect_err(|_| {
                let _ = call!(api, cuMemRelease(handle));
            })?;
        }
        self.mapped.insert(page, handle);
        Ok(())
    }

    fn unmap(&mut self, page: usize) -> Option<CUmemGenericAllocationHandle> {
        let handle = self.mapped.remove(&page)?;
        // SAFETY: the page is one whole mapping, which no queued work uses.
        let status = unsafe { call!(self.context.api, cuMemUnmap(page as u64, self.size)) };
        self.context.insist(self.context.check(status));
        Some(handle)
    }

    fn allow_access(&self, range: Range<usize>) -> Result<()> {
        let access = sys::CUmemAccessDesc {
            location: properties(&self.context).location,
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the range is whole mappings, and there is one description.
        self.context.check_twice(|| unsafe {
            call!(
                self.context.api,
                cuMemSetAccess(range.start as u64, range.len(), &access, 1)
            )
        })
    }

    pub fn release(&mut self, range: Range<usize>) {
        let api = self.context.enter_to_free();
        for page in range.step_by(self.size) {
            // SAFETY: the handle is ours alone, and no longer mapped.
            self.unmap(page)
                .map(|handle| unsafe { call!(api, cuMemRelease(handle)) });
        }
    }

    /// Goes upwards, so that each page's new address is free by the time it is wanted.
    pub fn remap(&mut self, from: Range<usize>, to: usize) -> Result<()> {
        self.context.enter()?;
        for offset in (0..from.len()).step_by(self.size) {
            if let Some(handle) = self.unmap(from.start + offset) {
                self.map(to + offset, handle)?;
            }
        }
        self.allow_access(to..to + from.len())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let _ = self.context.synchronize();
        let addresses = self.addresses.clone();
        self.release(addresses.clone());
        // SAFETY: this is the whole reservation, and nothing is mapped in it.
        let _ = unsafe {
            call!(
                self.context.api,
                cuMemAddressFree(addresses.start as u64, addresses.len())
            )
        };
    }
}

/// Plain device memory: not shared, compressed or open to RDMA, which WSL refuses.
fn properties(context: &Context) -> sys::CUmemAllocationProp {
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: context.card.number as i32,
        },
        win32HandleMetaData: ptr::null_mut(),
        allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
            compressionType: 0,
            gpuDirectRDMACapable: 0,
            usage: 0,
            reserved: [0; 4],
        },
    }
}
