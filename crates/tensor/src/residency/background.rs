//! Moving whole values to and from the offload file beside compute.
//!
//! Whoever needs a transfer to have ended does what is left of it. So nothing waits in a queue, and what
//! is in memory never depends on how far the threads have come.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, Weak};
use std::thread;

use plimsoll_cpu::Cpu;

use super::Runs;
use super::file::OffloadFile;
use crate::device::Backend;
use crate::storage::Storage;
use crate::{Result, lock};

/// The bytes that a thread moves at a time. Others may have to wait for so many.
const PIECE: usize = 1 << 20;
/// How far ahead of a thread the system is asked to read.
const AHEAD: usize = 4 * PIECE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Out,
    In,
}

/// A thread for each direction, which starts with its first transfer.
#[derive(Default)]
pub(super) struct Threads {
    queues: [OnceLock<Sender<Weak<Shared>>>; 2],
    /// Read while a thread has a block pinned.
    pins: Arc<RwLock<()>>,
}

/// One value on its way. Dropping this abandons it.
pub(super) struct Transfer {
    pub(super) direction: Direction,
    shared: Arc<Shared>,
}

struct Shared {
    is_taken_over: AtomicBool,
    job: Mutex<Option<Job>>,
}

struct Job {
    direction: Direction,
    storage: Arc<Storage>,
    /// The file and the value's place in it, which a dry run lacks.
    slot: Option<(Arc<OffloadFile>, u64)>,
    done: usize,
}

impl Threads {
    /// Storage that comes in must not be shared.
    pub(super) fn start(
        &self,
        direction: Direction,
        storage: Arc<Storage>,
        slot: Option<(Arc<OffloadFile>, u64)>,
    ) -> Transfer {
        let queue = slot
            .is_some()
            .then(|| self.queues[direction as usize].get_or_init(|| self.spawn()));
        let job = Mutex::new(Some(Job {
            direction,
            storage,
            slot,
            done: 0,
        }));
        let shared = Arc::new(Shared {
            is_taken_over: false.into(),
            job,
        });
        // Where the system refuses a thread, all of the transfer is left to its end.
        let _ = queue.map(|queue| queue.send(Arc::downgrade(&shared)));
        Transfer { direction, shared }
    }

    /// Runs `work` while these threads have no block pinned, so that the allocator may move any.
    pub(super) fn paused<T>(
        &self,
        is_needed: impl FnOnce() -> bool,
        work: impl FnOnce() -> T,
    ) -> T {
        let has_begun = self.queues.iter().any(|queue| queue.get().is_some());
        let _pause = (has_begun && is_needed())
            .then(|| self.pins.write().unwrap_or_else(PoisonError::into_inner));
        work()
    }

    fn spawn(&self) -> Sender<Weak<Shared>> {
        let ((queue, transfers), pins) = (channel::<Weak<Shared>>(), Arc::clone(&self.pins));
        let _ = thread::Builder::new()
            .name("plimsoll-offload".into())
            .spawn(move || {
                for shared in transfers.iter().filter_map(|shared| shared.upgrade()) {
                    while !shared.is_taken_over.load(Relaxed)
                    && let Some(job) = &mut *lock(&shared.job)
                    && let _pinning = pins.read()
                    // An error is met again, and reported, by whoever ends the transfer.
                    && job.move_piece().is_ok_and(|has_more| has_more)
                    {}
                }
            });
        queue
    }
}

impl Job {
    fn move_piece(&mut self) -> Result<bool> {
        let (start, len) = (self.done, self.storage.bytes());
        if let (Direction::In, Some((file, offset))) = (self.direction, &self.slot) {
            let unasked = if start == 0 { 0 } else { start + AHEAD - PIECE };
            file.read_ahead(
                *offset,
                &Runs::one(len.min(unasked)..len.min(start + AHEAD)),
            );
        }
        self.advance(start..len.min(start + PIECE), |cpu| cpu.with_at_most(1))?;
        Ok(self.done < len)
    }

    fn advance(&mut self, bytes: Range<usize>, threads: impl FnOnce(&Cpu) -> Cpu) -> Result<()> {
        if let (Some((file, offset)), Backend::Cpu(cpu)) =
            (&self.slot, self.storage.device.backend())
        {
            let (cpu, runs) = (threads(cpu), Runs::one(bytes.clone()));
            match self.direction {
                Direction::Out => file.write(
                    &cpu,
                    *offset,
                    &runs,
                    &self.storage.pin_on_host().elements().bytes[bytes.clone()],
                ),
                Direction::In => {
                    let storage = Arc::get_mut(&mut self.storage).expect("it is not shared");
                    file.read(
                        &cpu,
                        *offset,
                        &runs,
                        &mut storage.pin_on_host_mut().elements().bytes[bytes.clone()],
                    )
                }
            }?;
        }
        self.done = bytes.end;
        Ok(())
    }
}

impl Transfer {
    /// Moves the rest on all threads, and gives the storage back.
    pub(super) fn finish(self) -> Result<Arc<Storage>> {
        let mut job = self.take_over().expect("it has not ended");
        job.advance(job.done..job.storage.bytes(), |cpu| {
            cpu.with_at_most(usize::MAX)
        })?;
        Ok(job.storage)
    }

    fn take_over(&self) -> Option<Job> {
        self.shared.is_taken_over.store(true, Relaxed);
        lock(&self.shared.job).take()
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.take_over();
    }
}
