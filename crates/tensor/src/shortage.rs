//! What a user is told when even eviction cannot make room.

use plimsoll_alloc::host_memory;

use crate::{Device, Error, Evictable, Result, Usage, size};

impl Device {
    /// Adds the state of memory to a shortage for which there is no remedy left.
    pub(crate) fn explain(&self, error: Error, floor: impl FnOnce() -> Result<usize>) -> Error {
        let is_final = Evictable::now() == Evictable::Anything && error.is_for_want_of_room();
        let Some(shortage) = error.out_of_memory().filter(|_| is_final).cloned() else {
            return error;
        };
        let reserved = self.allocator().stats().reserved;
        let cache = reserved.saturating_sub(shortage.live);
        let tally = self.residency().ledger.now();
        let held = |&usage: &Usage| {
            format!(
                "{usage} {}",
                size(tally.of(usage).max(shortage.live_by(usage)))
            )
        };
        let kinds: Vec<_> = Usage::ALL.iter().map(held).collect();
        let evicted = self.evicted_bytes();
        let mut error = error.advise(
            "held",
            format_args!(
                "{}, of which {} is evicted; cache {}",
                kinds.join(", "),
                size(evicted),
                size(cache)
            ),
        );
        if let Some((owner, total, free)) = self.whole_memory() {
            let others = total.saturating_sub(free).saturating_sub(reserved);
            let line = format!(
                "the system and other programs hold {} of the {owner}'s {}",
                size(others),
                size(total)
            );
            error = error.advise("others", line);
        }
        error = error.advise(
            "tried",
            "freeing the cache, compacting, evicting all that this op does not use, and tiling it",
        );
        match floor() {
            Ok(bytes) => error.advise(
                "needed",
                format_args!(
                    "this op works on {} at once, however it is tiled",
                    size(bytes)
                ),
            ),
            Err(_) => error,
        }
    }

    fn evicted_bytes(&self) -> usize {
        self.residency()
            .ledger
            .now()
            .total()
            .saturating_sub(self.allocator().stats().live)
    }

    fn whole_memory(&self) -> Option<(&'static str, usize, usize)> {
        match self.gpu() {
            Some(gpu) => Some(("card", gpu.card().memory, gpu.free_memory().ok()?)),
            None => Some(host_memory()).map(|memory| ("machine", memory.total, memory.available)),
        }
    }
}
