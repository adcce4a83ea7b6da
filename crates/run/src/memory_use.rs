//! What memory did in a run, in words.

use plimsoll_alloc::Usage;
use plimsoll_tensor::{Memory, size};
use tracing::info;

use crate::Run;

impl Run {
    /// For the top of a page.
    pub(crate) fn memory_in_a_sentence(&self) -> String {
        let stats = self.device().allocator().stats();
        let split = (self.last_split.filter(|[together, all]| together < all))
            .map(|[together, all]| format!("a batch of {all} ran {together} at a time"));
        let remedies = Vec::from_iter(split.into_iter().chain(self.evictions_in_words()));
        let ending = match &remedies[..] {
            [] => ", and nothing had to be split, recomputed or offloaded".into(),
            remedies => format!("; to fit, {}", remedies.join(", and ")),
        };
        format!(
            "Memory peaked at {} under a limit of {}{ending}.",
            size(stats.peak_reserved),
            size(stats.limit)
        )
    }

    pub(crate) fn describe_memory(&self) {
        let stats = self.device().allocator().stats();
        let kinds = Usage::ALL
            .iter()
            .copied()
            .filter(|&usage| stats.at_peak_by(usage) > 0);
        let kinds: Vec<_> = kinds
            .map(|usage| format!("{usage} {}", size(stats.at_peak_by(usage))))
            .collect();
        info!(
            "peak memory{}: {} reserved, {} live ({})",
            if self.device().is_dry_run() {
                " of a real run"
            } else {
                ""
            },
            size(stats.peak_reserved),
            size(stats.peak_live),
            kinds.join(", ")
        );
    }

    pub(crate) fn describe_evictions(&self) {
        if let Some(evictions) = self.evictions_in_words() {
            info!("to fit, {evictions}");
            info!(
                "offloading takes {} of space",
                size(Memory(self.device()).most_offloaded())
            );
        }
        if let leaner @ 1.. = self.device().evictions().leaner_algorithms {
            info!(
                "{leaner} ops took a leaner algorithm to fit, so results may differ from an unlimited run's in the last bits"
            );
        }
    }

    fn evictions_in_words(&self) -> Option<String> {
        let (all, steps) = (self.device().evictions(), self.steps.max(1));
        let [recomputed, offloaded, fetched] =
            [all.recomputed_bytes, all.offloaded_bytes, all.fetched_bytes]
                .map(|bytes| size((bytes / steps) as usize));
        let tiles = match all.tiles {
            0 => String::new(),
            tiles => format!(
                ", and cut {} ops into {} tiles",
                all.tiled_ops.div_ceil(steps),
                tiles.div_ceil(steps)
            ),
        };
        (all.recomputed_bytes + all.offloaded_bytes > 0).then(|| {
            format!("a step on average recomputed {recomputed}, offloaded {offloaded} and fetched {fetched}{tiles}")
        })
    }
}
