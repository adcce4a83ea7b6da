//! The CUDA driver's own allocators as peers. These take real memory.

use std::cell::Cell;
use std::cmp::Reverse;

use plimsoll::replay::{Books, Contender, Peer, Trace};
use plimsoll::{DeviceKind, Result};
use plimsoll_cuda::{Card, DriverBlock, DriverHeap};

use super::note;

pub const NAMES: [&str; 2] = ["cuMemAlloc", "cuMemAllocAsync"];

/// A call can take a good part of a millisecond, so a longer trace has to ask for these peers.
const MOST_EVENTS: usize = 200_000;

/// The peers that were asked for by name or by device.
pub fn peers(device: DeviceKind) -> Result<Vec<Peer>> {
    peers_on(&card(device)?)
}

/// The peers that join unasked: none without a GPU, or if they would fill it or take minutes.
pub fn peers_that_suit(trace: &Trace) -> Vec<Peer> {
    let Ok(card) = card(DeviceKind::Auto) else {
        return Vec::new();
    };
    let why = if trace.events() > MOST_EVENTS {
        "the trace is long".into()
    } else if trace.peak_live_bytes() > card.free_memory().unwrap_or(0) / 2 {
        "the trace needs over half of its free memory".into()
    } else {
        match peers_on(&card) {
            Ok(peers) => return peers,
            Err(error) => error.to_string(),
        }
    };
    note(format_args!(
        "the GPU's own allocators are left out without --device cuda, as {why}"
    ));
    Vec::new()
}

fn card(device: DeviceKind) -> Result<Card> {
    if let DeviceKind::Cuda(number) = device {
        return Ok(Card::numbered(number)?);
    }
    let mut cards = Card::all()?;
    cards.sort_by_cached_key(|card| Reverse(card.free_memory().unwrap_or(0)));
    Ok(cards.remove(0))
}

fn peers_on(card: &Card) -> Result<Vec<Peer>> {
    let plain = DriverHeap::plain(card)?;
    let pooled = plain.pooled();
    let pooled = pooled.inspect_err(|why| note(format_args!("{} is left out, as {why}", NAMES[1])));
    let description = format!("the driver of cuda:{}, {}", card.number, card.name);
    let peer = |(name, heap): (&str, DriverHeap)| {
        Peer::without_limit(name, move || OnCard::new(heap.clone())).described_as(&description)
    };
    Ok(NAMES
        .into_iter()
        .zip([plain].into_iter().chain(pooled))
        .map(peer)
        .collect())
}

struct OnCard {
    heap: DriverHeap,
    /// After any failure it refuses, so that no figure rests on one.
    is_sound: Cell<bool>,
    calls: u64,
}

impl OnCard {
    fn new(mut heap: DriverHeap) -> Self {
        Self {
            is_sound: heap.restart().is_ok().into(),
            heap,
            calls: 0,
        }
    }

    fn check<T>(&self, outcome: plimsoll_cuda::Result<T>) -> Option<T> {
        outcome.inspect_err(|_| self.is_sound.set(false)).ok()
    }
}

impl Contender for OnCard {
    type Block = DriverBlock;

    fn allocate(&mut self, bytes: usize) -> Option<DriverBlock> {
        self.calls += 1;
        self.is_sound
            .get()
            .then(|| self.heap.allocate(bytes).ok())?
    }

    fn free(&mut self, block: DriverBlock) {
        self.calls += 1;
        self.check(self.heap.free(block));
    }

    fn books(&self) -> Books {
        let mut books = Books::new(usize::MAX);
        books.reserved = self.check(self.heap.reserved()).unwrap_or(0);
        books.source_calls = self.calls;
        books
    }
}

impl Drop for OnCard {
    fn drop(&mut self) {
        // The next peer is to find the card as this one did.
        let _ = self.heap.restart();
    }
}
