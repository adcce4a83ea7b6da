//! What the user's options allow for a step, once it is known what couples its samples.

use plimsoll_tensor::follow::Coupling;
use plimsoll_tensor::{Error, Rank, Result};

use crate::split::{Portion, Split};

/// How a step's samples are run.
#[derive(Clone, Debug)]
pub(crate) enum Mode {
    /// In micro-batches of any size, which are shown to add up to the whole batch.
    Separable,
    /// So many at a time and no fewer, since smaller micro-batches would not add up.
    Kept(usize, Coupling),
    /// Each rank runs its whole share, and they add up every sum over the samples as they go.
    /// A rank with no samples knows of no coupling.
    Lockstep(Option<Coupling>),
    /// Split although coupled. Each micro-batch's sums stand in for the whole batch's.
    Estimated(Coupling),
    /// Split although the samples cannot even be followed. Every term is taken for a mean.
    Unfollowed(Coupling),
}

/// The options that bear on splitting.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Policy {
    /// The size never to pass, if the user set one.
    pub(crate) ceiling: Option<usize>,
    /// `--exact`, `--no-exact`, or neither.
    pub(crate) is_exact: Option<bool>,
}

/// The micro-batches that are open to one batch.
pub(crate) struct Sizes {
    /// When memory is no object.
    pub(crate) largest: usize,
    /// Where halving gives way to eviction.
    pub(crate) floor: usize,
    /// The last resort.
    pub(crate) smallest: usize,
}

impl Mode {
    pub(crate) fn coupling(&self) -> Option<&Coupling> {
        match self {
            Self::Separable => None,
            Self::Lockstep(coupling) => coupling.as_ref(),
            Self::Kept(_, coupling) | Self::Estimated(coupling) | Self::Unfollowed(coupling) => {
                Some(coupling)
            }
        }
    }

    pub(crate) fn is_inexact(&self) -> bool {
        matches!(self, Self::Estimated(_) | Self::Unfollowed(_))
    }

    pub(crate) fn is_lockstep(&self) -> bool {
        matches!(self, Self::Lockstep(_))
    }

    pub(crate) fn split(&self, samples: usize, size: usize) -> Split {
        Split::new(samples, size, self.is_inexact())
    }
}

impl Policy {
    /// Whether the user has asked for a split that may change the result.
    pub(crate) fn allows_inexact(self, portion: Portion) -> bool {
        match self.is_exact {
            Some(is_exact) => !is_exact,
            None => self.ceiling.is_some_and(|ceiling| ceiling < portion.whole),
        }
    }

    pub(crate) fn sizes(self, mode: &Mode, samples: usize) -> Sizes {
        let largest = self.ceiling.unwrap_or(samples).min(samples);
        let [largest, floor, smallest] = match mode {
            Mode::Separable => [largest, 1, 1],
            Mode::Kept(size, _) => [*size; 3],
            Mode::Lockstep(_) => [samples; 3],
            _ if self.is_exact == Some(false) => {
                [largest, Split::coupled_floor(samples).min(largest), 1]
            }
            _ => [largest; 3],
        };
        Sizes {
            largest,
            floor,
            smallest,
        }
    }

    /// The mode to try when `mode` has met a coupling with this split.
    pub(crate) fn after(
        self,
        mode: Mode,
        coupling: Coupling,
        portion: Portion,
        split: Split,
    ) -> Result<Mode> {
        let (samples, size) = (portion.samples(), split.micro_batch);
        let largest = self.sizes(&Mode::Separable, samples).largest;
        Ok(match mode {
            Mode::Estimated(first) | Mode::Unfollowed(first) => Mode::Unfollowed(first),
            Mode::Lockstep(_) => return Err(across_ranks(&coupling)),
            // What the limit did must not decide whether the result is exact.
            _ if size < largest && self.is_exact != Some(false) => Mode::Kept(largest, coupling),
            _ if self.allows_inexact(portion) => Mode::Estimated(coupling),
            _ if size < samples => Mode::Kept(samples, coupling),
            _ => return Err(across_ranks(&coupling)),
        })
    }
}

pub(crate) fn across_ranks(coupling: &Coupling) -> Error {
    Error::Input(format!(
        "{coupling}, but {} ranks share them; run one rank, or pass --no-exact to let each see only its own",
        Rank::current().count
    ))
}
