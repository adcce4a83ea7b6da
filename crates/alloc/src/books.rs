//! The state that an allocator and its blocks share behind one lock.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::{Cause, OutOfMemory};
use crate::heap::{Heap, Id};
use crate::trace::Trace;
use crate::usage::Usage;

#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<Books>>);

impl Shared {
    pub fn new(heap: Heap) -> Self {
        Self(Arc::new(Mutex::new(Books {
            heap,
            fault: Fault::Off,
            trace: None,
        })))
    }

    // These two hold the whole of the fast path, so that callers inline only the making of a block.
    pub fn allocate(&self, bytes: usize, usage: Usage) -> Result<Id, OutOfMemory> {
        self.lock().allocate(bytes, usage)
    }

    pub fn free(&self, block: Id, bytes: usize, usage: Usage) {
        self.lock().free(block, bytes, usage);
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Books> {
        // Blocks are dropped while a panic unwinds, and a second panic would abort.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Books {
    pub heap: Heap,
    pub fault: Fault,
    pub trace: Option<Trace>,
}

impl Books {
    #[inline]
    fn allocate(&mut self, bytes: usize, usage: Usage) -> Result<Id, OutOfMemory> {
        let outcome = if self.fault.strikes() {
            Err(Cause::Injected)
        } else {
            self.heap.allocate(bytes, usage)
        };
        let stats = &mut self.heap.stats;
        let block = outcome.map_err(|cause| {
            stats.refusals += 1;
            OutOfMemory::new(bytes, cause, stats)
        })?;
        stats.allocations += 1;
        if let Some(trace) = &mut self.trace {
            trace.allocated(block, bytes);
        }
        Ok(block)
    }

    #[inline]
    fn free(&mut self, block: Id, bytes: usize, usage: Usage) {
        if let Some(trace) = &mut self.trace {
            trace.freed(block);
        }
        self.heap.free(block, bytes, usage);
    }
}

/// An injected shortage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Off,
    /// It begins after this many more requests.
    After(u64),
    Begun,
}

impl Fault {
    /// Counts one request, and says whether to refuse it.
    fn strikes(&mut self) -> bool {
        *self = match *self {
            Fault::Off => return false,
            Fault::After(0) | Fault::Begun => Fault::Begun,
            Fault::After(requests) => Fault::After(requests - 1),
        };
        *self == Fault::Begun
    }
}
