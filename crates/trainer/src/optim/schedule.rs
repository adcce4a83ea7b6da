use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

/// A step decay has run out once it is below this fraction of the rate.
const SPENT: f64 = 5e-5;

/// How the learning rate changes, as a function of time counted in ticks from 0.
///
/// Given to an [optimizer](crate::Adam::schedule), a tick is a committed step, which recovery leaves
/// alone. PyTorch's schedules are mostly stepped once an epoch; for that, use
/// [`in_epochs`](Self::in_epochs). Training on past the end of one that counts steps gets a warning.
#[derive(Clone)]
pub struct Schedule {
    /// From the optimizer's rate and the time.
    rate: Arc<dyn Fn(f64, u64) -> f64 + Send + Sync>,
    /// When it has run out, if it counts steps and is known to.
    pub(super) end: Option<u64>,
}

impl Schedule {
    /// The rate times any function of time, as PyTorch's `LambdaLR`.
    pub fn from_fn(factor: impl Fn(u64) -> f64 + Send + Sync + 'static) -> Self {
        Self::new(None, move |rate, time| rate * factor(time))
    }

    /// Always the rate.
    pub fn constant() -> Self {
        Self::from_fn(|_| 1.0)
    }

    /// The rate for `hold` ticks, then `decay` ticks on a straight line that reaches 0 just after them.
    pub fn linear_decay(hold: u64, decay: u64) -> Self {
        Self::new(hold.checked_add(decay), move |rate, time| {
            let (hold, decay) = (hold as f64, decay as f64);
            rate * (1.0 - (time as f64 + 1.0 - hold) / (decay + 1.0)).clamp(0.0, 1.0)
        })
    }

    /// Multiplies by `gamma` every `period` ticks, as PyTorch's `StepLR`. A period of 0 never ends.
    pub fn step_decay(period: u64, gamma: f64) -> Self {
        let decays = (period > 0 && gamma < 1.0).then(|| SPENT.log(gamma) as u64 + 1);
        Self::new(
            decays.and_then(|decays| decays.checked_mul(period)),
            move |rate, time| rate * gamma.powf(time.checked_div(period).unwrap_or(0) as f64),
        )
    }

    /// Half a cosine from the rate down to 0 in `length` ticks, and up again after that, as PyTorch's
    /// `CosineAnnealingLR`.
    pub fn cosine(length: u64) -> Self {
        Self::new(Some(length), move |rate, time| {
            rate * ((1.0 + (PI * time as f64 / length.max(1) as f64).cos()) / 2.0)
        })
    }

    /// Makes each of this schedule's ticks last an epoch of so many steps, such as a loader's
    /// `batches_per_epoch`. A warm-up that is added afterwards counts steps.
    #[must_use]
    pub fn in_epochs(self, steps_per_epoch: usize) -> Self {
        Self::new(None, move |rate, time| {
            self.rate(rate, time / steps_per_epoch.max(1) as u64)
        })
    }

    /// Rises in equal steps for `ticks` ticks, from just above 0, and then starts this schedule.
    #[must_use]
    pub fn warm_up(self, ticks: u64) -> Self {
        let end = self.end.and_then(|end| end.checked_add(ticks));
        Self::new(end, move |rate, time| match time.checked_sub(ticks) {
            Some(later) => self.rate(rate, later),
            None => self.rate(rate, 0) * (time as f64 + 1.0) / (ticks as f64 + 1.0),
        })
    }

    /// Goes down to this learning rate where the schedule goes down to 0, as a cosine's `eta_min` does.
    #[must_use]
    pub fn down_to_rate(self, least: f64) -> Self {
        Self::new(self.end, move |rate, time| {
            least + self.rate(rate - least, time)
        })
    }

    /// Goes down to this fraction of the optimizer's rate where the schedule goes down to 0.
    #[must_use]
    pub fn down_to_factor(self, fraction: f64) -> Self {
        Self::new(self.end, move |rate, time| {
            rate * fraction + self.rate(rate * (1.0 - fraction), time)
        })
    }

    /// What becomes of an optimizer's `rate` after `time` ticks.
    pub fn rate(&self, rate: f64, time: u64) -> f64 {
        (self.rate)(rate, time)
    }

    /// What becomes of a rate of 1. Any other is multiplied by that, unless the schedule goes
    /// [`down_to_rate`](Self::down_to_rate).
    pub fn factor(&self, time: u64) -> f64 {
        self.rate(1.0, time)
    }

    fn new(end: Option<u64>, rate: impl Fn(f64, u64) -> f64 + Send + Sync + 'static) -> Self {
        let rate = Arc::new(rate);
        Self { rate, end }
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
