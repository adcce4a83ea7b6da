use std::ops::Range;
use std::ptr;
use std::time::Duration;

use super::address_space::{Reservation, can_reserve, exhausted, most_reservable};
use super::exit::exit_exhausted;
use super::{host_memory, os};
use crate::error::OutOfMemory;
use crate::source::{Refused, Source};

/// The largest page, which is also the size of a transparent huge page.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// A limit is cut into at least this many pages, where the system's own are small enough.
const PAGES_IN_A_LIMIT: usize = 256;

/// The least address space left for the ordinary heap and thread stacks, where it is short.
const HEADROOM: usize = 128 << 20;

/// Pages move through a buffer of this size on the stack. No system's own page is larger.
const MOVE_STEP: usize = 64 << 10;

pub(crate) fn page_size_under(limit: usize) -> usize {
    let size = (limit / PAGES_IN_A_LIMIT).clamp(os::page_size(), HUGE_PAGE);
    1 << size.ilog2()
}

/// The machine's memory, taken from the system and given back to it page by page.
///
/// Pages are 1/256 of the limit, rounded down to a power of two between the system's page size and
/// 2 MiB. At 2 MiB, Linux is asked for transparent huge pages, and one that is being moved exists
/// twice for that moment.
#[derive(Debug)]
pub struct HostPages {
    /// The whole pages in `_reservation`.
    range: Range<usize>,
    huge: bool,
    _reservation: Reservation,
}

impl HostPages {
    /// Reserves addresses, and no memory, for an allocator with this limit.
    ///
    /// Where addresses are plentiful it takes four times the machine's memory, so that the limit
    /// can be raised later. Under `ulimit -v` it takes no more than `limit`, and leaves a third
    /// of what there is, at least 128 MiB, and at most half: see [`capacity`](Self::capacity). It then
    /// stops glibc from making an arena of 64 MiB for each new thread. Finding out what is left
    /// takes all of it for a moment, so call this before starting threads.
    ///
    /// It also tells glibc to return freed buffers of 1 MiB or more, so that resident memory stays
    /// close to the limit.
    ///
    /// # Errors
    ///
    /// If not even one page can be had.
    pub fn new(limit: usize) -> Result<Self, OutOfMemory> {
        os::return_large_buffers();
        let page = page_size_under(limit);
        let reservation = Reservation::new(addresses_to_take(limit, page) + page);
        let reservation = reservation.ok_or_else(|| exhausted(limit))?;
        let start = reservation.range().start.next_multiple_of(page);
        let capacity = reservation.range().len() - page;
        if capacity == 0 {
            return Err(exhausted(limit));
        }
        Ok(Self {
            range: start..start + capacity,
            huge: page == HUGE_PAGE,
            _reservation: reservation,
        })
    }

    /// The most bytes that this source could supply. It is less than the limit where address
    /// space is short, and usually far more than the machine has.
    pub fn capacity(&self) -> usize {
        self.range.len()
    }

    /// Moves a huge page whole, if the system spares another for that moment. In steps it would
    /// arrive as small pages, with a fault for each, and slow every kernel that later uses them.
    ///
    /// # Safety
    ///
    /// As for [`Source::move_pages`].
    unsafe fn move_huge_page(&self, from: Range<usize>, to: usize) -> bool {
        let is_whole = [from.start, from.end, to].map(|address| address % HUGE_PAGE) == [0; 3];
        // SAFETY: the caller's promise. Two different pages do not overlap.
        unsafe {
            let is_granted =
                self.huge && is_whole && to < from.start && os::commit(to..to + from.len(), true);
            if is_granted {
                pointer(from.start).copy_to_nonoverlapping(pointer(to), from.len());
                os::decommit(from);
            }
            is_granted
        }
    }

    /// Not every system can give a page a new address, so each piece is set aside, given back and
    /// taken again.
    ///
    /// # Safety
    ///
    /// As for [`Source::move_pages`].
    unsafe fn move_in_steps(&self, from: Range<usize>, to: usize) {
        let mut buffer = [0_u8; MOVE_STEP];
        for start in from.clone().step_by(MOVE_STEP) {
            let len = MOVE_STEP.min(from.end - start);
            let target = to + (start - from.start);
            // SAFETY: the caller's promise.
            unsafe {
                pointer(start).copy_to_nonoverlapping(buffer.as_mut_ptr(), len);
                os::decommit(start..start + len);
                self.commit_again(target..target + len);
                pointer(target).copy_from_nonoverlapping(buffer.as_ptr(), len);
            }
        }
    }

    /// Commits pages in place of some that were decommitted a moment ago.
    ///
    /// # Safety
    ///
    /// The pages are in the reservation.
    unsafe fn commit_again(&self, range: Range<usize>) {
        // Only a neighbour that took the memory in that moment can make this fail. A half-moved
        // block cannot be put back without it, so all that is left is to wait for it.
        for _ in 0..1000 {
            // SAFETY: the caller's promise.
            if unsafe { os::commit(range.clone(), self.huge) } {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        exit_exhausted()
    }
}

fn addresses_to_take(limit: usize, page: usize) -> usize {
    let machine = host_memory().total.max(1 << 30);
    let plenty = machine.saturating_mul(4).min(usize::MAX / 8);
    let bytes = if can_reserve(plenty * 4) {
        plenty
    } else {
        os::spare_address_space();
        let wanted = limit.clamp(1, plenty).next_multiple_of(page);
        let left = most_reservable(2 * (wanted + HEADROOM), page);
        wanted.min(left - (left / 3).max(HEADROOM).min(left / 2))
    };
    bytes - bytes % page
}

impl Source for HostPages {
    fn page_size(&self, limit: usize) -> usize {
        page_size_under(limit)
    }

    fn address_range(&self) -> Option<Range<usize>> {
        Some(self.range.clone())
    }

    unsafe fn acquire(&mut self, at: Option<usize>, bytes: usize) -> Result<usize, Refused> {
        let start = at.ok_or(Refused)?;
        // SAFETY: the caller names pages of the reservation.
        let granted = unsafe { os::commit(start..start + bytes, self.huge) };
        granted.then_some(start).ok_or(Refused)
    }

    unsafe fn release(&mut self, range: Range<usize>) {
        // SAFETY: the caller names pages of the reservation that nothing uses.
        unsafe { os::decommit(range) }
    }

    unsafe fn move_pages(&mut self, from: Range<usize>, to: usize) {
        let pieces = from.clone().step_by(HUGE_PAGE);
        for piece in pieces.map(|start| start..from.end.min(start + HUGE_PAGE)) {
            let target = to + (piece.start - from.start);
            // SAFETY: the piece is committed and unused. The target is lower, so it holds only
            // pages that had no memory, or that were given back in this or an earlier round.
            unsafe {
                if !self.move_huge_page(piece.clone(), target) {
                    self.move_in_steps(piece, target);
                }
            }
        }
    }

    unsafe fn copy(&mut self, from: Range<usize>, to: usize) {
        // SAFETY: the caller names committed memory that nothing uses.
        unsafe { pointer(from.start).copy_to(pointer(to), from.len()) }
    }
}

pub(super) fn pointer(address: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address)
}

#[cfg(test)]
mod tests {
    use super::{HUGE_PAGE, HostPages, PAGES_IN_A_LIMIT, Source, pointer};

    #[test]
    fn pages_keep_their_contents_over_any_distance() {
        const LEN: usize = 3 * HUGE_PAGE;
        let expected = Vec::from_iter((0..LEN).map(|place| (place % 251) as u8));
        // Half a huge page is the unit once the limit has been lowered.
        for distance in [HUGE_PAGE / 2, HUGE_PAGE, 2 * HUGE_PAGE, 5 * HUGE_PAGE] {
            let mut pages = HostPages::new(PAGES_IN_A_LIMIT * HUGE_PAGE).unwrap();
            let to = pages.range.start;
            // SAFETY: the pages are in the reservation, and are touched only while acquired.
            let moved = unsafe {
                let from = pages.acquire(Some(to + distance), LEN).unwrap();
                pointer(from).copy_from(expected.as_ptr(), LEN);
                pages.move_pages(from..from + LEN, to);
                std::slice::from_raw_parts(pointer(to), LEN)
            };
            assert!(moved == expected, "over {distance} bytes");
        }
    }
}
