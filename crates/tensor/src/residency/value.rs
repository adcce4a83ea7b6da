use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::background::Direction;
use super::offload::Offloaded;
use super::order::Uses;
use super::recipe::Recipe;
use super::{Contents, Runs};
use crate::indices::Bounds;
use crate::ledger::{Entry, booked_size};
use crate::storage::Storage;
use crate::{DType, Device, Error, Layout, Op, RawTensor, Result, Usage, is_rehearsing, lock};

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// The elements behind a tensor and its views, wherever they are just now.
pub(crate) struct Value {
    /// No other value has it. A rehearsal's values, which hold nothing, have none.
    pub(crate) id: Option<u64>,
    pub(crate) device: Device,
    pub(crate) dtype: DType,
    pub(crate) count: usize,
    /// Whether it was born dropped.
    waited: bool,
    /// What the host knows of whole numbers.
    pub(crate) bounds: Mutex<Option<Bounds>>,
    place: Mutex<Place>,
}

pub(super) struct Place {
    /// The elements in the device's memory. A clone of this holds them there.
    pub(super) storage: Option<Arc<Storage>>,
    /// The elements off the device. It outlasts a fetch, so evicting again costs no write.
    pub(super) copy: Option<Box<Offloaded>>,
    /// The op that made them, and which of its outputs they are.
    pub(super) recipe: Option<(Arc<Recipe>, usize)>,
    /// The recipe's inputs, kept alive while the elements are dropped, and only then.
    pub(super) sources: Option<Vec<Arc<Value>>>,
    /// Changes before the elements do, which spoils the recipes that read them.
    pub(super) version: u64,
    pub(super) uses: Uses,
    pub(super) entry: Entry,
}

/// Where a value can be read.
pub(crate) enum Found {
    OnDevice(Arc<Storage>),
    /// The stretch that was asked for, at the start of these words.
    OnHost(Vec<u64>),
    /// It was never computed, and reads as zeros.
    Nowhere,
}

/// A value's elements while an op writes them. Dropping the loan gives them back.
pub(crate) struct Loan<'a> {
    value: &'a Value,
    contents: Option<Contents>,
}

impl Value {
    /// The whole of a dense tensor.
    pub(crate) fn new(
        device: &Device,
        layout: &Layout,
        contents: Contents,
        recipe: Option<(Arc<Recipe>, usize)>,
    ) -> Arc<Self> {
        let (dtype, count) = (layout.dtype(), layout.count());
        let mut place = Place {
            recipe,
            ..Place::on(device, dtype, count)
        };
        let is_in_memory = place.put(contents);
        let value = Self::at(place, device.clone(), dtype, count);
        if is_in_memory {
            lock(&device.residency().residents).add(&value);
        }
        value
    }

    /// A value that is born dropped.
    pub(crate) fn waiting(
        device: &Device,
        layout: &Layout,
        recipe: Arc<Recipe>,
        sources: &[&Arc<Value>],
    ) -> Arc<Self> {
        sources
            .iter()
            .for_each(|source| source.place().recipe = None);
        let place = Place {
            recipe: Some((recipe, 0)),
            sources: Some(sources.iter().copied().cloned().collect()),
            ..Place::on(device, layout.dtype(), layout.count())
        };
        Self::at(place, device.clone(), layout.dtype(), layout.count())
    }

    /// The op that a value still [waits](Self::waiting) for, and its inputs, if `view` is all of it.
    pub(crate) fn awaited(&self, view: &Layout) -> Option<(Arc<dyn Op>, Vec<RawTensor>)> {
        let place = self.waited.then(|| self.place())?;
        let ((recipe, _), sources) = (place.recipe.as_ref()?, place.sources.clone()?);
        let inputs = (sources.into_iter().zip(recipe.layouts.clone()))
            .map(|(value, layout)| RawTensor::new(value, layout));
        (recipe.layouts.last() == Some(view)).then(|| (Arc::clone(&recipe.op), inputs.collect()))
    }

    pub(crate) fn rehearsed(device: &Device, layout: &Layout, entry: Entry) -> Arc<Self> {
        Self::at(
            Place::nowhere(entry),
            device.clone(),
            layout.dtype(),
            layout.count(),
        )
    }

    fn at(place: Place, device: Device, dtype: DType, count: usize) -> Arc<Self> {
        let waited = place.sources.is_some();
        let is_real = waited || place.storage.is_some() || place.copy.is_some();
        Arc::new(Self {
            id: is_real.then(|| NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            device,
            dtype,
            count,
            waited,
            bounds: Mutex::default(),
            place: Mutex::new(place),
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        booked_size(self.dtype, self.count)
    }

    pub(crate) fn usage(&self) -> Usage {
        self.place().entry.usage()
    }

    pub(crate) fn book_as(&self, usage: Usage) {
        let mut place = self.place();
        place.entry.rebook(usage);
        place
            .storage
            .iter()
            .for_each(|storage| storage.block.set_usage(usage));
    }

    /// Readies the value for an update in place, unless something else has it or it lies in a user's file.
    pub(crate) fn claim(self: &Arc<Self>) -> bool {
        // Eviction takes handles only under this lock, and none through a recipe once it is spoilt.
        let _residents = lock(&self.device.residency().residents);
        let mut place = self.place();
        let is_alone = Arc::strong_count(self) == 1
            && !place.copy.as_ref().is_some_and(|copy| copy.is_read_only());
        place.version += u64::from(is_alone);
        is_alone
    }

    /// Ends the value's tie to what it was made from, so that it can only be offloaded.
    pub(crate) fn settle(self: &Arc<Self>) -> Result<()> {
        if is_rehearsing() {
            return Ok(());
        }
        let mut place = self.place();
        if place.sources.is_none() {
            place.recipe = None;
            return Ok(());
        }
        drop(place);
        self.device.recompute(self)
    }

    /// Finds these elements without fetching them, so that saving needs no room on the device.
    pub(crate) fn find(self: &Arc<Self>, span: Range<usize>) -> Result<Found> {
        if self.device.is_dry_run() {
            return Ok(Found::Nowhere);
        }
        self.settle()?;
        let (place, size) = (&mut *self.place(), self.dtype.size());
        match (&place.storage, &mut place.copy) {
            (Some(storage), _) => Ok(Found::OnDevice(Arc::clone(storage))),
            (None, Some(copy)) => copy
                .read_to_host(span.start * size..span.end * size)
                .map(Found::OnHost),
            (None, None) if is_rehearsing() => Ok(Found::Nowhere),
            (None, None) => Err(never_computed()),
        }
    }

    /// The elements, if they are in memory. They stay there while the result lives.
    pub(crate) fn storage(&self) -> Option<Arc<Storage>> {
        self.place().storage.clone()
    }

    /// As [`storage`](Self::storage), once any prefetch of them has ended.
    pub(crate) fn arrive(&self) -> Result<Option<Arc<Storage>>> {
        let place = &mut *self.place();
        if let Some(fetched) = place
            .copy
            .as_mut()
            .and_then(|copy| copy.finish(Direction::In))
        {
            place.storage = Some(fetched?);
        }
        Ok(place.storage.clone())
    }

    /// As [`Contents::read`], for a [settled](Self::settle) value.
    pub(crate) fn read(&self, window: &Layout, buffer: &mut Storage, at: &Layout) -> Result<()> {
        let place = &mut *self.place();
        match (&place.storage, &mut place.copy) {
            (Some(storage), _) => buffer.copy_from(at, storage, window),
            (None, Some(copy)) => copy.read(window, buffer, at),
            (None, None) => Err(never_computed()),
        }
    }

    /// Says that this window will soon be [read](Self::read).
    pub(crate) fn read_ahead(&self, window: &Layout) {
        if let Place {
            storage: None,
            copy: Some(copy),
            ..
        } = &*self.place()
        {
            copy.read_ahead(&Runs::between([window, window]));
        }
    }

    /// Lends a [claimed](Self::claim) value's elements for writing, wherever they lie.
    pub(crate) fn lend(&self) -> Result<Loan<'_>> {
        *lock(&self.bounds) = None;
        let mut place = self.place();
        let (storage, mut copy) = (place.storage.take(), place.copy.take());
        copy.iter_mut().for_each(|copy| copy.abandon_fetch());
        let contents = storage
            .map(Contents::InMemory)
            .or(copy.map(Contents::Offloaded));
        Ok(Loan {
            value: self,
            contents: Some(contents.ok_or_else(never_computed)?),
        })
    }

    pub(super) fn place(&self) -> MutexGuard<'_, Place> {
        lock(&self.place)
    }
}

pub(super) fn never_computed() -> Error {
    Error::Input("this tensor was made in a dry run or a rehearsal, and holds no values; keep no tensor from a closure's first run".into())
}

impl Place {
    pub(super) fn is_going(&self, direction: Direction) -> bool {
        self.copy
            .as_ref()
            .is_some_and(|copy| copy.is_going(direction))
    }

    /// Says whether the elements are in memory.
    pub(super) fn put(&mut self, contents: Contents) -> bool {
        match contents {
            Contents::InMemory(storage) => self.storage = Some(storage),
            Contents::Offloaded(copy) => self.copy = Some(copy),
        }
        self.storage.is_some()
    }

    fn on(device: &Device, dtype: DType, count: usize) -> Self {
        let ledger = &device.residency().ledger;
        Self::nowhere(ledger.enter(booked_size(dtype, count), Usage::Activations, None))
    }

    fn nowhere(entry: Entry) -> Self {
        Self {
            storage: None,
            copy: None,
            recipe: None,
            sources: None,
            version: 0,
            uses: Uses::default(),
            entry,
        }
    }
}

impl Loan<'_> {
    pub(crate) fn contents(&mut self) -> &mut Contents {
        self.contents.as_mut().expect("the loan has not ended")
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.contents
            .take()
            .map(|contents| self.value.place().put(contents));
    }
}
