//! Predicts when a value is next used, from the pass before this one.
//!
//! A use is known by its op, its place among the op's tensors, its size, and how many such uses came
//! earlier in the pass. That finds the same use in the next pass although the values are new ones,
//! and a few ops more or less do not shift the rest. A wrong guess costs only time.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet, quality::FixedState};

use super::Value;

/// Uses that are remembered. A loop that never starts a new pass forgets them all at this many.
const MOST_USES: usize = 1 << 17;

/// A value this small costs more to predict than a wrong guess does.
const TINY_BYTES: usize = 1024;

type UseKey = (u64, u32);

#[derive(Default)]
pub(super) struct AccessOrder {
    /// Counts uses.
    clock: u64,
    counts_in_pass: HashMap<u64, u32>,
    /// The time from a use to the same value's next one, when it last happened.
    gaps: HashMap<UseKey, u64>,
    /// The uses after which a value was offloaded, when they last happened.
    offloading: HashSet<UseKey>,
    /// Evicted values by the time of their next use.
    awaited: BTreeMap<u64, Weak<Value>>,
}

/// One value's last use, and the prediction of its next.
#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    key: Option<UseKey>,
    pub(super) last: Option<u64>,
    next: Option<u64>,
}

impl AccessOrder {
    pub(super) fn start_pass(&mut self) {
        self.counts_in_pass.clear();
    }

    /// Says whether the value was offloaded after this use, the last time.
    pub(super) fn note_use(&mut self, op: &str, position: usize, value: &Value) -> bool {
        self.clock += 1;
        let uses = &mut value.place().uses;
        if value.bytes() <= TINY_BYTES {
            uses.last = Some(self.clock);
            return false;
        }
        if self.gaps.len().max(self.counts_in_pass.len()) >= MOST_USES {
            self.gaps.clear();
            self.offloading.clear();
            self.start_pass();
        }
        let kind = FixedState::default().hash_one((op, position, value.count));
        let count = self.counts_in_pass.entry(kind).or_default();
        *count = count.wrapping_add(1);
        let key = (kind, *count);

        if let Some((last_key, then)) = uses.key.zip(uses.last) {
            self.gaps.insert(last_key, self.clock - then);
        }
        // Taken out, so that a use which has no successor this time predicts none the next.
        *uses = Uses {
            key: Some(key),
            last: Some(self.clock),
            next: self.gaps.remove(&key).map(|gap| self.clock + gap),
        };
        !self.offloading.is_empty() && self.offloading.remove(&key)
    }

    pub(super) fn note_offload(&mut self, uses: Uses) {
        self.offloading.extend(uses.key);
    }

    /// The time until the next use. With no prediction, the time since the last stands in for it.
    pub(super) fn distance(&self, uses: Uses) -> u64 {
        match uses.next {
            Some(next) if next > self.clock => next - self.clock,
            _ => 1 + uses.last.map_or(0, |then| self.clock - then),
        }
    }

    /// Remembers to prefetch an evicted value.
    pub(super) fn await_use(&mut self, value: &Arc<Value>, uses: Uses) {
        if let Some(next) = uses.next.filter(|&next| next > self.clock) {
            self.awaited.insert(next, Arc::downgrade(value));
        }
    }

    /// The next evicted value whose use is within this `distance`.
    pub(super) fn next_due(&mut self, distance: u64) -> Option<Arc<Value>> {
        loop {
            let first = self
                .awaited
                .first_entry()
                .filter(|first| *first.key() <= self.clock + distance)?;
            if let Some(value) = first.remove().upgrade() {
                return Some(value);
            }
        }
    }
}
