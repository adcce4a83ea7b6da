//! Maps a range through a function on other threads, in order and a bounded distance ahead.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use plimsoll_tensor::notice;

const STACK_BYTES: usize = 1 << 20;

pub(crate) struct Prefetch<T> {
    shared: Arc<Shared<T>>,
    /// The places that have not been handed out.
    places: Range<usize>,
    workers: Vec<JoinHandle<()>>,
}

struct Shared<T> {
    make: Box<dyn Fn(usize) -> T + Send + Sync>,
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    /// The places that no worker has begun. Workers stop when it is empty.
    unclaimed: Range<usize>,
    /// How many more may be begun before one is handed out.
    room: usize,
    made: HashMap<usize, thread::Result<T>>,
}

impl<T: Send + 'static> Prefetch<T> {
    /// Starts as many of `workers` as the system allows. The results are the same with none.
    pub(crate) fn start(
        places: Range<usize>,
        workers: usize,
        ahead: usize,
        make: impl Fn(usize) -> T + Send + Sync + 'static,
    ) -> Self {
        let wanted = workers.min(places.len());
        let shared = Arc::new(Shared {
            make: Box::new(make),
            state: Mutex::new(State {
                unclaimed: places.clone(),
                room: ahead.max(wanted).min(places.len()),
                made: HashMap::new(),
            }),
            changed: Condvar::new(),
        });
        let workers = Vec::from_iter((0..wanted).map_while(|_| spawn(Arc::clone(&shared))));
        if workers.len() < wanted {
            let started = workers.len();
            notice!(
                warn,
                "only {started} of {wanted} loader threads could start; carrying on"
            );
        }
        Self {
            shared,
            places,
            workers,
        }
    }
}

fn spawn<T: Send + 'static>(shared: Arc<Shared<T>>) -> Option<JoinHandle<()>> {
    // A thread that gets its stack and then cannot map its signal stack aborts the process.
    plimsoll_alloc::check_address_space(4 * STACK_BYTES).ok()?;
    let builder = thread::Builder::new().name("plimsoll-loader".into());
    (builder.stack_size(STACK_BYTES).spawn(move || shared.work())).ok()
}

impl<T> Shared<T> {
    fn work(&self) {
        while let Some(place) = self.claim() {
            let made = panic::catch_unwind(AssertUnwindSafe(|| (self.make)(place)));
            self.lock().made.insert(place, made);
            self.changed.notify_all();
        }
    }

    fn claim(&self) -> Option<usize> {
        let mut state = self.wait_until(|state| state.room > 0 || state.unclaimed.is_empty());
        let place = state.unclaimed.next()?;
        state.room -= 1;
        Some(place)
    }

    fn hand_out(&self, place: usize) -> Option<thread::Result<T>> {
        let mut state = self.wait_until(|state| state.made.contains_key(&place));
        state.room += 1;
        self.changed.notify_all();
        state.made.remove(&place)
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, ready: impl Fn(&State<T>) -> bool) -> MutexGuard<'_, State<T>> {
        (self.changed.wait_while(self.lock(), |state| !ready(state)))
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let place = self.places.next()?;
        if self.workers.is_empty() {
            return Some((self.shared.make)(place));
        }
        let made = self.shared.hand_out(place)?;
        Some(made.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        self.shared.lock().unclaimed = 0..0;
        self.shared.changed.notify_all();
        for worker in self.workers.drain(..) {
            // Workers catch their panics.
            let _ = worker.join();
        }
    }
}
