use std::ops::Range;

/// A source's answer when it has no more memory to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the source of memory refused")]
pub struct Refused;

/// Where an [`Allocator`](crate::Allocator) gets its memory.
///
/// A source is of one of two kinds, as [`address_range`](Self::address_range) says:
///
/// - A **paged** source owns a range of addresses, and puts memory behind whichever pages of it
///   the allocator names. Any page may later be released or moved alone, so a source whose
///   mappings can only be undone whole (CUDA's) makes one mapping for each page.
/// - A **segmented** source hands out separate segments at addresses of its own choice, as
///   `cuMemAlloc` does. No block straddles two of them, and each is released whole.
///
/// Where a method's terms say that nothing is using a range, work that a device has queued may
/// still be. The source waits for that, in [`fence`](Self::fence) or in the method itself.
///
/// The allocator never touches the memory itself, and calls these methods with its lock held.
pub trait Source: Send {
    /// The unit of memory to use under `limit`: a power of two, at least
    /// [`ALIGNMENT`](crate::ALIGNMENT).
    ///
    /// It is asked again when the limit changes. A paged source that then gives a smaller answer
    /// must be able to release the pages it has already supplied in the smaller unit.
    fn page_size(&self, limit: usize) -> usize;

    /// The addresses of a paged source, which never change and exclude zero, or `None` for a
    /// segmented one. Only the whole pages in the range are used. A range longer than the limit
    /// lets the allocator release pages where it would otherwise move blocks.
    fn address_range(&self) -> Option<Range<usize>>;

    /// Supplies `bytes`, a whole number of pages, or nothing. A paged source is told the address
    /// in `at`, and returns it; a segmented one gets `None`, and returns an aligned address.
    ///
    /// # Safety
    ///
    /// The pages at `at` lie in the address range and have no memory behind them.
    unsafe fn acquire(&mut self, at: Option<usize>, bytes: usize) -> Result<usize, Refused>;

    /// Takes back memory.
    ///
    /// # Safety
    ///
    /// `range` is whole acquired pages or one whole segment, and nothing uses it any more.
    unsafe fn release(&mut self, range: Range<usize>);

    /// Gives the pages in `from`, with their contents, the lower address `to`, and takes no more
    /// memory to do it. The two ranges may overlap. A segmented source is never asked.
    ///
    /// # Safety
    ///
    /// `from` is whole acquired pages that nothing is using, and the pages from `to` up to
    /// `from.start` lie in the address range and have no memory behind them.
    unsafe fn move_pages(&mut self, from: Range<usize>, to: usize);

    /// Copies the bytes in `from` to the address `to`. The two ranges may overlap, and then `to`
    /// is the lower. A device may queue the copy, ahead of all later work.
    ///
    /// # Safety
    ///
    /// Both ranges lie in acquired memory that nothing is using.
    unsafe fn copy(&mut self, from: Range<usize>, to: usize);

    /// A chance to wait for all queued work, since a device's kernel outlives the pins taken to launch it.
    /// It is called before memory is released or moved, and before a compaction's first copy.
    fn fence(&mut self) {}
}
