//! Bringing evicted values back.

use std::sync::Arc;

use super::value::{Place, never_computed};
use super::{Contents, Residents, Value};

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
        let present = values
            .iter()
            .map(|value| value.arrive())
            .collect::<Result<Few<_>>>()?;
        if present.iter().all(Option::is_some) {
            return Ok(present.into_iter().flatten().collect());
        }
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

    pub(super) fn fetch_into(
        &mut self,
        value: &Arc<Value>,
        mut storage: Storage,
    ) -> Result<Arc<Storage>> {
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

    fn admit(&mut self, value: &Arc<Value>, place: &mut Place, contents: Contents) {
        place.put(contents);
        if let Some(storage) = &place.storage {
            storage.block.set_usage(place.entry.usage());
            self.add(value);
        }
    }
}
