//! Where offloaded values lie: a file for the CPU, and pinned host memory for a GPU.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::{cast_slice, cast_slice_mut};
use plimsoll_alloc::{OutOfMemory, host_memory};
use plimsoll_cuda::{Gpu, HostBuffer};

use super::file::OffloadFile;
use crate::device::Backend;
use crate::storage::Storage;
use crate::transfer::host_vec;
use crate::{DeviceOptions, Element, Error, Result, lock, size};

const LEAST_SLOT: usize = 4096;

pub(super) struct Store {
    medium: Medium,
    slots: Mutex<Slots>,
}

enum Medium {
    File(OffloadFile),
    Host { limit: usize },
}

/// Steps repeat, so a slot is kept for the next value of its size.
#[derive(Default)]
struct Slots {
    idle: HashMap<usize, Vec<Slot>>,
    /// The size of all slots, idle or not.
    bytes: u64,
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
        let medium = match backend {
            Backend::Cpu(_) => Medium::File(OffloadFile::new(
                options.offload_dir.as_deref(),
                options.dry_run,
            )?),
            Backend::Cuda(_) => {
                let memory = host_memory();
                Medium::Host {
                    limit: options
                        .host_limit
                        .map_or(memory.available / 2, |limit| limit.in_bytes(memory.total)),
                }
            }
        };
        Ok(Self {
            medium,
            slots: Mutex::default(),
        })
    }

    pub(super) fn offload(self: &Arc<Self>, storage: &Storage) -> Result<Offloaded> {
        // Eight sizes to each doubling: few enough to be reused, and at most an eighth is wasted.
        let bytes = (storage.count * storage.dtype.size()).max(LEAST_SLOT);
        let slot_size = bytes.next_multiple_of((1 << bytes.ilog2() >> 3).max(LEAST_SLOT));
        let gpu = storage.device.gpu();
        let slot = self.take_slot(slot_size, gpu, storage.device.is_dry_run())?;
        let mut copy = Offloaded {
            store: Arc::clone(self),
            slot,
            slot_size,
        };
        copy.write(storage)?;
        Ok(copy)
    }

    fn take_slot(&self, slot_size: usize, gpu: Option<&Gpu>, is_dry_run: bool) -> Result<Slot> {
        let mut slots = lock(&self.slots);
        if let Some(slot) = slots.idle.get_mut(&slot_size).and_then(Vec::pop) {
            return Ok(slot);
        }
        if let Medium::Host { limit } = self.medium {
            slots.make_room(slot_size, limit)?;
        }
        let slot = match gpu {
            _ if is_dry_run => Slot::Counted,
            Some(gpu) => Slot::Host(gpu.host_buffer(slot_size)?),
            None => Slot::File {
                offset: slots.bytes,
            },
        };
        slots.bytes += slot_size as u64;
        Ok(slot)
    }
}

impl Slots {
    fn make_room(&mut self, slot_size: usize, limit: usize) -> Result<()> {
        let fits = |slots: &Self| slots.bytes + slot_size as u64 <= limit as u64;
        if !fits(self) {
            self.bytes -= self
                .idle
                .drain()
                .map(|(size, idle)| (size * idle.len()) as u64)
                .sum::<u64>();
        }
        if fits(self) {
            return Ok(());
        }
        let shortage = Error::from(OutOfMemory::system(
            "the device and the host limit are both full",
        ));
        Err(shortage.advise(
            "fix",
            format_args!(
                "raise the host limit (--host-limit), which is {}",
                size(limit)
            ),
        ))
    }
}

impl Offloaded {
    /// Replaces the contents. On a GPU this only queues the copy, yet `storage` may be freed at once.
    pub(super) fn write(&mut self, storage: &Storage) -> Result<()> {
        match (&mut self.slot, &self.store.medium, storage.device.gpu()) {
            (Slot::File { offset }, Medium::File(file), _) => {
                file.write(*offset, cast_slice(&storage.pin_on_host::<f32>()))
            }
            (Slot::Host(buffer), _, Some(gpu)) => {
                Ok(gpu.copy_to_host(storage.pin_on_gpu()?.span(), buffer, 0)?)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn fetch(&mut self, storage: &mut Storage) -> Result<()> {
        let device = storage.device.clone();
        match (&mut self.slot, &self.store.medium, device.gpu()) {
            (Slot::File { offset }, Medium::File(file), _) => file.read(
                *offset,
                cast_slice_mut(&mut storage.pin_on_host_mut::<f32>()),
            ),
            (Slot::Host(buffer), _, Some(gpu)) => {
                Ok(gpu.copy_to_device(buffer, 0, storage.pin_on_gpu()?.span())?)
            }
            _ => Ok(()),
        }
    }

    /// Some of the elements, straight to the host.
    pub(super) fn read<T: Element>(&mut self, span: Range<usize>) -> Result<Vec<T>> {
        let mut elements = host_vec(span.len())?;
        elements.resize(span.len(), T::default());
        let (start, bytes) = (
            span.start * size_of::<T>(),
            cast_slice_mut::<T, u8>(&mut elements),
        );
        match (&mut self.slot, &self.store.medium) {
            (Slot::File { offset }, Medium::File(file)) => {
                file.read(*offset + start as u64, bytes)?
            }
            (Slot::Host(buffer), _) => {
                bytes.copy_from_slice(&buffer.bytes()?[start..start + bytes.len()])
            }
            _ => {}
        }
        Ok(elements)
    }

    pub(super) fn read_ahead(&self) {
        if let (Slot::File { offset }, Medium::File(file)) = (&self.slot, &self.store.medium) {
            file.read_ahead(*offset, self.slot_size as u64);
        }
    }
}

impl Drop for Offloaded {
    fn drop(&mut self) {
        let slot = std::mem::replace(&mut self.slot, Slot::Counted);
        lock(&self.store.slots)
            .idle
            .entry(self.slot_size)
            .or_default()
            .push(slot);
    }
}

impl fmt::Display for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.medium {
            Medium::File(file) => write!(out, "a file in {}", file.folder().display()),
            Medium::Host { limit } => write!(out, "at most {} of host memory", size(*limit)),
        }
    }
}
