//! A card's memory, as a source for the allocator.

use std::env;
use std::ops::Range;
use std::sync::Arc;

use plimsoll_alloc::{ALIGNMENT, Allocator, Counting, Refused, Source};

use crate::api::call;
use crate::module::{Module, launch};
use crate::pages::Pages;
use crate::transfer::Transfers;
use crate::{Error, Gpu, Result};

const MIB: usize = 1 << 20;
/// What `cuMemAlloc` itself rounds large requests to.
const SEGMENT_UNIT: usize = 2 * MIB;

/// How memory is taken from the driver, as `PLIMSOLL_CUDA_MEMORY` says.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Supply {
    /// Virtual memory, where the driver has it.
    Pages,
    Segments,
    /// Segments no larger than the blocks that they are for, so that a sanitizer sees overruns.
    Exact,
}

impl Supply {
    pub fn chosen() -> Result<Self> {
        const VARIABLE: &str = "PLIMSOLL_CUDA_MEMORY";
        match &*env::var_os(VARIABLE).unwrap_or_default().to_string_lossy() {
            "" | "pages" => Ok(Self::Pages),
            "segments" => Ok(Self::Segments),
            "exact" => Ok(Self::Exact),
            other => Err(Error::Unavailable(format!(
                "{VARIABLE}: '{other}' is not pages, segments or exact"
            ))),
        }
    }
}

impl Gpu {
    /// Whether its allocators map memory page by page, and do not use `cuMemAlloc`.
    pub fn uses_virtual_memory(&self) -> bool {
        self.supply == Supply::Pages
    }

    /// An allocator that takes this card's memory as it needs it, up to `limit` bytes.
    pub fn allocator(&self, limit: usize) -> Allocator {
        Allocator::new(Memory::new(self, self.supply), limit)
    }

    /// An allocator that keeps the same books and takes nothing. Its addresses are made up.
    pub fn counting_allocator(&self, limit: usize) -> Allocator {
        let real = Memory::new(self, self.supply);
        let counting = Counting::new().with_page_size(real.unit);
        Allocator::new(
            if real.pages.is_some() {
                counting
            } else {
                counting.segmented()
            },
            limit,
        )
    }
}

/// Pages of virtual memory, or else segments from `cuMemAlloc`.
pub(crate) struct Memory {
    module: Arc<Module>,
    transfers: Arc<Transfers>,
    pages: Option<Pages>,
    unit: usize,
}

impl Memory {
    pub fn new(gpu: &Gpu, supply: Supply) -> Self {
        let module = &gpu.module;
        let pages = (supply == Supply::Pages)
            .then(|| Pages::reserve(&module.context))
            .flatten();
        let unit = match &pages {
            Some(pages) => pages.size,
            None if supply == Supply::Exact => ALIGNMENT,
            None => SEGMENT_UNIT,
        };
        Self {
            module: Arc::clone(module),
            transfers: Arc::clone(&gpu.transfers),
            pages,
            unit,
        }
    }

    fn await_copies(&self, range: &Range<usize>) -> Result<()> {
        let addresses = range.start as u64..range.end as u64;
        (self.transfers).await_copies(&self.module.context, &addresses)
    }

    /// Waits until nothing that is queued uses these addresses. Copies of others go on.
    fn quieten(&self, range: &Range<usize>) {
        let context = &self.module.context;
        context.insist((self.await_copies(range)).and_then(|()| context.wait_for(context.compute)));
    }

    fn copy_down(&self, from: Range<usize>, to: usize) -> Result<()> {
        self.await_copies(&from)?;
        self.await_copies(&(to..to + from.len()))?;
        let context = &self.module.context;
        let (api, gap) = (context.enter()?, from.start.abs_diff(to));
        // The driver's copies must not overlap, and a narrow gap would take thousands of them.
        let slides = gap < MIB && gap < from.len();
        let stretch = if slides { 64 * MIB } else { gap.max(1) };
        for done in (0..from.len()).step_by(stretch) {
            let bytes = stretch.min(from.len() - done);
            let (from, to) = ((from.start + done) as u64, (to + done) as u64);
            // SAFETY: the allocator vouches for both ranges, whose blocks take whole packs.
            unsafe {
                if slides {
                    launch!(
                        self.module,
                        [1, 1],
                        slide_down(from, to, bytes.div_ceil(16) as u32)
                    )?;
                } else {
                    context.check(call!(
                        api,
                        cuMemcpyDtoDAsync_v2(to, from, bytes, context.compute)
                    ))?;
                }
            }
        }
        Ok(())
    }
}

impl Source for Memory {
    fn page_size(&self, _limit: usize) -> usize {
        self.unit
    }

    fn address_range(&self) -> Option<Range<usize>> {
        self.pages.as_ref().map(|pages| pages.addresses.clone())
    }

    unsafe fn acquire(&mut self, at: Option<usize>, bytes: usize) -> Result<usize, Refused> {
        if let Some((pages, at)) = self.pages.as_mut().zip(at) {
            return pages
                .supply(at..at + bytes)
                .map(|()| at)
                .map_err(|_| Refused);
        }
        let (context, mut address) = (&self.module.context, 0);
        let api = context.enter().map_err(|_| Refused)?;
        // SAFETY: the pointer is to a local.
        let status = unsafe { call!(api, cuMemAlloc_v2(&mut address, bytes)) };
        context
            .check_request(status)
            .map(|()| address as usize)
            .map_err(|_| Refused)
    }

    unsafe fn release(&mut self, range: Range<usize>) {
        self.quieten(&range);
        if let Some(pages) = &mut self.pages {
            return pages.release(range);
        }
        // SAFETY: the range is a whole segment, which nothing uses.
        let _ = unsafe {
            call!(
                self.module.context.enter_to_free(),
                cuMemFree_v2(range.start as u64)
            )
        };
    }

    unsafe fn move_pages(&mut self, from: Range<usize>, to: usize) {
        self.quieten(&from);
        if let Some(pages) = &mut self.pages {
            self.module.context.insist(pages.remap(from, to));
        }
    }

    unsafe fn copy(&mut self, from: Range<usize>, to: usize) {
        self.module.context.insist(self.copy_down(from, to));
    }
}
