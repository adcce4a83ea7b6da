use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use plimsoll_data::{Dataset, Loader, Random, from_fn};
use plimsoll_tensor::{Error, Result};

/// Each sample is its index and a random number.
fn draws(len: usize, batch_size: usize) -> Result<Loader<impl Dataset<Sample = (usize, usize)>>> {
    let sample = |index, random: &mut Random| {
        thread::sleep(Duration::from_micros(index as u64 % 3 * 200));
        Ok((index, random.below(1_000_000)))
    };
    Loader::new(from_fn(len, sample), batch_size)
}

fn batches<D: Dataset>(loader: &Loader<D>, epoch: u64, first: usize) -> Vec<Vec<D::Sample>> {
    let batches = loader.epoch(epoch, first).unwrap();
    assert_eq!(batches.len(), loader.batches_per_epoch() - first);
    batches.map(Result::unwrap).collect()
}

#[test]
fn workers_batch_size_and_resuming_do_not_change_the_samples() {
    let loader = |batch_size| draws(23, batch_size).unwrap().shuffle(true).seed(7);
    let expected = batches(&loader(5).workers(0), 2, 0);
    assert_eq!(
        Vec::from_iter(expected.iter().map(Vec::len)),
        [5, 5, 5, 5, 3]
    );
    for (workers, first) in [(1, 0), (3, 2), (0, 4), (100, 1), (2, 5)] {
        let found = batches(&loader(5).workers(workers), 2, first);
        assert_eq!(found, expected[first..]);
    }
    assert_eq!(batches(&loader(usize::MAX), 2, 0), [expected.concat()]);
}

#[test]
fn each_seed_and_epoch_has_its_own_order_and_numbers() {
    let epoch = |shuffle, seed, epoch| -> (Vec<_>, Vec<_>) {
        let loader = draws(20, 4).unwrap().shuffle(shuffle).seed(seed);
        batches(&loader, epoch, 0).into_iter().flatten().unzip()
    };
    let (mut order, mut numbers) = epoch(true, 0, 0);
    for (other_order, other_numbers) in [epoch(true, 1, 0), epoch(true, 0, 1)] {
        assert_ne!(order, other_order);
        numbers.extend(other_numbers);
    }
    numbers.sort_unstable();
    numbers.dedup();
    assert_eq!(numbers.len(), 60);
    order.sort_unstable();
    assert_eq!(order, Vec::from_iter(0..20));
    assert_eq!(epoch(false, 1, 1).0, order);
}

/// A checkpoint holds only the seed and the place, so these may never change.
#[test]
fn the_streams_are_the_same_in_every_version() {
    let loader = draws(4, 4).unwrap().shuffle(true).seed(1);
    assert_eq!(
        batches(&loader, 2, 0)[0],
        [(3, 262_382), (0, 711_976), (2, 780_688), (1, 556_249)]
    );
}

#[test]
fn random_numbers_are_even_and_within_bounds() {
    let mut random = Random::new(5);
    let mut counts = [0usize; 4];
    for _ in 0..9000 {
        counts[random.below(3)] += 1;
        counts[3] += usize::from(random.chance(1.0 / 3.0));
        assert!((0.0..1.0).contains(&random.uniform()));
        assert!(random.chance(1.0) && !random.chance(0.0));
    }
    assert!(counts.iter().all(|count| count.abs_diff(3000) < 200));
}

#[test]
fn prefetch_is_bounded_and_stops_when_the_batches_are_dropped() {
    for (batch_size, workers, ahead) in [(8, 2, 8), (1, 4, 4), (8, 0, 0)] {
        let made = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&made);
        let count = move |_, _: &mut Random| Ok(counter.fetch_add(1, SeqCst));
        let loader = Loader::new(from_fn(1_000_000, count), batch_size).unwrap();
        let mut batches = loader.workers(workers).epoch(0, 0).unwrap();
        batches.next().unwrap().unwrap();
        while made.load(SeqCst) < batch_size + ahead {
            thread::yield_now();
        }
        thread::sleep(Duration::from_millis(20));
        drop(batches);
        assert_eq!(made.load(SeqCst), batch_size + ahead);
        assert_eq!(Arc::strong_count(&made), 1, "a worker holds the data set");
    }
}

#[test]
fn a_failed_sample_spoils_only_its_batch_and_a_panic_reaches_the_caller() {
    let sample = |index, _: &mut Random| match index {
        0 | 1 => Err(Error::Input(format!("bad {index}"))),
        7 => panic!("seven"),
        _ => Ok(index),
    };
    for workers in [0, 3] {
        let loader = Loader::new(from_fn(20, sample), 3)
            .unwrap()
            .workers(workers);
        let mut batches = loader.epoch(0, 0).unwrap();
        assert_eq!(batches.next().unwrap().unwrap_err().to_string(), "bad 0");
        assert_eq!(batches.next().unwrap().unwrap(), [3, 4, 5]);
        let payload = panic::catch_unwind(AssertUnwindSafe(|| batches.next())).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"seven"));
    }
}

#[test]
fn impossible_requests_are_refused() {
    assert!(draws(0, 1).is_err() && draws(1, 0).is_err());
    let error = draws(4, 2).unwrap().epoch(0, 3).err().unwrap();
    let expected = "cannot start at batch 3 of an epoch that has 2";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn a_lazy_shuffle_gives_each_sample_once_in_an_order_of_each_epochs_own() {
    struct Indices(usize);

    impl Dataset for Indices {
        type Sample = usize;

        fn len(&self) -> usize {
            self.0
        }

        fn sample(&self, index: usize, _: &mut Random) -> Result<usize> {
            Ok(index)
        }
    }

    let first_batch = |len, epoch| {
        let loader = Loader::new(Indices(len), 1025)
            .unwrap()
            .shuffle_lazily()
            .workers(0);
        loader.epoch(epoch, 0).unwrap().next().unwrap().unwrap()
    };
    for len in [1, 2, 17, 64, 1025] {
        let mut order = first_batch(len, 1);
        assert!(len < 17 || (!order.is_sorted() && order != first_batch(len, 2)));
        order.sort_unstable();
        assert!(order.into_iter().eq(0..len));
    }
    // No table could hold this order.
    let upper = first_batch(1 << 50, 1)
        .into_iter()
        .filter(|&index| index >= 1 << 49);
    assert!((450..575).contains(&upper.count()));
}
