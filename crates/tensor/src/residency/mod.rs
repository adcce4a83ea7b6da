//! Which values are in the device's memory. Under pressure a value is dropped and later recomputed,
//! or offloaded and later fetched, and the code that uses it never knows.
//!
//! Locks are taken in this order: the [`Residents`], a value, that value's sources, then anything
//! else. Dropping a value takes none of the first three.

mod ahead;
mod background;
mod contents;
mod evict;
mod file;
mod folder;
mod limit;
mod offload;
mod order;
mod positioned;
mod rates;
mod recipe;
mod restore;
mod runs;
mod source;
mod value;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;

pub(crate) use contents::Contents;
pub(crate) use limit::Limit;
pub use offload::more_room;
pub(crate) use rates::Rates;
pub(crate) use recipe::Recipe;
pub(crate) use runs::Runs;
pub use source::SourceFile;
pub(crate) use value::{Found, Value};

use plimsoll_alloc::OutOfMemory;

use self::offload::Store;
use self::order::AccessOrder;
use crate::device::Backend;
use crate::ledger::Ledger;
use crate::{Device, DeviceOptions, Result, Usage, context, lock};

/// What a device has done to stay under its limit, since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evictions {
    /// Bytes that were dropped and computed again.
    pub recomputed_bytes: u64,
    /// Bytes written to the offload file, or from a GPU to the host.
    pub offloaded_bytes: u64,
    /// Bytes read back.
    pub fetched_bytes: u64,
    /// Bytes asked for ahead of their use.
    pub prefetched_bytes: u64,
    /// Ops that ran in several tiles.
    pub tiled_ops: u64,
    /// The tiles of those ops.
    pub tiles: u64,
    /// Ops on a GPU that took another algorithm for want of scratch, and so may give other bits.
    pub leaner_algorithms: u64,
}

pub(crate) struct Residency {
    pub(crate) layout_conversions: AtomicU64,
    pub(crate) ledger: Arc<Ledger>,
    /// Held by an op in tiles, which may take all the room.
    pub(crate) tiling: Mutex<()>,
    store: Arc<Store>,
    residents: Mutex<Residents>,
}

struct Residents {
    /// Every value in the device's memory, among some that have since died.
    values: Vec<Weak<Value>>,
    /// The length at which the dead are next cleared out.
    sweep_at: usize,
    /// Those among them that were prefetched, until they are used.
    arriving: Vec<(Weak<Value>, Option<u64>)>,
    order: AccessOrder,
    /// Values that are used this soon stay. Otherwise two prefetches could evict each other for ever.
    spared_within: u64,
    evictions: Evictions,
    /// Since the limit last rose.
    has_evicted: bool,
    /// The last thread to ask for memory while it was short, and whether there has been another.
    asker: Option<ThreadId>,
    is_shared: bool,
    limit: Limit,
}

impl Residency {
    pub(crate) fn new(backend: &Backend, limit: Limit, options: &DeviceOptions) -> Result<Self> {
        Ok(Self {
            layout_conversions: AtomicU64::new(0),
            ledger: Arc::default(),
            tiling: Mutex::default(),
            store: Arc::new(Store::new(backend, options)?),
            residents: Mutex::new(Residents {
                values: Vec::new(),
                sweep_at: 0,
                arriving: Vec::new(),
                order: AccessOrder::default(),
                spared_within: 0,
                evictions: Evictions::default(),
                has_evicted: false,
                asker: None,
                is_shared: false,
                limit,
            }),
        })
    }
}

impl Residents {
    fn add(&mut self, value: &Arc<Value>) {
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| value.strong_count() > 0);
            self.sweep_at = 2 * self.values.len() + 64;
        }
        self.values.push(Arc::downgrade(value));
    }
}

/// What a trainer and its reports ask of a device's memory.
#[derive(Clone, Copy)]
pub struct Memory<'a>(pub &'a Device);

impl Memory<'_> {
    /// The size of all tensors of a kind, whether they are in memory or evicted.
    pub fn bytes_of(self, usage: Usage) -> usize {
        self.0.residency().ledger.now().of(usage)
    }

    /// Where this device offloads to, and the most that it could put there.
    pub fn offload_room(self) -> Option<(String, usize)> {
        let store = &self.0.residency().store;
        Some((store.to_string(), store.room(self.0.is_dry_run())?))
    }

    /// The most that has been offloaded at once.
    pub fn most_offloaded(self) -> usize {
        self.0.residency().store.peak()
    }

    /// Runs `body`, whose ops run out of memory once it has added so many bytes of activations, evicted or not.
    pub fn with_activations_up_to<T>(self, bytes: Option<usize>, body: impl FnOnce() -> T) -> T {
        let most = bytes.map(|bytes| bytes.saturating_add(self.bytes_of(Usage::Activations)));
        context::scoped(|it| &it.most_activations, most, body)
    }

    /// Says that work which repeats, such as a step, starts again here.
    pub fn start_pass(self) {
        let mut residents = lock(&self.0.residency().residents);
        residents.order.start_pass();
        residents.update_limit_if_stale(self.0);
    }

    /// The smallest limit under which `bytes` can be live at once. Memory comes in whole pages,
    /// which on the host grow with the limit.
    pub fn limit_for(self, bytes: usize) -> usize {
        let page = match self.0.gpu() {
            Some(_) => self.0.allocator().stats().page_size,
            None => (bytes / 128).clamp(64 << 10, 2 << 20).next_power_of_two(),
        };
        bytes
            .max(1)
            .checked_next_multiple_of(page)
            .unwrap_or(usize::MAX)
    }

    /// Whether it is a GPU.
    pub fn is_gpu(self) -> bool {
        self.0.gpu().is_some()
    }

    /// How many tensors have been copied or combined in an order other than the one that they lie in.
    pub fn layout_conversions(self) -> u64 {
        self.0
            .residency()
            .layout_conversions
            .load(Ordering::Relaxed)
    }
}

impl Device {
    /// What this device has recomputed and offloaded so far.
    pub fn evictions(&self) -> Evictions {
        let [offloaded_bytes, fetched_bytes] = self.residency().store.moved();
        Evictions {
            offloaded_bytes,
            fetched_bytes,
            ..lock(&self.residency().residents).evictions
        }
    }

    pub(crate) fn check_activations(&self) -> Result<()> {
        match context::get(|it| &it.most_activations) {
            Some(most) if Memory(self).bytes_of(Usage::Activations) > most => {
                Err(OutOfMemory::system("evicting would cost more than halving").into())
            }
            _ => Ok(()),
        }
    }

    /// Whether it has evicted since its limit last rose.
    pub(crate) fn is_evicting(&self) -> bool {
        lock(&self.residency().residents).has_evicted
    }

    pub(crate) fn note_tiles(&self, tiles: usize) {
        if tiles > 1 {
            let evictions = &mut lock(&self.residency().residents).evictions;
            evictions.tiled_ops += 1;
            evictions.tiles += tiles as u64;
        }
    }

    pub(crate) fn note_leaner_algorithm(&self) {
        lock(&self.residency().residents)
            .evictions
            .leaner_algorithms += 1;
    }
}

impl std::ops::Sub for Evictions {
    type Output = Self;

    /// What was done between two readings.
    fn sub(self, earlier: Self) -> Self {
        let since = |count: fn(&Self) -> u64| count(&self).saturating_sub(count(&earlier));
        Self {
            recomputed_bytes: since(|it| it.recomputed_bytes),
            offloaded_bytes: since(|it| it.offloaded_bytes),
            fetched_bytes: since(|it| it.fetched_bytes),
            prefetched_bytes: since(|it| it.prefetched_bytes),
            tiled_ops: since(|it| it.tiled_ops),
            tiles: since(|it| it.tiles),
            leaner_algorithms: since(|it| it.leaner_algorithms),
        }
    }
}
