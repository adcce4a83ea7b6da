//! The ways to cut a batch into micro-batches.

use std::ops::Range;

/// Halving keeps at least this many coupled samples together, for as long as eviction can fit them.
pub(crate) const FEWEST_COUPLED: usize = 4;

/// One way of cutting a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    pub(crate) samples: usize,
    /// The size of the largest piece.
    pub(crate) micro_batch: usize,
    is_even: bool,
}

impl Split {
    /// Pieces of at most `size` samples. Coupled samples are dealt evenly, since a small last piece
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

    pub(crate) fn is_whole(self) -> bool {
        self.micro_batch == self.samples
    }

    /// Each micro-batch's places in the batch.
    pub(crate) fn pieces(self) -> impl Iterator<Item = Range<usize>> {
        let count = self.samples.div_ceil(self.micro_batch);
        let edge = move |piece: usize| match self.is_even {
            true => piece * (self.samples / count) + piece.min(self.samples % count),
            false => self.samples.min(piece * self.micro_batch),
        };
        (0..count).map(move |piece| edge(piece)..edge(piece + 1))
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
