use std::ops::Range;

use plimsoll_tensor::{Device, Error, Result, is_rehearsing};

use crate::{Batch, Sample};

/// A batch of which this [rank](plimsoll_tensor::Rank) holds only the samples that it trains on.
/// [`Loader::shares`](crate::Loader::shares) makes them. A process that runs alone holds them all.
#[derive(Clone, Debug)]
pub struct Share<S> {
    pub(crate) held: Vec<S>,
    pub(crate) first_place: usize,
    pub(crate) batch_size: usize,
    pub(crate) origin: Option<Origin>,
}

/// A batch's place in all that a loader gives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) seed: u64,
    pub(crate) epoch: u64,
    pub(crate) batch: usize,
}

impl<S> Share<S> {
    /// The samples in the whole batch, on all ranks.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// The samples that are held here. There may be none, except on rank 0.
    pub fn held(&self) -> &[S] {
        &self.held
    }

    /// The same, by value.
    pub fn into_held(self) -> Vec<S> {
        self.held
    }
}

/// A batch that is held whole.
impl<S> From<Vec<S>> for Share<S> {
    fn from(held: Vec<S>) -> Self {
        Self {
            batch_size: held.len(),
            first_place: 0,
            origin: None,
            held,
        }
    }
}

impl<S: Sample> Batch for Share<S> {
    type Piece = S::Stacked;

    fn samples(&self) -> Result<usize> {
        Ok(self.batch_size)
    }

    fn held_places(&self) -> Result<Range<usize>> {
        Ok(self.first_place..self.first_place + self.held.len())
    }

    fn origins(&self) -> Vec<String> {
        let name = |Origin { seed, epoch, batch }| {
            format!("batch {batch} of epoch {epoch} with seed {seed}")
        };
        Vec::from_iter(self.origin.map(name))
    }

    fn piece(&self, places: Range<usize>, device: &Device) -> Result<S::Stacked> {
        let held = self.held_places()?;
        // The whole batch is rehearsed with one of these samples in the place of each that is elsewhere.
        if let Some(first) = self.held.first().filter(|_| is_rehearsing()) {
            let sample = |place: usize| {
                self.held
                    .get(place.wrapping_sub(held.start))
                    .unwrap_or(first)
            };
            return S::stack(&Vec::from_iter(places.map(sample)), device);
        }
        if places.start < held.start || places.end > held.end || places.start > places.end {
            return Err(Error::Shape(format!(
                "this rank holds samples {held:?} of the batch, and not {places:?}"
            )));
        }
        let own = places.start - held.start..places.end - held.start;
        self.held.piece(own, device)
    }
}
