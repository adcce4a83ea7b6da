//! The ways to cut a batch into micro-batches.

use std::ops::Range;

use plimsoll_data::Batch;
use plimsoll_tensor::{Error, Rank, Result};

/// Where coupled samples may be split, halving keeps this many together while eviction can fit them.
pub(crate) const FEWEST_COUPLED: usize = 4;

/// The samples of a batch that this process runs. With several ranks there may be none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portion {
    start: usize,
    end: usize,
    /// The samples in the whole batch.
    pub(crate) whole: usize,
}

impl Portion {
    pub(crate) fn new(Range { start, end }: Range<usize>, whole: usize) -> Self {
        Self { start, end, whole }
    }

    /// What there is to split. An empty portion is planned as one sample, which is never run.
    pub(crate) fn samples(self) -> usize {
        self.end.saturating_sub(self.start).max(1)
    }

    pub(crate) fn places(self) -> Range<usize> {
        self.start..self.end
    }

    /// All of it as one micro-batch.
    pub(crate) fn unsplit(self) -> Split {
        Split::new(self.samples(), self.samples(), false)
    }

    /// Each micro-batch's places in the whole batch.
    pub(crate) fn pieces(self, split: Split) -> impl Iterator<Item = Range<usize>> {
        let pieces = split.pieces().filter(move |_| self.start < self.end);
        pieces.map(move |piece| self.start + piece.start..self.start + piece.end)
    }
}

/// One way of cutting a portion.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    pub(crate) samples: usize,
    /// The size of the largest piece.
    pub(crate) micro_batch: usize,
    is_even: bool,
}

impl Split {
    /// Pieces of at most `size` samples. Coupled samples are spread evenly, since a small last piece
    /// would have poor statistics; others fill each piece in turn.
    pub(crate) fn new(samples: usize, size: usize, is_coupled: bool) -> Self {
        let micro_batch = match is_coupled {
            true => samples.div_ceil(samples.div_ceil(size)),
            false => size.min(samples),
        };
        Self {
            samples,
            micro_batch,
            is_even: is_coupled,
        }
    }

    /// The smallest size at which no piece of a coupled batch has under [`FEWEST_COUPLED`] samples.
    pub(crate) fn coupled_floor(samples: usize) -> usize {
        samples.div_ceil((samples / FEWEST_COUPLED).max(1))
    }

    /// Each micro-batch's places in the portion.
    pub(crate) fn pieces(self) -> impl Iterator<Item = Range<usize>> {
        let count = self.samples.div_ceil(self.micro_batch);
        let edge = move |piece: usize| match self.is_even {
            true => piece * (self.samples / count) + piece.min(self.samples % count),
            false => self.samples.min(piece * self.micro_batch),
        };
        (0..count).map(move |piece| edge(piece)..edge(piece + 1))
    }
}

/// What this rank trains on.
pub(crate) fn share_of(batch: &impl Batch) -> Result<Portion> {
    let samples = count_samples(batch)?;
    Ok(Portion::new(Rank::current().share_of(samples), samples))
}

/// All that this rank holds.
pub(crate) fn held_of(batch: &impl Batch) -> Result<Portion> {
    let samples = count_samples(batch)?;
    Ok(Portion::new(batch.held_places()?, samples))
}

fn count_samples(batch: &impl Batch) -> Result<usize> {
    match batch.samples()? {
        0 => Err(Error::Input("the batch has no samples".into())),
        samples => Ok(samples),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_the_batch_and_coupled_ones_keep_their_floor() {
        for (samples, size) in (1..40).flat_map(|samples| (1..45).map(move |size| (samples, size)))
        {
            for is_coupled in [false, true] {
                let split = Split::new(samples, size, is_coupled);
                assert!(split.pieces().flatten().eq(0..samples));
                let sizes: Vec<_> = split.pieces().map(|piece| piece.len()).collect();
                assert_eq!(sizes.iter().max(), Some(&split.micro_batch));
                assert!(split.micro_batch <= size);
                if is_coupled && size >= Split::coupled_floor(samples) {
                    assert!(sizes.iter().all(|&len| len >= FEWEST_COUPLED.min(samples)));
                }
            }
        }
    }
}
