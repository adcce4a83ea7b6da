//! Sums over the cards of several processes, through NCCL.

use std::ffi::CStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{ptr, thread};

use crate::api::nccl::{Api, Communicator, FLOAT32, SUM, UniqueId};
use crate::api::{Status, call};
use crate::context::{Context, lock};
use crate::transfer::Event;
use crate::{Error, Gpu, Installed, Library, Result, Span};

const PAUSE: Duration = Duration::from_micros(50);

/// One card's end of an NCCL communicator. NCCL's own buffers are outside every allocator.
///
/// Dropping it leaves the communicator open, since closing one can wait for the other ranks. Joining
/// and summing can too, so the caller needs a deadline on another thread.
pub struct Nccl {
    api: Api,
    context: Arc<Context>,
    installed: Installed,
    /// Null before joining, and after a failure.
    handle: Mutex<Communicator>,
}

// SAFETY: a communicator may move between threads that have bound its context.
unsafe impl Send for Nccl {}
// SAFETY: the communicator is used only under its lock.
unsafe impl Sync for Nccl {}

impl Nccl {
    /// Loads the library, which takes nothing from the card and reaches no other process.
    pub fn load(gpu: &Gpu) -> Result<Self> {
        if cfg!(not(target_os = "linux")) {
            return Err(Error::Unavailable("NCCL runs only on Linux".into()));
        }
        let (api, path) = Library::Nccl.find(gpu.card().target, |library, path| {
            // SAFETY: the library is NCCL.
            Ok((unsafe { Api::load(library) }?, path.to_owned()))
        })?;
        let mut number = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(api, ncclGetVersion(&mut number)) }.result()?;
        let version = format!(
            "{}.{}.{}",
            number / 10_000,
            number / 100 % 100,
            number % 100
        );
        Ok(Self {
            api,
            context: Arc::clone(gpu.context()),
            installed: Installed { path, version },
            handle: Mutex::new(ptr::null_mut()),
        })
    }

    /// The copy that was loaded.
    pub fn installed(&self) -> &Installed {
        &self.installed
    }

    /// The name of a new communicator. One rank makes it, and hands it to the others.
    pub fn new_id(&self) -> Result<Vec<u8>> {
        let mut id = UniqueId([0; _]);
        // SAFETY: the pointer is to a local.
        self.check(unsafe { call!(self.api, ncclGetUniqueId(&mut id)) })?;
        Ok(id.0.into())
    }

    /// Returns once all `count` ranks have called it with this `id`.
    pub fn join(&mut self, id: &[u8], rank: usize, count: usize) -> Result<()> {
        let id = UniqueId(id.try_into().expect("the id comes from new_id"));
        let (mut handle, [rank, count]) = (ptr::null_mut(), [rank, count].map(|n| n as i32));
        self.context.enter()?;
        // SAFETY: the pointer is to a local.
        self.check(unsafe { call!(self.api, ncclCommInitRank(&mut handle, count, id, rank)) })?;
        *lock(&self.handle) = handle;
        // The communicator outlives this value, and its context must too.
        std::mem::forget(Arc::clone(&self.context));
        Ok(())
    }

    /// Replaces `values` with their sum over the ranks, and waits for that. Every rank must be about
    /// to call it, with nothing else queued. After an error the communicator is closed.
    pub fn sum(&self, values: Span) -> Result<()> {
        values.expect(&[values.len()]);
        let handle = &mut *lock(&self.handle);
        if handle.is_null() {
            return Err(Error::Nccl("its communicator is closed".into()));
        }
        self.sum_on(*handle, values)
            .inspect_err(|_| self.abort(handle))
    }

    fn sum_on(&self, handle: Communicator, values: Span) -> Result<()> {
        let (done, stream) = (Event::new(&self.context)?, self.context.compute);
        let (start, len) = (values.pointer(), values.len());
        // SAFETY: the communicator is open, and the span stays put until the sum ends or is aborted.
        self.check(unsafe {
            call!(
                self.api,
                ncclAllReduce(start, start, len, FLOAT32, SUM, handle, stream)
            )
        })?;
        done.record(stream)?;
        // Waiting for the stream would miss the errors that NCCL reports later.
        loop {
            let (is_done, mut code) = (done.has_passed()?, 0);
            // SAFETY: the communicator is open, and the pointer is to a local.
            self.check(unsafe { call!(self.api, ncclCommGetAsyncError(handle, &mut code)) })?;
            let call = "ncclAllReduce";
            self.check(Status { call, code })?;
            if is_done {
                return Ok(());
            }
            thread::sleep(PAUSE);
        }
    }

    fn check(&self, Status { call, code }: Status) -> Result<()> {
        let meaning = match code {
            0 => return Ok(()),
            1 => "a CUDA call failed, as when the card is too full for NCCL's own buffers",
            2 => "the network, shared memory or the host's memory failed",
            5 => "it was misused, as when two ranks share one GPU",
            6 => "another rank has failed",
            _ => "it met an error",
        };
        // SAFETY: the argument is unused, and the result is a C string that NCCL keeps.
        let detail = unsafe { CStr::from_ptr((self.api.ncclGetLastError)(ptr::null_mut())) };
        Err(Error::Nccl(format!(
            "{meaning} ({call}, status {code}, {detail:?}); NCCL_DEBUG=WARN says more"
        )))
    }

    /// Unlike destroying it, this ends a kernel that waits for another rank.
    fn abort(&self, handle: &mut Communicator) {
        if !handle.is_null() {
            self.context.enter_to_free();
            // SAFETY: the communicator is open, and is forgotten here.
            let _ = unsafe { call!(self.api, ncclCommAbort(std::mem::take(handle))) };
        }
    }
}
