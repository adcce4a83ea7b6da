use std::ops::Range;

use crate::host;
use crate::source::{Refused, Source};

/// The made-up addresses: 64 TiB, or half of a 32-bit space.
const ADDRESSES: Range<usize> = {
    let bits = if usize::BITS > 46 { 46 } else { 31 };
    host::HUGE_PAGE..host::HUGE_PAGE + (1 << bits)
};

/// A source that books bytes and has none, for dry runs and replays.
///
/// It has the page sizes of [`HostPages`](crate::HostPages), so an allocator reserves the same
/// with either. Its addresses must never be read or written.
#[derive(Debug)]
pub struct Counting {
    left: usize,
    segmented: bool,
    page_size: Option<usize>,
    next_segment: usize,
}

impl Counting {
    /// A source that grants everything, up to 64 TiB.
    pub fn new() -> Self {
        Self::with_capacity(ADDRESSES.len())
    }

    /// A source that refuses to have more than `bytes` out at once, as a device of that size would.
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            left: bytes.min(ADDRESSES.len()),
            segmented: false,
            page_size: None,
            next_segment: ADDRESSES.start,
        }
    }

    /// Hands out separate segments instead of pages, as a driver without virtual memory does.
    #[must_use]
    pub fn segmented(mut self) -> Self {
        self.segmented = true;
        self
    }

    /// Has pages of this size under any limit, as a GPU does.
    #[must_use]
    pub fn with_page_size(mut self, bytes: usize) -> Self {
        self.page_size = Some(bytes);
        self
    }
}

impl Default for Counting {
    fn default() -> Self {
        Self::new()
    }
}

impl Source for Counting {
    fn page_size(&self, limit: usize) -> usize {
        self.page_size
            .unwrap_or_else(|| host::page_size_under(limit))
    }

    fn address_range(&self) -> Option<Range<usize>> {
        (!self.segmented).then_some(ADDRESSES)
    }

    unsafe fn acquire(&mut self, at: Option<usize>, bytes: usize) -> Result<usize, Refused> {
        let left = self.left.checked_sub(bytes).ok_or(Refused)?;
        let address = at.unwrap_or(self.next_segment);
        if at.is_none() {
            self.next_segment = address.checked_add(bytes).ok_or(Refused)?;
        }
        self.left = left;
        Ok(address)
    }

    unsafe fn release(&mut self, range: Range<usize>) {
        self.left += range.len();
    }

    unsafe fn move_pages(&mut self, _from: Range<usize>, _to: usize) {}

    unsafe fn copy(&mut self, _from: Range<usize>, _to: usize) {}
}
