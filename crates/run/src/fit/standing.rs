//! How the epochs so far have scored.

use serde::{Deserialize, Serialize};

use super::Metric;

/// A checkpoint keeps it, so that a resumed run picks the same best epoch and stops at the same one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// The last epoch whose end has been dealt with.
    pub(super) judged: u64,
    pub(super) best: Option<Best>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Best {
    pub(super) epoch: u64,
    metric: String,
    pub(super) value: f64,
}

impl Standing {
    pub(crate) fn is_unjudged(&self) -> bool {
        self.judged == 0
    }

    /// Notes the score of the epoch just judged, and returns whether it is the best. Another metric's score says nothing.
    pub(super) fn enter(&mut self, metric: &Metric, value: f64) -> bool {
        let rival = self.best.as_ref().filter(|best| best.metric == metric.name);
        let is_best =
            value.is_finite() && rival.is_none_or(|best| metric.is_better(value, best.value));
        if is_best {
            self.best = Some(Best {
                epoch: self.judged,
                metric: metric.name.clone(),
                value,
            });
        }
        is_best
    }

    pub(super) fn epochs_without_gain(&self) -> u64 {
        self.judged
            .saturating_sub(self.best.as_ref().map_or(0, |best| best.epoch))
    }
}
