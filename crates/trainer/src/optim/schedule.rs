use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

/// A factor on the learning rate, as a function of time counted from 0.
///
/// Given to an [optimizer](crate::Adam::schedule), time is the number of committed steps, which
/// recovery leaves alone. For a schedule by epochs, pass [`factor`](Self::factor) times the rate to
/// [`Trainer::set_learning_rate`](crate::Trainer::set_learning_rate).
#[derive(Clone)]
pub struct Schedule(Arc<dyn Fn(u64) -> f64 + Send + Sync>);

impl Schedule {
    /// Any function of time, as PyTorch's `LambdaLR`.
    pub fn from_fn(factor: impl Fn(u64) -> f64 + Send + Sync + 'static) -> Self {
        Self(Arc::new(factor))
    }

    /// Always 1.
    pub fn constant() -> Self {
        Self::from_fn(|_| 1.0)
    }

    /// 1 for `hold` ticks, then `decay` ticks on a straight line that reaches 0 just after them.
    pub fn linear_decay(hold: u64, decay: u64) -> Self {
        let (hold, decay) = (hold as f64, decay as f64);
        Self::from_fn(move |time| {
            (1.0 - (time as f64 + 1.0 - hold) / (decay + 1.0)).clamp(0.0, 1.0)
        })
    }

    /// Multiplies by `gamma` every `period` ticks, as PyTorch's `StepLR`. A period of 0 never ends.
    pub fn step_decay(period: u64, gamma: f64) -> Self {
        Self::from_fn(move |time| gamma.powf(time.checked_div(period).unwrap_or(0) as f64))
    }

    /// Half a cosine from 1 down to 0 in `length` ticks, and up again after that, as PyTorch's
    /// `CosineAnnealingLR`.
    pub fn cosine(length: u64) -> Self {
        Self::from_fn(move |time| (1.0 + (PI * time as f64 / length.max(1) as f64).cos()) / 2.0)
    }

    /// Rises in equal steps for `ticks` ticks, from just above 0, and then starts this schedule.
    #[must_use]
    pub fn warm_up(self, ticks: u64) -> Self {
        Self::from_fn(move |time| match time.checked_sub(ticks) {
            Some(later) => self.factor(later),
            None => self.factor(0) * (time as f64 + 1.0) / (ticks as f64 + 1.0),
        })
    }

    /// Goes down to `floor` where this schedule goes down to 0, as a cosine's `eta_min` does.
    #[must_use]
    pub fn down_to(self, floor: f64) -> Self {
        Self::from_fn(move |time| floor + (1.0 - floor) * self.factor(time))
    }

    /// The factor after `time` ticks.
    pub fn factor(&self, time: u64) -> f64 {
        self.0(time)
    }
}

impl Default for Schedule {
    fn default() -> Self {
        Self::constant()
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Schedule").finish_non_exhaustive()
    }
}
