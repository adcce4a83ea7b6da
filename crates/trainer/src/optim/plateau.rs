use plimsoll_tensor::Result;
use serde::{Deserialize, Serialize};

use super::bounds::{ANY_SIZE, FRACTION, check_within};

/// When to lower the learning rate for want of progress, as PyTorch's `ReduceLROnPlateau`.
#[derive(Clone, Debug)]
pub struct Plateau {
    factor: f64,
    patience: u64,
    threshold: f64,
    least_factor: f64,
    least_rate: f64,
    is_higher_better: bool,
}

/// What the reports so far have come to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(super) factor: f64,
    best: Option<f64>,
    reports_since_best: u64,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            factor: 1.0,
            best: None,
            reports_since_best: 0,
        }
    }
}

impl Plateau {
    /// Multiplies the rate by `factor` once more than `patience` reports in a row have not been
    /// lower than the best.
    pub fn new(factor: f64, patience: u64) -> Self {
        Self {
            factor,
            patience,
            threshold: 1e-4,
            least_factor: 0.0,
            least_rate: 0.0,
            is_higher_better: false,
        }
    }

    /// The fraction of the best value by which a report must beat it. The default is 1e-4.
    #[must_use]
    pub fn threshold(self, threshold: f64) -> Self {
        Self { threshold, ..self }
    }

    /// The learning rate below which not to go, as PyTorch's `min_lr`. The default is 0.
    #[must_use]
    pub fn least_rate(self, least_rate: f64) -> Self {
        Self { least_rate, ..self }
    }

    /// The fraction of the rate below which not to go. The default is 0.
    #[must_use]
    pub fn least_factor(self, least_factor: f64) -> Self {
        Self {
            least_factor,
            ..self
        }
    }

    /// For a metric that should rise, such as an accuracy.
    #[must_use]
    pub fn higher_is_better(self) -> Self {
        Self {
            is_higher_better: true,
            ..self
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        check_within("plateau's factor", self.factor, FRACTION)?;
        check_within("plateau's threshold", self.threshold, FRACTION)?;
        check_within("plateau's least factor", self.least_factor, FRACTION)?;
        check_within("plateau's least rate", self.least_rate, ANY_SIZE)
    }

    /// What is left of `rate`. One that starts below the least rate stays as it is.
    pub(super) fn lowered(&self, rate: f64, progress: Progress) -> f64 {
        (rate * progress.factor).max(self.least_rate.min(rate))
    }

    pub(super) fn note(&self, progress: &mut Progress, metric: f64) {
        let cost = if self.is_higher_better {
            -metric
        } else {
            metric
        };
        let beats = |best: f64| cost < best - self.threshold * best.abs();
        if cost.is_finite() && progress.best.is_none_or(beats) {
            (progress.best, progress.reports_since_best) = (Some(cost), 0);
        } else if progress.reports_since_best < self.patience {
            progress.reports_since_best += 1;
        } else {
            progress.factor = (progress.factor * self.factor).max(self.least_factor);
            progress.reports_since_best = 0;
        }
    }
}
