//! Noticing a rank that was killed or frozen, which not every launcher does. Rank 0 and each of the
//! others send each other signs of life from a thread of their own, so a slow rank is never suspected.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use plimsoll_tensor::{Error, Rank, lock, notice};

use super::transport::Transport;

const VARIABLE: &str = "PLIMSOLL_RANK_TIMEOUT";
/// If rank 0's abort does not reach the others, they wait as long again for rank 0.
const SECONDS_OF_SILENCE: u64 = 14;
/// Silence is counted in ticks. A clock would also count the time for which a job was suspended.
const TICKS_IN_A_SECOND: u64 = 20;
const TICK: Duration = Duration::from_millis(1000 / TICKS_IN_A_SECOND);
const BETWEEN_SIGNS: Duration = Duration::from_millis(500);
const ALIVE: u8 = 0;
const GOODBYE: u8 = 1;

static IS_ENDING: AtomicBool = AtomicBool::new(false);
static HAS_LOST_A_RANK: AtomicBool = AtomicBool::new(false);

/// The time-outs that the NCCL call in hand may take, or 0 if there is none, and its ticks so far.
static NCCL_TIMEOUTS: AtomicU64 = AtomicU64::new(0);
static NCCL_TICKS: AtomicU64 = AtomicU64::new(0);

/// Ends the job unless it is dropped in time. When NCCL fails on one rank, the others may stay inside
/// it for ever, and still give signs of life.
pub(super) struct NcclDeadline;

impl NcclDeadline {
    pub(super) fn after(timeouts: u64) -> Self {
        NCCL_TICKS.store(0, Relaxed);
        NCCL_TIMEOUTS.store(timeouts, Relaxed);
        Self
    }

    /// Says at once why NCCL failed here, as the others may never come to hear it.
    pub(super) fn tell(&self, error: &Error) {
        notice!(warn, "{error}");
    }
}

impl Drop for NcclDeadline {
    fn drop(&mut self) {
        NCCL_TIMEOUTS.store(0, Relaxed);
    }
}

/// Sending and listening have a thread each, since sending to a dead rank may block.
pub(super) struct Watch(Mutex<Vec<JoinHandle<()>>>);

impl Watch {
    pub(super) fn start(transport: &'static dyn Transport) -> Result<Self, String> {
        let seconds = match std::env::var(VARIABLE) {
            Ok(text) => (text.parse().ok().filter(|&seconds| seconds >= 2))
                .ok_or_else(|| format!("{VARIABLE} must be 2 or more seconds, not '{text}'"))?,
            Err(_) => SECONDS_OF_SILENCE,
        };
        let builder = || thread::Builder::new().name("plimsoll-watch".into());
        let threads = [
            builder().spawn(move || give_signs(transport)),
            builder().spawn(move || listen(transport, seconds)),
        ];
        let threads = threads.into_iter().collect::<io::Result<_>>();
        let threads = threads.map_err(|cause| format!("cannot watch the other ranks: {cause}"))?;
        Ok(Self(Mutex::new(threads)))
    }

    pub(super) fn has_lost_a_rank(&self) -> bool {
        HAS_LOST_A_RANK.load(Relaxed)
    }

    /// Returns once the watched ranks have called it too.
    pub(super) fn end(&self) {
        IS_ENDING.store(true, Relaxed);
        for thread in lock(&self.0).drain(..) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn peers() -> std::ops::Range<usize> {
    let rank = Rank::current();
    if rank.is_first() { 1..rank.count } else { 0..1 }
}

fn give_signs(transport: &dyn Transport) {
    while !IS_ENDING.load(Relaxed) {
        peers().for_each(|peer| transport.send(peer, ALIVE));
        thread::park_timeout(BETWEEN_SIGNS);
    }
    peers().for_each(|peer| transport.send(peer, GOODBYE));
}

fn listen(transport: &dyn Transport, seconds: u64) {
    let mut silences = BTreeMap::new();
    silences.extend(peers().map(|peer| (peer, 0_u64)));
    while !silences.is_empty() {
        thread::park_timeout(TICK);
        while let Some((peer, sign)) = transport.receive() {
            match sign {
                GOODBYE => silences.remove(&peer),
                _ => silences.insert(peer, 0),
            };
        }
        for (peer, ticks) in &mut silences {
            *ticks += 1;
            if *ticks / TICKS_IN_A_SECOND >= seconds {
                give_up(
                    transport,
                    &format!(
                        "rank {peer} has given no sign of life for {seconds} s; it was killed or frozen, \
                     or its machine is out of reach"
                    ),
                );
            }
        }
        let allowed = NCCL_TIMEOUTS.load(Relaxed).saturating_mul(seconds);
        if allowed > 0 && NCCL_TICKS.fetch_add(1, Relaxed) / TICKS_IN_A_SECOND >= allowed {
            give_up(
                transport,
                &format!(
                    "NCCL has not finished on every rank after {allowed} s; NCCL_DEBUG=WARN says more"
                ),
            );
        }
    }
}

fn give_up(transport: &dyn Transport, cause: &str) -> ! {
    HAS_LOST_A_RANK.store(true, Relaxed);
    let _ = io::stderr().write_all(format!("error: {cause}\n").as_bytes());
    transport.abort()
}
