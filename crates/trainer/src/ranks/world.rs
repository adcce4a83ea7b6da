//! Joining the other ranks, and leaving them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use plimsoll_tensor::{Error, Rank, Result, lock, rank};

use super::status::{ENDED, first_failure, word_of};
use super::transport::{Transport, connect};
use super::watch::Watch;

/// A wait spins for this long and then sleeps, which leaves the cores to a rank that is saving.
const SPIN: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(200);

static WORLD: OnceLock<Result<World, String>> = OnceLock::new();

pub(super) struct World {
    pub(super) transport: &'static dyn Transport,
    /// One thread at a time speaks for the process.
    voice: Mutex<()>,
    watch: Watch,
    has_left: AtomicBool,
}

/// Starts MPI if this is one of several ranks, and waits for the others to do so.
pub fn join() -> Result<()> {
    match Rank::current().count {
        1 => rank::check_launcher(),
        _ => World::get().map(drop),
    }
}

/// Tells the other ranks how this one has ended, and waits for them to end: a launcher kills them
/// all as soon as one exits with an error. Another rank's failure becomes this one's.
pub fn leave(outcome: Result<()>) -> Result<()> {
    match WORLD.get() {
        Some(Ok(world)) if !world.has_left.swap(true, Ordering::Relaxed) => {
            wait_to_leave(world, outcome)
        }
        _ => outcome,
    }
}

/// Brings `outcome` to every rendezvous until all ranks have ended.
fn wait_to_leave(world: &World, outcome: Result<()>) -> Result<()> {
    let own = word_of(ENDED, outcome.as_ref().err());
    loop {
        let words = world.exchange(&own);
        if words.iter().all(|word| word[0] == ENDED) {
            return outcome.and(first_failure(&words));
        }
    }
}

extern "C" fn close() {
    if let Some(Ok(world)) = WORLD.get()
        && !world.watch.has_lost_a_rank()
    {
        let _ = leave(Ok(()));
        world.watch.end();
        world.transport.close();
    }
}

impl World {
    pub(super) fn get() -> Result<&'static Self> {
        let world = WORLD.get_or_init(Self::start).as_ref();
        world.map_err(|why| Error::Input(why.clone()))
    }

    fn start() -> Result<Self, String> {
        let transport = &*Box::leak(connect(Rank::current())?);
        rank::note_joined();
        if !plimsoll_alloc::at_exit(close) {
            return Err("the system refused a handler for the program's exit".into());
        }
        Ok(Self {
            transport,
            voice: Mutex::default(),
            watch: Watch::start(transport)?,
            has_left: AtomicBool::new(false),
        })
    }

    /// Every rank's `word`, in order, once they have all come.
    pub(super) fn exchange(&self, word: &[u8]) -> Vec<Vec<u8>> {
        let (_voice, count, start) = (lock(&self.voice), Rank::current().count, Instant::now());
        let (own, mut lengths) = ((word.len() as u64).to_le_bytes(), vec![0; 8 * count]);
        let mut idle = || match start.elapsed() < SPIN {
            true => thread::yield_now(),
            false => thread::sleep(NAP),
        };
        self.transport
            .gather_patiently(&own, &mut lengths, &mut idle);
        let lengths = lengths.as_chunks().0.iter();
        let lengths = lengths.map(|&bytes| u64::from_le_bytes(bytes) as usize);

        let longest = lengths.clone().fold(1, usize::max);
        let (mut padded, mut all) = (word.to_vec(), vec![0; longest * count]);
        padded.resize(longest, 0);
        self.transport.gather(&padded, &mut all);
        let words = all.chunks(longest).zip(lengths);
        words.map(|(word, len)| word[..len].into()).collect()
    }
}
