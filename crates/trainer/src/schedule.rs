use std::f64::consts::PI;

/// A factor on the learning rate, as a function of time counted from 0.
///
/// Given to [`Adam::schedule`](crate::Adam::schedule), time is the number of committed steps, which
/// recovery leaves alone. For a schedule by epochs, pass [`factor`](Self::factor) times the rate to
/// [`Trainer::set_learning_rate`](crate::Trainer::set_learning_rate).
#[derive(Clone, Debug, Default)]
pub struct Schedule(Curve);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Curve {
    #[default]
    Constant,
    LinearDecay {
        hold: f64,
        decay: f64,
    },
    StepDecay {
        period: u64,
        gamma: f64,
    },
    Cosine {
        length: f64,
    },
}

impl Schedule {
    /// Always 1.
    pub fn constant() -> Self {
        Self::default()
    }

    /// 1 for `hold` ticks, then `decay` ticks on a straight line that reaches 0 just after them.
    pub fn linear_decay(hold: u64, decay: u64) -> Self {
        Self(Curve::LinearDecay {
            hold: hold as f64,
            decay: decay as f64,
        })
    }

    /// Multiplies by `gamma` every `period` ticks, as PyTorch's `StepLR`. A period of 0 never ends.
    pub fn step_decay(period: u64, gamma: f64) -> Self {
        Self(Curve::StepDecay { period, gamma })
    }

    /// Half a cosine from 1 down to 0 in `length` ticks, and up again after that, as PyTorch's
    /// `CosineAnnealingLR`.
    pub fn cosine(length: u64) -> Self {
        Self(Curve::Cosine {
            length: length.max(1) as f64,
        })
    }

    /// The factor after `time` ticks.
    pub fn factor(&self, time: u64) -> f64 {
        match self.0 {
            Curve::Constant => 1.0,
            Curve::LinearDecay { hold, decay } => {
                (1.0 - (time as f64 + 1.0 - hold) / (decay + 1.0)).clamp(0.0, 1.0)
            }
            Curve::StepDecay { period, gamma } => {
                gamma.powf(time.checked_div(period).unwrap_or(0) as f64)
            }
            Curve::Cosine { length } => (1.0 + (PI * time as f64 / length).cos()) / 2.0,
        }
    }
}
