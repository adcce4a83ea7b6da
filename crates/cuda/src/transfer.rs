//! Copies between the host and a card, and their order against the kernels.
//!
//! A copy runs on the stream of its direction, after the kernels queued before it. Later kernels run beside
//! it, unless they touch its addresses: [`Gpu::span`] makes those wait. So a block may be freed, and
//! its memory used again, as soon as its copy is queued.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use crate::api::driver::sys::{self, CUevent, CUevent_flags, CUstream};
use crate::api::{Status, call};
use crate::context::{Context, lock};
use crate::{Error, Format, Gpu, Result, Span};

/// The most pinned memory, and buffers, kept for uploads and reads.
const STAGING_BYTES: usize = 256 << 20;
const STAGING_BUFFERS: usize = 32;
const LEAST_STAGING: usize = 64 << 10;

/// The places of the two directions among the streams of copies.
const TO_DEVICE: usize = 0;
const TO_HOST: usize = 1;

/// One direction's copies that no kernel has waited for, oldest first.
type InFlight = VecDeque<(Range<u64>, Arc<Event>)>;

fn last_touching(copies: &InFlight, ours: &Range<u64>) -> Option<usize> {
    copies
        .iter()
        .rposition(|(theirs, _)| theirs.start < ours.end && ours.start < theirs.end)
}

#[derive(Default)]
pub(crate) struct Transfers {
    in_flight: Mutex<[InFlight; 2]>,
    staging: Mutex<VecDeque<HostBuffer>>,
}

impl Transfers {
    /// Has later kernels wait for any copy that is still reading or writing these addresses.
    pub fn await_copies(&self, context: &Context, addresses: &Range<u64>) -> Result<()> {
        for copies in &mut *lock(&self.in_flight) {
            if let Some(last) = last_touching(copies, addresses) {
                copies[last].1.hold_up(context.compute)?;
                // Copies finish in order, so the kernels now wait for the earlier ones too.
                copies.drain(..=last);
            }
        }
        Ok(())
    }
}

/// A point in a stream.
pub(crate) struct Event {
    context: Arc<Context>,
    handle: CUevent,
}

// SAFETY: the driver's handles may be used from any thread that has bound the context.
unsafe impl Send for Event {}
// SAFETY: the driver's functions are thread-safe.
unsafe impl Sync for Event {}

impl Event {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let (api, mut handle) = (context.enter()?, ptr::null_mut());
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the pointer is to a local.
        context.check_twice(|| unsafe { call!(api, cuEventCreate(&mut handle, flags)) })?;
        Ok(Self {
            context: Arc::clone(context),
            handle,
        })
    }

    pub(crate) fn record(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event and the stream are of this context.
        self.context
            .check(unsafe { call!(self.context.enter()?, cuEventRecord(self.handle, stream)) })
    }

    /// Makes a stream's later work wait for the point last recorded.
    fn hold_up(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event and the stream are of this context.
        self.context.check(unsafe {
            call!(
                self.context.enter()?,
                cuStreamWaitEvent(stream, self.handle, 0)
            )
        })
    }

    pub(crate) fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event is of this context.
        match unsafe { call!(self.context.enter()?, cuEventQuery(self.handle)) } {
            Status {
                code: crate::api::driver::NOT_READY,
                ..
            } => Ok(false),
            status => self.context.check_wait(status).map(|()| true),
        }
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event is of this context.
        self.context
            .check_wait(unsafe { call!(self.context.enter()?, cuEventSynchronize(self.handle)) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the driver keeps what a stream still needs of it.
        let _ = unsafe { call!(self.context.enter_to_free(), cuEventDestroy_v2(self.handle)) };
    }
}

/// Page-locked host memory, which a card reads and writes while it computes.
///
/// Making and dropping one is slow and waits for the card, so keep it for reuse.
pub struct HostBuffer {
    context: Arc<Context>,
    start: *mut u8,
    len: usize,
    last_copy: Option<Arc<Event>>,
}

// SAFETY: it owns its memory, as a `Vec` does.
unsafe impl Send for HostBuffer {}
// SAFETY: its memory is reached only through `&mut self`.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    /// Its size in bytes.
    pub fn capacity(&self) -> usize {
        self.len
    }

    /// Its contents, once its last copy has finished. They are aligned to 256 bytes.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        if let Some(copy) = &self.last_copy {
            copy.wait()?;
        }
        self.last_copy = None;
        // SAFETY: the memory is ours and initialised, and no copy is using it.
        Ok(unsafe { slice::from_raw_parts_mut(self.start, self.len) })
    }

    fn is_idle(&self) -> bool {
        self.last_copy
            .as_ref()
            .is_none_or(|copy| matches!(copy.has_passed(), Ok(true)))
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        let _ = self.bytes();
        // SAFETY: its last copy has finished, or the device has failed and runs nothing.
        let _ = unsafe {
            call!(
                self.context.enter_to_free(),
                cuMemFreeHost(self.start.cast())
            )
        };
    }
}

impl Gpu {
    /// The `len` elements at `address`, for work that is about to be queued. That work will wait
    /// for any copy that is still reading or writing them.
    ///
    /// # Safety
    /// They lie in memory from this GPU's [allocator](Self::allocator), and stay there for `'a`.
    pub unsafe fn span<'a>(&self, address: usize, len: usize, format: Format) -> Result<Span<'a>> {
        let span = Span::new(address as u64, len, format);
        self.await_copies(span).map(|()| span)
    }

    /// Has later kernels wait for any copy that is still reading or writing these elements.
    pub fn await_copies(&self, span: Span) -> Result<()> {
        (self.transfers).await_copies(self.context(), &span.addresses())
    }

    /// As [`span`](Self::span), but it holds up no kernel.
    ///
    /// # Safety
    /// The same, and no kernel gets it before [`await_copies`](Self::await_copies).
    pub unsafe fn span_to_copy<'a>(address: usize, len: usize, format: Format) -> Span<'a> {
        Span::new(address as u64, len, format)
    }

    /// A buffer of at least `bytes` zeros.
    pub fn host_buffer(&self, bytes: usize) -> Result<HostBuffer> {
        let (context, len, mut start) = (self.context(), bytes.max(1), ptr::null_mut());
        let (api, flags) = (context.enter()?, sys::CU_MEMHOSTALLOC_PORTABLE);
        // SAFETY: the pointer is to a local.
        match context.check_request(unsafe { call!(api, cuMemHostAlloc(&mut start, len, flags)) }) {
            Err(Error::OutOfMemory(_)) => Err(Error::OutOfMemory(
                "the system would pin no more host memory",
            )),
            other => other,
        }?;
        let start = start.cast::<u8>();
        // SAFETY: the driver has just given these bytes.
        unsafe { start.write_bytes(0, len) };
        Ok(HostBuffer {
            context: Arc::clone(context),
            start,
            len,
            last_copy: None,
        })
    }

    /// Queues a copy that fills `to` from the bytes at `offset` in a buffer.
    pub fn copy_to_device(&self, from: &mut HostBuffer, offset: usize, to: Span) -> Result<()> {
        let api = self.context().api;
        // SAFETY: both ranges are checked, and the buffer waits for the copy before it is touched.
        self.queue_copy(TO_DEVICE, from, offset, to, |host, stream| unsafe {
            call!(
                api,
                cuMemcpyHtoDAsync_v2(to.address, host.cast(), to.bytes(), stream)
            )
        })
    }

    /// Queues a copy of `from` to the bytes at `offset` in a buffer.
    pub fn copy_to_host(&self, from: Span, to: &mut HostBuffer, offset: usize) -> Result<()> {
        let api = self.context().api;
        // SAFETY: both ranges are checked, and the buffer waits for the copy before it is touched.
        self.queue_copy(TO_HOST, to, offset, from, |host, stream| unsafe {
            call!(
                api,
                cuMemcpyDtoHAsync_v2(host.cast(), from.address, from.bytes(), stream)
            )
        })
    }

    /// Queues a copy into `to` of what `fill` writes, and does not wait for the card.
    pub fn upload(&self, to: Span, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut buffer = self.take_staging(to.bytes())?;
        fill(&mut buffer.bytes()?[..to.bytes()]);
        self.copy_to_device(&mut buffer, 0, to)?;
        self.keep_staging(buffer);
        Ok(())
    }

    /// Waits once for the card, and gives `take` each span's bytes, aligned for any type.
    pub fn read<R>(&self, spans: &[Span], take: impl FnOnce(&[&[u8]]) -> R) -> Result<R> {
        let mut end = 0_usize;
        let place = |span: &Span| {
            let start = end.next_multiple_of(size_of::<u64>());
            end = start + span.bytes();
            start..end
        };
        let places: Vec<_> = spans.iter().map(place).collect();
        let mut buffer = self.take_staging(end)?;
        for (&span, place) in spans.iter().zip(&places) {
            self.copy_to_host(span, &mut buffer, place.start)?;
        }
        let bytes = buffer.bytes()?;
        let stored: Vec<_> = places.into_iter().map(|place| &bytes[place]).collect();
        let result = take(&stored);
        self.keep_staging(buffer);
        Ok(result)
    }

    fn queue_copy(
        &self,
        way: usize,
        buffer: &mut HostBuffer,
        offset: usize,
        span: Span,
        copy: impl FnOnce(*mut u8, CUstream) -> Status,
    ) -> Result<()> {
        let context = self.context();
        assert!(
            Arc::ptr_eq(context, &buffer.context),
            "the buffer is another GPU's"
        );
        assert!(
            offset <= buffer.len && span.bytes() <= buffer.len - offset,
            "the buffer is too small"
        );
        if span.is_empty() {
            return Ok(());
        }
        let (before, after) = (Event::new(context)?, Arc::new(Event::new(context)?));
        // Held throughout, so that the list has the stream's order.
        let mut in_flight = lock(&self.transfers.in_flight);
        while in_flight[way]
            .front()
            .map_or(Ok(false), |(_, copy)| copy.has_passed())?
        {
            in_flight[way].pop_front();
        }
        let (stream, opposite) = (context.copies[way], &in_flight[1 - way]);
        before.record(context.compute)?;
        let on_the_card = last_touching(opposite, &span.addresses()).map(|last| &*opposite[last].1);
        for earlier in [Some(&before), on_the_card, buffer.last_copy.as_deref()]
            .into_iter()
            .flatten()
        {
            earlier.hold_up(stream)?;
        }
        context.check(copy(buffer.start.wrapping_add(offset), stream))?;
        if let Err(error) = after.record(stream) {
            // Nothing could wait for this copy later.
            context.insist(context.wait_for(stream));
            return Err(error);
        }
        buffer.last_copy = Some(Arc::clone(&after));
        in_flight[way].push_back((span.addresses(), after));
        Ok(())
    }

    /// The smallest idle buffer that is large enough, or else a new one while there is room.
    fn take_staging(&self, bytes: usize) -> Result<HostBuffer> {
        let mut staging = lock(&self.transfers.staging);
        let fitting = || (0..staging.len()).filter(|&place| staging[place].len >= bytes);
        let idle = fitting().filter(|&place| staging[place].is_idle());
        let oldest = fitting().next().filter(|_| is_full(&staging, bytes));
        let place = idle.min_by_key(|&place| staging[place].len).or(oldest);
        match place.and_then(|place| staging.remove(place)) {
            Some(buffer) => Ok(buffer),
            None => self.host_buffer(bytes.next_multiple_of(LEAST_STAGING).max(LEAST_STAGING)),
        }
    }

    fn keep_staging(&self, buffer: HostBuffer) {
        let mut staging = lock(&self.transfers.staging);
        if buffer.len <= STAGING_BYTES {
            while is_full(&staging, buffer.len) {
                staging.pop_front();
            }
            staging.push_back(buffer);
        }
    }
}

fn is_full(staging: &VecDeque<HostBuffer>, more: usize) -> bool {
    let kept: usize = staging.iter().map(|buffer| buffer.len).sum();
    staging.len() >= STAGING_BUFFERS || kept + more > STAGING_BYTES
}
