//! Where offloaded values lie: a file for the CPU, and pinned host memory for a GPU.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::cast_slice_mut;
use plimsoll_alloc::OutOfMemory;
use plimsoll_cuda::{Gpu, HostBuffer};

use super::file::OffloadFile;
use crate::device::Backend;
use crate::free::Room;
use crate::storage::Storage;
use crate::transfer::host_vec;
use crate::{Device, DeviceOptions, Error, Result, lock, size};

const PAGE: usize = 4096;

pub(super) enum Store {
    File(OffloadFile),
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
    /// A dry run's, which holds nothing.
    Counted,
}

/// A value's elements in a slot, which goes back to the store when this is dropped.
pub(super) struct Offloaded {
    store: Arc<Store>,
    slot: Slot,
    slot_size: usize,
}

impl Store {
    pub(super) fn new(backend: &Backend, options: &DeviceOptions) -> Result<Self> {
        Ok(match backend {
            Backend::Cpu(_) => Self::File(OffloadFile::new(
                options.offload_dir.as_deref(),
                options.dry_run,
            )?),
            Backend::Cuda(_) => {
                let room = Room::of_host(0);
                let limit =
                    (options.host_limit).map_or(room.ours / 2, |limit| limit.in_bytes(room.total));
                Self::Host {
                    limit,
                    buffers: Mutex::default(),
                }
            }
        })
    }

    /// The most that it could still take, where that can be told.
    pub(super) fn room(&self) -> Option<usize> {
        match self {
            Self::File(file) => fs4::available_space(file.folder()).ok()?.try_into().ok(),
            Self::Host { limit, .. } => Some(*limit),
        }
    }

    pub(super) fn offload(self: &Arc<Self>, storage: &Storage) -> Result<Offloaded> {
        let (device, mut slot_size) = (
            &storage.device,
            (storage.count * storage.dtype.size()).next_multiple_of(PAGE),
        );
        let slot = match &**self {
            Self::File(_) if device.is_dry_run() => Slot::Counted,
            Self::File(file) => Slot::File {
                offset: file.take(slot_size as u64),
            },
            Self::Host { limit, buffers } => {
                // Eight sizes to each doubling: few enough to be reused, and little is wasted.
                slot_size = slot_size.next_multiple_of((1 << slot_size.ilog2() >> 3).max(PAGE));
                lock(buffers).take(
                    slot_size,
                    *limit,
                    device.gpu().filter(|_| !device.is_dry_run()),
                )?
            }
        };
        let mut copy = Offloaded {
            store: Arc::clone(self),
            slot,
            slot_size,
        };
        copy.write(storage)?;
        Ok(copy)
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
                    "raise the host limit (--host-limit), which is {}",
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
    /// Replaces the contents. On a GPU this only queues the copy, yet `storage` may be freed at once.
    pub(super) fn write(&mut self, storage: &Storage) -> Result<()> {
        match (&mut self.slot, &*self.store, storage.device.backend()) {
            (Slot::File { offset }, Store::File(file), Backend::Cpu(cpu)) => {
                file.write(cpu, *offset, storage.pin_on_host().elements().bytes)
            }
            (Slot::Host(buffer), _, Backend::Cuda(gpu)) => {
                Ok(gpu.copy_to_host(storage.pin_on_gpu()?.span(), buffer, 0)?)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn fetch(&mut self, storage: &mut Storage) -> Result<()> {
        let device = storage.device.clone();
        match (&mut self.slot, &*self.store, device.backend()) {
            (Slot::File { offset }, Store::File(file), Backend::Cpu(cpu)) => {
                file.read(cpu, *offset, storage.pin_on_host_mut().elements().bytes)
            }
            (Slot::Host(buffer), _, Backend::Cuda(gpu)) => {
                Ok(gpu.copy_to_device(buffer, 0, storage.pin_on_gpu()?.span())?)
            }
            _ => Ok(()),
        }
    }

    /// Some of the bytes, straight to the host, in words that align them for any type.
    pub(super) fn read(&mut self, device: &Device, range: Range<usize>) -> Result<Vec<u64>> {
        let count = range.len().div_ceil(size_of::<u64>());
        let mut words = host_vec(count)?;
        words.resize(count, 0);
        let (start, bytes) = (range.start, &mut cast_slice_mut(&mut words)[..range.len()]);
        match (&mut self.slot, &*self.store, device.backend()) {
            (Slot::File { offset }, Store::File(file), Backend::Cpu(cpu)) => {
                file.read(cpu, *offset + start as u64, bytes)?
            }
            (Slot::Host(buffer), ..) => bytes.copy_from_slice(&buffer.bytes()?[range]),
            _ => {}
        }
        Ok(words)
    }

    pub(super) fn read_ahead(&self) {
        if let (Slot::File { offset }, Store::File(file)) = (&self.slot, &*self.store) {
            file.read_ahead(*offset, self.slot_size);
        }
    }
}

impl Drop for Offloaded {
    fn drop(&mut self) {
        match (
            std::mem::replace(&mut self.slot, Slot::Counted),
            &*self.store,
        ) {
            (Slot::File { offset }, Store::File(file)) => {
                file.give_back(offset, self.slot_size as u64)
            }
            (slot, Store::Host { buffers, .. }) => lock(buffers)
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
        match self {
            Self::File(file) => write!(out, "a file in {}", file.folder().display()),
            Self::Host { limit, .. } => write!(out, "at most {} of host memory", size(*limit)),
        }
    }
}
