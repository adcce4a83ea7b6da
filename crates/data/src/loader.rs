//! Cuts a data set into seeded batches.

use std::ops::Range;
use std::sync::Arc;

use plimsoll_tensor::{Error, MicroBatchScope, Rank, Result};

use crate::order::Order;
use crate::prefetch::Prefetch;
use crate::share::Origin;
use crate::{Random, Share};

/// Sets the loader's streams apart from others that are keyed by the same seed.
const LOADER_STREAM: u64 = u64::from_be_bytes(*b"shuffles");
const MAX_WORKERS: usize = 256;

/// Samples that can be made in any order, on any thread.
pub trait Dataset: Send + Sync + 'static {
    /// One item of a batch.
    type Sample: Send + 'static;

    /// The number of samples in an epoch.
    fn len(&self) -> usize;

    /// Whether there are no samples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes sample `index`. A run repeats exactly if all its chance comes from `random`, or from
    /// random tensors, which here go by the same seed, epoch and place.
    fn sample(&self, index: usize, random: &mut Random) -> Result<Self::Sample>;
}

/// Makes batches ahead of their use.
///
/// The order, and each sample's [`Random`], depend only on the seed, the epoch and the place in the
/// epoch. Workers, timing and the batch size do not change them.
///
/// ```
/// use plimsoll_data::{Dataset, Loader, Random};
/// # use plimsoll_tensor::Result;
///
/// struct Squares;
///
/// impl Dataset for Squares {
///     type Sample = usize;
///
///     fn len(&self) -> usize {
///         5
///     }
///
///     fn sample(&self, index: usize, _: &mut Random) -> Result<usize> {
///         Ok(index * index)
///     }
/// }
///
/// let loader = Loader::new(Squares, 3)?;
/// let batches: Vec<_> = loader.epoch(0, 0)?.collect::<Result<_>>()?;
/// assert_eq!(batches, [vec![0, 1, 4], vec![9, 16]]);
/// # Result::<()>::Ok(())
/// ```
#[derive(Debug)]
pub struct Loader<D> {
    dataset: Arc<D>,
    batch_size: usize,
    shuffle: bool,
    holds_no_order: bool,
    is_shared_out: bool,
    seed: u64,
    workers: usize,
}

impl<D: Dataset> Loader<D> {
    /// A loader that does not shuffle, with seed 0 and two workers.
    pub fn new(dataset: D, batch_size: usize) -> Result<Self> {
        if batch_size == 0 {
            return Err(Error::Input("the batch size must be at least 1".into()));
        }
        if dataset.is_empty() {
            return Err(Error::Input("the data set has no samples".into()));
        }
        Ok(Self {
            dataset: Arc::new(dataset),
            batch_size,
            shuffle: false,
            holds_no_order: false,
            is_shared_out: true,
            seed: 0,
            workers: 2,
        })
    }

    /// Whether each epoch has an order of its own.
    #[must_use]
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Shuffles without a table of the order, which takes 8 bytes a sample. The order is another.
    #[must_use]
    pub fn shuffle_lazily(self) -> Self {
        Self {
            shuffle: true,
            holds_no_order: true,
            ..self
        }
    }

    /// Has each of the [shares](Self::shares) hold its whole batch, as padding to the longest sample needs.
    #[must_use]
    pub fn whole_batches(self) -> Self {
        Self {
            is_shared_out: false,
            ..self
        }
    }

    /// The seed of the order and of each sample's random numbers.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many threads make samples, up to 256. With 0 the calling thread makes them on demand.
    #[must_use]
    pub fn workers(self, workers: usize) -> Self {
        let workers = workers.min(MAX_WORKERS);
        Self { workers, ..self }
    }

    /// The data set.
    pub fn dataset(&self) -> &D {
        &self.dataset
    }

    /// The samples in a whole batch.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Batches in an epoch. The last may be short.
    pub fn batches_per_epoch(&self) -> usize {
        self.dataset.len().div_ceil(self.batch_size)
    }

    /// The batches of `epoch` from `first_batch` on, which is 0 unless a run is being resumed.
    pub fn epoch(&self, epoch: u64, first_batch: usize) -> Result<Batches<D::Sample>> {
        self.start(epoch, first_batch, |samples| 0..samples)
            .map(Batches)
    }

    /// The same batches, of which each of several [ranks](Rank) makes only the samples that it
    /// trains on. Only that rank learns of a failed sample, so an error should end the loop: if
    /// it skips the batch, the next step fails on every rank.
    pub fn shares(&self, epoch: u64, first_batch: usize) -> Result<Shares<D::Sample>> {
        match self.is_shared_out {
            true => self.start(epoch, first_batch, |samples| {
                Rank::current().share_of(samples)
            }),
            false => self.start(epoch, first_batch, |samples| 0..samples),
        }
    }

    fn start(&self, epoch: u64, first_batch: usize, cut: Cut) -> Result<Shares<D::Sample>> {
        let batches = self.batches_per_epoch();
        if first_batch > batches {
            return Err(Error::Input(format!(
                "cannot start at batch {first_batch} of an epoch that has {batches}"
            )));
        }
        let len = self.dataset.len();
        let streams = Random::new(self.seed).branch(LOADER_STREAM).branch(epoch);
        let order = Order::new(len, self.shuffle, self.holds_no_order, streams.branch(0));
        let (dataset, streams) = (Arc::clone(&self.dataset), streams.branch(1));
        let size = self.batch_size.min(len);
        let places = first_batch.saturating_mul(size).min(len)..len;
        let [first, whole_batches] = [places.start, places.len() / size];
        let [usual, last] = [size, places.len() % size].map(cut);
        let (ahead, count) = (usual.len(), whole_batches * usual.len() + last.len());
        let make = move |number: usize| {
            // No batch has a larger share than a whole one.
            let (batch, inner) = (number / ahead, number % ahead);
            let share = if batch < whole_batches { &usual } else { &last };
            let place = first + batch * size + share.start + inner;
            let index = order.at(place);
            let mut random = streams.branch(place as u64);
            let (key, samples) = (random.branch(0).bits(), 0..1);
            MicroBatchScope { key, samples }.run(|| dataset.sample(index, &mut random))
        };
        Ok(Shares {
            samples: Prefetch::start(0..count, self.workers, ahead, make),
            samples_left: places.len(),
            batch_size: size,
            cut,
            next: Origin {
                seed: self.seed,
                epoch,
                batch: first_batch,
            },
        })
    }
}

/// Which places to make, of a batch with so many samples.
type Cut = fn(usize) -> Range<usize>;

/// One epoch's batches. Workers stay one batch ahead, or one sample each if that is more.
///
/// A batch with a failed sample gives the first such error, and later batches are unaffected. A
/// panic in the data set continues on the thread that asks for its batch. Dropping this stops the
/// workers, once they have finished the samples in hand.
pub struct Batches<S>(Shares<S>);

impl<S> Iterator for Batches<S> {
    type Item = Result<Vec<S>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map(Share::into_held))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<S> ExactSizeIterator for Batches<S> {}

/// This rank's shares of one epoch's [`Batches`].
pub struct Shares<S> {
    samples: Prefetch<Result<S>>,
    /// On all ranks.
    samples_left: usize,
    batch_size: usize,
    cut: Cut,
    next: Origin,
}

impl<S> Iterator for Shares<S> {
    type Item = Result<Share<S>>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch_size = Some(self.samples_left.min(self.batch_size)).filter(|&size| size > 0)?;
        self.samples_left -= batch_size;
        let (places, origin) = ((self.cut)(batch_size), Some(self.next));
        self.next.batch += 1;
        // Taken whole before looking for errors, so that the next batch starts in its place.
        let held = Vec::from_iter(self.samples.by_ref().take(places.len()));
        Some(held.into_iter().collect::<Result<_>>().map(|held| Share {
            held,
            first_place: places.start,
            batch_size,
            origin,
        }))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.samples_left.div_ceil(self.batch_size);
        (len, Some(len))
    }
}

impl<S> ExactSizeIterator for Shares<S> {}
