//! Where offloaded values lie: a file for the CPU, and pinned host memory for a GPU.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytemuck::cast_slice_mut;
use plimsoll_alloc::OutOfMemory;
use plimsoll_cpu::Cpu;
use plimsoll_cuda::{Gpu, HostBuffer};

use super::Runs;
use super::background::{Direction, Threads, Transfer};
use super::file::OffloadFile;
use crate::device::Backend;
use crate::free::Room;
use crate::storage::Storage;
use crate::transfer::host_vec;
use crate::{Device, DeviceOptions, Error, Layout, Result, Setting, lock, size};

const PAGE: usize = 4096;
/// The bytes of a value that go from a file to a GPU at a time.
const UPLOAD: usize = 8 << 20;

/// What to do where offloading has too little room.
pub fn more_room() -> String {
    let [folder, limit, host] = [
        Setting::OFFLOAD_DIR,
        Setting::OFFLOAD_LIMIT,
        Setting::HOST_LIMIT,
    ];
    format!(
        "choose a smaller model or batch, or give more room with {folder} and {limit} or, for a GPU, {host}"
    )
}

pub(super) struct Store {
    medium: Medium,
    pub(super) threads: Threads,
    limit: usize,
    /// The bytes written, and read.
    moved: [AtomicU64; 2],
    /// The bytes of all slots, and the most that they have been.
    taken: AtomicUsize,
    peak: AtomicUsize,
}

enum Medium {
    File(Arc<OffloadFile>),
    Host {
        limit: usize,
        buffers: Mutex<Buffers>,
    },
}

/// Pinning is slow and steps repeat, so a buffer is kept for the next value of its size.
#[derive(Default)]
pub(super) struct Buffers {
    idle: HashMap<usize, Vec<Slot>>,
    /// The size of all buffers, idle or not.
    bytes: usize,
}

enum Slot {
    File {
        offset: u64,
    },
    Host(HostBuffer),
    /// A place in a [source](super::source), which a dry run lacks.
    Source(Option<(Arc<OffloadFile>, u64)>),
    /// A dry run's, which holds nothing.
    Counted,
}

/// A value's elements in a slot, which goes back to the store when this is dropped.
pub(crate) struct Offloaded {
    store: Arc<Store>,
    slot: Slot,
    slot_size: usize,
    transfer: Option<Transfer>,
}

impl Store {
    pub(super) fn new(backend: &Backend, options: &DeviceOptions) -> Result<Self> {
        let medium = match backend {
            Backend::Cpu(_) => Medium::File(Arc::new(OffloadFile::new(
                options.offload_dir.as_deref(),
                options.dry_run,
            )?)),
            Backend::Cuda(_) => {
                let room = Room::of_host(0);
                let limit =
                    (options.host_limit).map_or(room.ours / 2, |limit| limit.in_bytes(room.total));
                Medium::Host {
                    limit,
                    buffers: Mutex::default(),
                }
            }
        };
        Ok(Self {
            medium,
            threads: Threads::default(),
            limit: options.offload_limit.unwrap_or(usize::MAX),
            moved: Default::default(),
            taken: 0.into(),
            peak: 0.into(),
        })
    }

    pub(super) fn moved(&self) -> [u64; 2] {
        self.moved.each_ref().map(|bytes| bytes.load(Relaxed))
    }

    pub(super) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// The most that it could hold, where that can be told. A file keeps the space that it once took.
    pub(super) fn room(&self, is_dry_run: bool) -> Option<usize> {
        let room = match &self.medium {
            Medium::File(file) => {
                let free = usize::try_from(fs4::available_space(file.folder()).ok()?).ok()?;
                free.saturating_add(if is_dry_run { 0 } else { self.peak() })
            }
            Medium::Host { limit, .. } => *limit,
        };
        Some(room.min(self.limit))
    }

    /// Refuses at once a value that there is no room for, before its tiles fill the disk.
    pub(super) fn check_room(&self, device: &Device, bytes: usize) -> Result<()> {
        let wanted = self.taken.load(Relaxed).saturating_add(bytes);
        match (wanted > self.peak())
            .then(|| self.room(device.is_dry_run()))
            .flatten()
        {
            Some(room) if wanted > room => {
                let error = Error::from(OutOfMemory::system("offloading cannot make up for it"));
                let [bytes, wanted, room] = [bytes, wanted, room].map(size);
                Err(error.context(format_args!("a tensor of {bytes} would make {wanted} offloaded to {self}, which has room for {room}")).advise("fix", more_room()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn offload(self: &Arc<Self>, storage: &Storage) -> Result<Box<Offloaded>> {
        let mut copy = self.take(&storage.device, storage.bytes())?;
        copy.write_runs(&Runs::one(0..storage.bytes()), storage)?;
        Ok(copy)
    }

    pub(super) fn in_source(
        self: &Arc<Self>,
        place: Option<(Arc<OffloadFile>, u64)>,
    ) -> Box<Offloaded> {
        Box::new(Offloaded {
            store: Arc::clone(self),
            slot: Slot::Source(place),
            slot_size: 0,
            transfer: None,
        })
    }

    /// A slot of so many bytes, which hold stale values.
    pub(super) fn take(self: &Arc<Self>, device: &Device, bytes: usize) -> Result<Box<Offloaded>> {
        let mut slot_size = bytes.max(1).next_multiple_of(PAGE);
        if self.taken.load(Relaxed).saturating_add(slot_size) > self.limit {
            let shortage = Error::from(OutOfMemory::system(
                "the device and the offload limit are both full",
            ));
            return Err(shortage.advise(
                "fix",
                format_args!(
                    "raise the offload limit ({}), which is {}",
                    Setting::OFFLOAD_LIMIT,
                    size(self.limit)
                ),
            ));
        }
        let slot = match &self.medium {
            Medium::File(_) if device.is_dry_run() => {
                self.check_room(device, slot_size)?;
                Slot::Counted
            }
            Medium::File(file) => Slot::File {
                offset: file.take(slot_size as u64),
            },
            Medium::Host { limit, buffers } => {
                // Eight sizes to each doubling: few enough to be reused, and little is wasted.
                slot_size = slot_size.next_multiple_of((1 << slot_size.ilog2() >> 3).max(PAGE));
                lock(buffers).take(
                    slot_size,
                    *limit,
                    device.gpu().filter(|_| !device.is_dry_run()),
                )?
            }
        };
        self.peak.fetch_max(
            self.taken.fetch_add(slot_size, Relaxed) + slot_size,
            Relaxed,
        );
        Ok(Box::new(Offloaded {
            store: Arc::clone(self),
            slot,
            slot_size,
            transfer: None,
        }))
    }
}

impl Buffers {
    fn take(&mut self, bytes: usize, limit: usize, gpu: Option<&Gpu>) -> Result<Slot> {
        if let Some(slot) = self.idle.get_mut(&bytes).and_then(Vec::pop) {
            return Ok(slot);
        }
        // Linux would grant the pages, and then kill some process for them.
        let is_free = |held: usize| gpu.is_none() || held + bytes <= Room::of_host(held).usable();
        if self.bytes + bytes > limit || !is_free(self.bytes) {
            self.release_idle();
            if !is_free(self.bytes) {
                return Err(OutOfMemory::system("the device and the host are both full").into());
            }
        }
        if self.bytes + bytes > limit {
            let shortage = Error::from(OutOfMemory::system(
                "the device and the host limit are both full",
            ));
            return Err(shortage.advise(
                "fix",
                format_args!(
                    "raise the host limit ({}), which is {}",
                    Setting::HOST_LIMIT,
                    size(limit)
                ),
            ));
        }
        let pin = || {
            gpu.map_or(Ok(Slot::Counted), |gpu| {
                gpu.host_buffer(bytes).map(Slot::Host)
            })
        };
        let slot = pin().or_else(|_| {
            self.release_idle();
            pin()
        })?;
        self.bytes += bytes;
        Ok(slot)
    }

    fn release_idle(&mut self) {
        self.bytes -= self
            .idle
            .drain()
            .map(|(size, idle)| size * idle.len())
            .sum::<usize>();
    }
}

impl Offloaded {
    pub(super) fn is_read_only(&self) -> bool {
        matches!(self.slot, Slot::Source(_))
    }

    fn in_file(&self) -> Option<(&Arc<OffloadFile>, u64)> {
        match (&self.slot, &self.store.medium) {
            (Slot::File { offset }, Medium::File(file))
            | (Slot::Source(Some((file, offset))), _) => Some((file, *offset)),
            _ => None,
        }
    }

    /// Begins to write or to fetch all of it, on the CPU. The transfer holds `storage` until it is ended.
    pub(super) fn start(&mut self, direction: Direction, storage: Arc<Storage>) {
        self.store.moved[direction as usize].fetch_add(storage.bytes() as u64, Relaxed);
        let slot = self
            .in_file()
            .map(|(file, offset)| (Arc::clone(file), offset));
        self.transfer = Some(self.store.threads.start(direction, storage, slot));
    }

    pub(super) fn is_going(&self, direction: Direction) -> bool {
        self.transfer
            .as_ref()
            .is_some_and(|transfer| transfer.direction == direction)
    }

    pub(super) fn finish(&mut self, direction: Direction) -> Option<Result<Arc<Storage>>> {
        self.transfer
            .take_if(|transfer| transfer.direction == direction)
            .map(Transfer::finish)
    }

    pub(super) fn abandon_fetch(&mut self) {
        self.transfer
            .take_if(|transfer| transfer.direction == Direction::In);
    }

    /// As [`Contents::write`](super::Contents::write).
    pub(super) fn write(
        &mut self,
        window: &Layout,
        buffer: &Storage,
        place: &Layout,
    ) -> Result<()> {
        self.write_runs(&Runs::between([window, place]), buffer)
    }

    /// As [`Contents::read`](super::Contents::read).
    pub(super) fn read(
        &mut self,
        window: &Layout,
        buffer: &mut Storage,
        place: &Layout,
    ) -> Result<()> {
        self.read_runs(&Runs::between([window, place]), buffer)
    }

    pub(super) fn fetch(&mut self, storage: &mut Storage) -> Result<()> {
        self.read_runs(&Runs::one(0..storage.bytes()), storage)
    }

    /// On a GPU one run is only queued, yet `buffer` may be freed at once.
    fn write_runs(&mut self, runs: &Runs, buffer: &Storage) -> Result<()> {
        self.store.moved[0].fetch_add(runs.bytes() as u64, Relaxed);
        match (&mut self.slot, &self.store.medium, buffer.device.backend()) {
            (Slot::File { offset }, Medium::File(file), Backend::Cpu(cpu)) => {
                file.write(cpu, *offset, runs, buffer.pin_on_host().elements().bytes)
            }
            (Slot::Host(host), _, Backend::Cuda(gpu)) if runs.count() > 0 => {
                let (pin, reach) = (buffer.pin_to_copy(), runs.in_buffer(0..runs.count()));
                let span = pin.span().slice(buffer.elements_in(&reach));
                if runs.count() == 1 {
                    return Ok(gpu.copy_to_host(span, host, runs.at(0)[0].start)?);
                }
                let host = host.bytes()?;
                Ok(gpu.read(&[span], |read| {
                    runs.scatter(0..runs.count(), (read[0], reach.start), (host, 0))
                })?)
            }
            _ => Ok(()),
        }
    }

    fn read_runs(&mut self, runs: &Runs, buffer: &mut Storage) -> Result<()> {
        self.store.moved[1].fetch_add(runs.bytes() as u64, Relaxed);
        let (device, reach) = (buffer.device.clone(), runs.in_buffer(0..runs.count()));
        if let Some(place) = self.in_file() {
            return match device.backend() {
                Backend::Cpu(cpu) => place.0.read(
                    cpu,
                    place.1,
                    runs,
                    &mut buffer.pin_on_host_mut().elements().bytes[reach],
                ),
                Backend::Cuda(gpu) => upload(gpu, place, runs, buffer),
            };
        }
        match (&mut self.slot, device.gpu()) {
            (Slot::Host(host), Some(gpu)) if runs.count() > 0 => {
                let pin = buffer.pin_to_copy();
                let span = pin.span().slice(buffer.elements_in(&reach));
                if runs.count() == 1 {
                    return Ok(gpu.copy_to_device(host, runs.at(0)[0].start, span)?);
                }
                let host = host.bytes()?;
                Ok(gpu.upload(span, |bytes| runs.gather(0..runs.count(), (host, 0), bytes))?)
            }
            _ => Ok(()),
        }
    }

    /// Sets the bytes from `start` on, straight from the host.
    pub(crate) fn write_from_host(
        &mut self,
        device: &Device,
        start: usize,
        bytes: &[u8],
    ) -> Result<()> {
        self.store.moved[0].fetch_add(bytes.len() as u64, Relaxed);
        let range = start..start + bytes.len();
        match (&mut self.slot, &self.store.medium, device.backend()) {
            (Slot::File { offset }, Medium::File(file), Backend::Cpu(cpu)) => {
                file.write(cpu, *offset, &Runs::one(range), bytes)?
            }
            (Slot::Host(host), ..) => host.bytes()?[range].copy_from_slice(bytes),
            _ => {}
        }
        Ok(())
    }

    /// Some of the bytes, straight to the host, in words that align them for any type.
    pub(super) fn read_to_host(&mut self, range: Range<usize>) -> Result<Vec<u64>> {
        let count = range.len().div_ceil(size_of::<u64>());
        let mut words = host_vec(count)?;
        words.resize(count, 0);
        let bytes = &mut cast_slice_mut(&mut words)[..range.len()];
        if let Some((file, offset)) = self.in_file() {
            file.read(&Cpu::on_caller(), offset, &Runs::one(range), bytes)?;
        } else if let Slot::Host(buffer) = &mut self.slot {
            bytes.copy_from_slice(&buffer.bytes()?[range]);
        }
        Ok(words)
    }

    pub(super) fn read_ahead(&self, runs: &Runs) {
        if let Some((file, offset)) = self.in_file() {
            file.read_ahead(offset, runs);
        }
    }
}

/// Reads runs of the value at this place in a file, and queues their copies to the card.
fn upload(
    gpu: &Gpu,
    (file, offset): (&Arc<OffloadFile>, u64),
    runs: &Runs,
    buffer: &Storage,
) -> Result<()> {
    let (pin, reach) = (buffer.pin_to_copy(), runs.in_buffer(0..runs.count()));
    let send = |runs: &Runs, to: Range<usize>| {
        let mut read = Ok(());
        let span = pin.span().slice(buffer.elements_in(&to));
        gpu.upload(span, |bytes| {
            read = file.read(&Cpu::on_caller(), offset, runs, bytes)
        })?;
        read
    };
    if runs.count() > 1 {
        return send(runs, reach);
    }
    let first = runs.in_value(0..runs.count()).start;
    (0..reach.len()).step_by(UPLOAD).try_for_each(|start| {
        let part = |from: usize| from + start..from + reach.len().min(start + UPLOAD);
        send(&Runs::one(part(first)), part(reach.start))
    })
}

impl Drop for Offloaded {
    fn drop(&mut self) {
        // The slot must be quiet before another value has it.
        self.transfer = None;
        self.store.taken.fetch_sub(self.slot_size, Relaxed);
        match (
            std::mem::replace(&mut self.slot, Slot::Counted),
            &self.store.medium,
        ) {
            (Slot::File { offset }, Medium::File(file)) => {
                file.give_back(offset, self.slot_size as u64)
            }
            (slot @ (Slot::Host(_) | Slot::Counted), Medium::Host { buffers, .. }) => lock(buffers)
                .idle
                .entry(self.slot_size)
                .or_default()
                .push(slot),
            _ => {}
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.medium {
            Medium::File(file) => write!(out, "a file in {}", file.folder().display()),
            Medium::Host { limit, .. } => write!(out, "at most {} of host memory", size(*limit)),
        }
    }
}
