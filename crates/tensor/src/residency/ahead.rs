//! Writing values out before they are evicted, and fetching them before they are used, by the last
//! pass's order. A failure here is met again, and reported, by the op that cannot do without.

use std::sync::Arc;

use super::background::Direction;
use super::value::Place;
use super::{Residents, Runs, Value};
use crate::{Device, Evictable, lock};

/// How many uses ahead evicted values are asked for: about twenty ops, or fifty of a GPU's quicker ones.
const DISTANCE: u64 = 64;
const GPU_DISTANCE: u64 = 160;
/// No more is asked for once the values on their way in take one part in this many of the limit.
const ARRIVING_PARTS: usize = 8;
/// On a GPU a value counts until it is used, since the host does not know when it has arrived.
/// That share must also have room for one more like the smallest.
const GPU_ARRIVING_PARTS: usize = 6;
/// A larger share of the limit leaves too little time between a value's uses, and would push others out.
const EARLY_PARTS: usize = 32;
/// A smaller value is moved sooner than another thread is woken.
const WORTH_A_THREAD: usize = 64 << 10;

impl Device {
    /// Records an op's tensors in the order of uses, and starts the transfers that will be needed.
    pub(crate) fn note_uses<'a>(&self, op: &str, values: impl IntoIterator<Item = &'a Arc<Value>>) {
        let mut residents = lock(&self.residency().residents);
        for (position, value) in values.into_iter().enumerate() {
            let will_go = residents.order.note_use(op, position, value);
            if !residents.has_evicted {
                continue;
            }
            let place = &mut *value.place();
            if place.storage.is_none() {
                // Tiles leave their values offloaded.
                residents.order.await_use(value, place.uses);
            } else if will_go {
                write_ahead(value, place);
            }
        }
        let distance = self.gpu().map_or(DISTANCE, |_| GPU_DISTANCE);
        while residents.has_room_to_arrive(self)
            && let Some(due) = residents.order.next_due(distance)
        {
            let (sources, uses) = {
                let place = due.place();
                (place.sources.clone(), place.uses)
            };
            residents.spared_within = residents.order.distance(uses);
            sources
                .unwrap_or(vec![due])
                .iter()
                .for_each(|value| residents.prefetch(value));
            residents.spared_within = 0;
        }
    }
}

fn suits_a_thread(value: &Value) -> bool {
    (WORTH_A_THREAD..=value.device.allocator().limit() / EARLY_PARTS).contains(&value.bytes())
}

fn write_ahead(value: &Value, place: &mut Place) {
    let (device, store) = (&value.device, &value.device.residency().store);
    let (Some(storage), None) = (&place.storage, &place.copy) else {
        return;
    };
    if !Evictable::now().includes(place.entry.usage()) {
        return;
    }
    if device.gpu().is_some() {
        // The copy is only queued.
        place.copy = store.offload(storage).ok();
    } else if suits_a_thread(value)
        && let Ok(copy) = store.take(device, storage.bytes())
    {
        place
            .copy
            .insert(copy)
            .start(Direction::Out, Arc::clone(storage));
    }
}

impl Residents {
    fn has_room_to_arrive(&mut self, device: &Device) -> bool {
        let (mut bytes, mut least) = (0, usize::MAX);
        self.arriving.retain(|(value, last_use)| {
            let arriving = value.upgrade().filter(|value| {
                let place = value.place();
                match device.gpu() {
                    Some(_) => place.storage.is_some() && place.uses.last == *last_use,
                    None => place.is_going(Direction::In),
                }
            });
            let size = arriving.map(|value| value.bytes());
            size.inspect(|&size| (bytes, least) = (bytes + size, least.min(size)))
                .is_some()
        });
        let (parts, next) = match device.gpu() {
            Some(_) => (GPU_ARRIVING_PARTS, least),
            None => (ARRIVING_PARTS, 0),
        };
        bytes == 0 || bytes + next < device.allocator().limit() / parts
    }

    fn prefetch(&mut self, value: &Arc<Value>) {
        let (device, bytes, limit) = (
            &value.device,
            value.bytes(),
            value.device.allocator().limit(),
        );
        let (usage, last_use) = match &*value.place() {
            Place {
                storage: None,
                copy: Some(copy),
                entry,
                uses,
                ..
            } if !copy.is_going(Direction::In) => (entry.usage(), uses.last),
            _ => return,
        };
        let may_take_room = Evictable::now() != Evictable::Nothing;
        let is_asked_for = if device.gpu().is_some() {
            // The copy is only queued. A large value takes only room that is there without evicting or moving.
            may_take_room
                && (bytes <= limit / ARRIVING_PARTS || device.allocator().has_vacancy(bytes))
                && self
                    .reserve(device, value.dtype, value.count, usage)
                    .and_then(|storage| self.fetch_into(value, storage))
                    .inspect(|_| self.arriving.push((Arc::downgrade(value), last_use)))
                    .is_ok()
        } else if may_take_room
            && suits_a_thread(value)
            && let Ok(storage) = self.reserve(device, value.dtype, value.count, usage)
            && let Some(copy) = &mut value.place().copy
        {
            copy.start(Direction::In, Arc::new(storage));
            self.arriving.push((Arc::downgrade(value), last_use));
            self.add(value);
            true
        } else {
            // The system's cache takes none of our memory. Tiles ask for what they read themselves.
            let place = value.place();
            let copy = place.copy.as_ref().filter(|_| bytes <= limit);
            copy.inspect(|copy| copy.read_ahead(&Runs::one(0..value.count * value.dtype.size())))
                .is_some()
        };
        self.evictions.prefetched_bytes += if is_asked_for { bytes as u64 } else { 0 };
    }
}
