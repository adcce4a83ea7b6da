use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::books::Shared;
use crate::heap::Id;
use crate::usage::Usage;

/// Bytes from an [`Allocator`](crate::Allocator), freed on drop. They may move unless pinned.
///
/// A new block's bytes are zero or stale; on the host they are never uninitialised.
pub struct Block {
    shared: Shared,
    id: Id,
    len: usize,
    /// A place in [`Usage::ALL`], changed only under the lock. It is kept here so that a free
    /// need not look the block up.
    usage: AtomicU8,
}

impl Block {
    #[inline]
    pub(crate) fn new(shared: Shared, id: Id, len: usize, usage: Usage) -> Self {
        Self {
            shared,
            id,
            len,
            usage: AtomicU8::new(usage as u8),
        }
    }

    /// The number of bytes that was asked for.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the block has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What the block is booked as.
    #[inline]
    pub fn usage(&self) -> Usage {
        Usage::ALL[usize::from(self.usage.load(Relaxed))]
    }

    /// Books the block as something else.
    pub fn set_usage(&self, usage: Usage) {
        let mut books = self.shared.lock();
        books.heap.rebook(self.id, self.usage(), usage);
        self.usage.store(usage as u8, Relaxed);
    }

    /// Holds the block in place, first waiting for any compaction under way. A block can have many
    /// pins at once, from any threads.
    pub fn pin(&self) -> Pinned<'_> {
        Pinned {
            block: self,
            address: self.shared.lock().heap.pin(self.id),
        }
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        self.shared.free(self.id, self.len, self.usage());
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block")
            .field("len", &self.len)
            .field("usage", &self.usage())
            .finish()
    }
}

/// A guard that keeps a [`Block`] from moving.
#[derive(Debug)]
pub struct Pinned<'a> {
    block: &'a Block,
    address: usize,
}

impl Pinned<'_> {
    /// Where the block lies while this guard lives: aligned and not zero, even for an empty block.
    ///
    /// For host memory, [`std::ptr::with_exposed_provenance_mut`] makes it a pointer.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        self.block.shared.lock().heap.unpin(self.block.id);
    }
}
