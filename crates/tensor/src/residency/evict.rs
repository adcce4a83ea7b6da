//! Making room: the value with the lowest cost to bring back ÷ (size × time to its next use) goes
//! first. Costs come from sizes and never from timers, so a dry run makes the same choices.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use plimsoll_alloc::{Cause, OutOfMemory};

use super::background::Direction;
use super::value::Place;
use super::{Rates, Residents, Value};
use crate::context::may_evict;
use crate::ledger::booked_size;
use crate::storage::Storage;
use crate::{DType, Device, Error, Evictable, Result, Usage, lock, notice, size};

/// A round evicts at least one part in this many of what is live, so that rounds are few.
const LEAST_SHARE: usize = 64;

/// Pricing one value takes about as long as remapping this many bytes.
const BYTES_A_LOOK: usize = 512;

/// The fixed cost of any op or transfer, which is why small values stay.
const OVERHEAD_SECONDS: f64 = 10e-6;

enum Way {
    /// It has a copy already.
    Release,
    /// Keep these inputs, and recompute from them.
    Drop(Vec<Arc<Value>>),
    Offload,
}

impl Device {
    /// Books room for `count` elements, evicting other values if that is needed and allowed.
    pub(crate) fn reserve(&self, dtype: DType, count: usize, usage: Usage) -> Result<Storage> {
        lock(&self.residency().residents).reserve(self, dtype, count, usage)
    }

    pub(super) fn announce_eviction(&self) {
        lock(&self.residency().residents).announce(self);
    }

    /// Evicts about `bytes`, if that is allowed, and returns their memory to the system.
    pub(crate) fn give_back(&self, bytes: usize) -> Result<bool> {
        let mut residents = lock(&self.residency().residents);
        let victims = residents.victims(self);
        Ok(!victims.is_empty()
            && residents.evict_cheapest(self, victims, bytes)?
            && self.allocator().release_cache() > 0)
    }
}

impl Residents {
    pub(super) fn reserve(
        &mut self,
        device: &Device,
        dtype: DType,
        count: usize,
        usage: Usage,
    ) -> Result<Storage> {
        self.watch_limit(device, booked_size(dtype, count));
        if self.has_evicted {
            let own = std::thread::current().id();
            self.is_shared |= self.asker.replace(own).is_some_and(|other| other != own);
        }
        if may_evict() {
            self.clear_a_place(device, booked_size(dtype, count));
        }
        loop {
            let may_move = || !device.allocator().has_vacancy(booked_size(dtype, count));
            match device
                .residency()
                .store
                .threads
                .paused(may_move, || Storage::reserve(device, dtype, count, usage))
            {
                Err(Error::OutOfMemory(shortage))
                    if may_evict()
                        && (self.make_room(device, &shortage)?
                            || self.has_limit_fallen(device, &shortage)) => {}
                outcome => return outcome,
            }
        }
    }

    /// While the tensors outgrow the limit, evicts neighbours to make a large block's place. Values
    /// from all over would leave the allocator to remap and compact at nearly every request, which
    /// doubles the cost of evicting. Where this fails, [`make_room`](Self::make_room) takes over.
    fn clear_a_place(&mut self, device: &Device, bytes: usize) {
        let (allocator, is_under_pressure) = (device.allocator(), |limit| {
            device
                .residency()
                .ledger
                .now()
                .total()
                .saturating_add(bytes)
                > limit
        });
        if !self.has_evicted
            || !is_under_pressure(allocator.limit())
            || bytes
                < allocator
                    .stats()
                    .page_size
                    .max(self.values.len() * BYTES_A_LOOK)
            || allocator.has_vacancy(bytes)
        {
            return;
        }
        let address = |value: &Value| {
            value
                .place()
                .storage
                .as_ref()
                .map(|storage| storage.block.pin().address())
        };
        let mut victims = HashMap::with_capacity(self.values.len());
        let priced = self.victims(device).into_iter();
        victims
            .extend(priced.filter_map(|(price, value)| Some((address(&value)?, (price, value)))));
        let chosen = allocator.cheapest_vacancy(bytes, |address| Some(victims.get(&address)?.0));
        let _ = chosen
            .iter()
            .flatten()
            .try_for_each(|address| self.evict(&victims[address].1, true).map(drop));
        self.forget_evicted();
    }

    fn forget_evicted(&mut self) {
        self.values.retain(|value| {
            value
                .upgrade()
                .is_some_and(|value| !value.place().is_evicted())
        });
    }

    /// Whether it freed anything. It leaves everything in place if that could not be enough.
    fn make_room(&mut self, device: &Device, shortage: &OutOfMemory) -> Result<bool> {
        let missing = shortage
            .live
            .saturating_add(shortage.requested)
            .saturating_sub(shortage.limit);
        let wanted = match shortage.cause() {
            Cause::Limit => missing,
            Cause::SourceRefused | Cause::Immovable => shortage.requested,
            _ => return Ok(false),
        };
        let victims = self.victims(device);
        if victims
            .iter()
            .map(|(_, victim)| victim.bytes())
            .sum::<usize>()
            < missing.max(1)
        {
            return Ok(false);
        }
        self.evict_cheapest(device, victims, wanted.max(shortage.live / LEAST_SHARE))
    }

    /// Evicts until more than `wanted` bytes are freed, and says whether any were.
    pub(super) fn evict_cheapest(
        &mut self,
        device: &Device,
        mut victims: Vec<(f64, Arc<Value>)>,
        wanted: usize,
    ) -> Result<bool> {
        self.announce(device);
        let per_byte = |(price, victim): &(f64, Arc<Value>)| price / victim.bytes() as f64;
        // Prices are positive, so their bits are in their order.
        victims.sort_by_cached_key(|victim| per_byte(victim).to_bits());

        let (mut freed, mut failure) = (0, None);
        for (_, victim) in victims {
            if freed > wanted {
                break;
            }
            match self.evict(&victim, failure.is_none()) {
                Ok(bytes) => freed += bytes,
                Err(error) => failure = Some(error),
            }
        }
        self.forget_evicted();
        failure.filter(|_| freed == 0).map_or(Ok(freed > 0), Err)
    }

    /// The values that could go, each with its cost to bring back ÷ the time to its next use.
    pub(super) fn victims(&self, device: &Device) -> Vec<(f64, Arc<Value>)> {
        let priced = self.values.iter().filter_map(|value| {
            let value = value.upgrade().filter(|value| value.count > 0)?;
            let place = value.place();
            let distance = self.order.distance(place.uses);
            (Evictable::now().includes(place.entry.usage()) && distance > self.spared_within)
                .then_some(())?;
            let (_, seconds) = cheapest_way(device, &value, &place, true)?;
            let price = seconds / distance as f64;
            drop(place);
            Some((price, value))
        });
        priced.collect()
    }

    /// Returns the bytes freed. The way is chosen afresh, since each eviction limits the others.
    fn evict(&mut self, value: &Arc<Value>, can_offload: bool) -> Result<usize> {
        let (device, place) = (&value.device, &mut *value.place());
        let Some((way, _)) = cheapest_way(device, value, place, can_offload) else {
            return Ok(0);
        };
        match (way, &place.storage, &mut place.copy) {
            (Way::Drop(sources), ..) => {
                // A source may be offloaded from here on, but never dropped in its turn.
                sources
                    .iter()
                    .for_each(|source| source.place().recipe = None);
                place.sources = Some(sources);
            }
            (_, _, Some(copy)) => {
                copy.abandon_fetch();
                if let Some(Err(error)) = copy.finish(Direction::Out) {
                    place.copy = None;
                    return Err(error);
                }
            }
            (_, Some(storage), None) => {
                place.copy = Some(device.residency().store.offload(storage)?)
            }
            (_, None, None) => return Ok(0),
        }
        if place.copy.is_some() {
            self.order.note_offload(place.uses);
        }
        place.storage = None;
        self.order.await_use(value, place.uses);
        Ok(value.bytes())
    }

    fn announce(&mut self, device: &Device) {
        if !std::mem::replace(&mut self.has_evicted, true) {
            notice!(
                warn,
                "out of memory with {} in use and nothing to gain by halving; from here on ops that do not fit are tiled, and tensors are recomputed, or offloaded to {}",
                size(device.allocator().stats().live),
                device.residency().store
            );
        }
    }
}

impl Place {
    fn is_evicted(&self) -> bool {
        self.storage.is_none()
            && !self.is_going(Direction::In)
            && (self.copy.is_some() || self.sources.is_some())
    }
}

/// How to evict a value that is in memory and not held, and the seconds that it will cost.
fn cheapest_way(
    device: &Device,
    value: &Value,
    place: &Place,
    can_offload: bool,
) -> Option<(Way, f64)> {
    let holders = 1 + usize::from(place.is_going(Direction::Out));
    let is_free = |storage| Arc::strong_count(storage) == holders;
    place
        .storage
        .as_ref()
        .map_or(place.is_going(Direction::In), is_free)
        .then_some(())?;
    let (rates, bytes) = (Rates::of(device), value.bytes() as f64);
    let fetch = OVERHEAD_SECONDS + bytes / rates.fetch_bytes;
    if place.copy.is_some() {
        return Some((Way::Release, fetch));
    }
    let offload = if can_offload {
        fetch + OVERHEAD_SECONDS + bytes / rates.offload_bytes
    } else {
        f64::INFINITY
    };
    let recompute = place.recipe.as_ref().and_then(|(recipe, _)| {
        let seconds = OVERHEAD_SECONDS
            + (recipe.flops as f64 / rates.flops).max(recipe.traffic() / rates.memory_bytes);
        Some((
            Way::Drop((seconds < offload).then(|| recipe.sources())??),
            seconds,
        ))
    });
    recompute.or(can_offload.then_some((Way::Offload, offload)))
}
