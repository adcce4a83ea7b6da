//! Bringing evicted values back, on demand and ahead of it.

use std::sync::Arc;

use super::value::{Place, never_computed};
use super::{Contents, Residents, Runs, Value};
use crate::context::may_evict;
use crate::layout::Few;
use crate::storage::Storage;
use crate::{Device, Result, lock};

impl Device {
    /// Brings values into memory, and keeps them there for as long as the result lives.
    pub(crate) fn hold(&self, values: &[&Arc<Value>]) -> Result<Few<Arc<Storage>>> {
        // Dropped values are recomputed while nothing is held, so each needs only the room that it
        // first did. This ends, because no value is dropped twice.
        let mut residents = loop {
            let residents = lock(&self.residency().residents);
            let Some(dropped) = values.iter().find(|value| value.place().sources.is_some()) else {
                break residents;
            };
            drop(residents);
            self.recompute(dropped)?;
        };
        let _present: Few<_> = values
            .iter()
            .map(|value| value.place().storage.clone())
            .collect();
        values.iter().map(|value| residents.fetch(value)).collect()
    }

    /// Computes a dropped value again, and forgets its recipe.
    pub(super) fn recompute(&self, value: &Arc<Value>) -> Result<()> {
        let dropped = {
            let place = value.place();
            place.recipe.clone().zip(place.sources.clone())
        };
        let Some(((recipe, output), sources)) = dropped else {
            return Ok(());
        };
        let job = recipe.job(&sources);
        let (mut outputs, _) = self.compute(&job, Some(recipe.scratch))?;

        let (mut residents, mut place) = (lock(&self.residency().residents), value.place());
        // Another thread may have been quicker.
        if place.sources.take().is_some() {
            place.recipe = None;
            residents.admit(value, &mut place, outputs.swap_remove(output));
            residents.evictions.recomputed_bytes += value.bytes() as u64;
        }
        Ok(())
    }

    /// Records an op's tensors in the order of uses, and asks for what will be needed soon.
    pub(crate) fn note_uses<'a>(&self, op: &str, values: impl IntoIterator<Item = &'a Arc<Value>>) {
        let mut residents = lock(&self.residency().residents);
        for (position, value) in values.into_iter().enumerate() {
            residents.order.note_use(op, position, value);
            let place = value.place();
            // Tiles leave their values offloaded.
            if place.storage.is_none() {
                residents.order.await_use(value, place.uses);
            }
        }
        while let Some(due) = residents.order.next_due() {
            let sources = due.place().sources.clone();
            sources
                .unwrap_or(vec![due])
                .iter()
                .for_each(|value| residents.prefetch(value));
        }
    }
}

impl Residents {
    fn fetch(&mut self, value: &Arc<Value>) -> Result<Arc<Storage>> {
        let usage = match &*value.place() {
            Place {
                storage: Some(storage),
                ..
            } => return Ok(Arc::clone(storage)),
            Place { copy: None, .. } => return Err(never_computed()),
            Place { entry, .. } => entry.usage(),
        };
        let storage = self.reserve(&value.device, value.dtype, value.count, usage)?;
        self.fetch_into(value, storage)
    }

    fn fetch_into(&mut self, value: &Arc<Value>, mut storage: Storage) -> Result<Arc<Storage>> {
        let mut place = value.place();
        place
            .copy
            .as_mut()
            .ok_or_else(never_computed)?
            .fetch(&mut storage)?;
        let storage = Arc::new(storage);
        self.admit(value, &mut place, Contents::InMemory(Arc::clone(&storage)));
        Ok(storage)
    }

    /// A GPU starts the copy, if there is room without evicting or moving. For a file the system is told to
    /// read ahead, which takes none of our memory.
    fn prefetch(&mut self, value: &Arc<Value>) {
        let (device, place) = (&value.device, value.place());
        let Place {
            storage: None,
            copy: Some(copy),
            entry,
            ..
        } = &*place
        else {
            return;
        };
        // One that will be read in tiles is asked for a tile at a time.
        if value.bytes() > device.allocator().limit() {
            return;
        }
        let is_asked_for = if device.gpu().is_none() {
            copy.read_ahead(&Runs::one(0..value.count * value.dtype.size()));
            true
        } else {
            let usage = entry.usage();
            drop(place);
            // A failure here is met again, and reported, by the op that needs the value.
            may_evict()
                && device.allocator().has_vacancy(value.bytes())
                && Storage::reserve(device, value.dtype, value.count, usage)
                    .and_then(|storage| self.fetch_into(value, storage))
                    .is_ok()
        };
        self.evictions.prefetched_bytes += if is_asked_for {
            value.bytes() as u64
        } else {
            0
        };
    }

    fn admit(&mut self, value: &Arc<Value>, place: &mut Place, contents: Contents) {
        place.put(contents);
        if let Some(storage) = &place.storage {
            storage.block.set_usage(place.entry.usage());
            self.add(value);
        }
    }
}
