//! Cross-entropy with a weight for each class.

use plimsoll_tensor::{DType, Result, Tensor, follow, locate_errors, ops};

use super::cross_entropy::{CrossEntropy, checked, is_soft};
use crate::math;

/// [`CrossEntropy`] with [weights](CrossEntropy::weights).
#[derive(Clone, Debug)]
#[must_use]
pub struct WeightedCrossEntropy {
    pub(super) plain: CrossEntropy,
    pub(super) weights: Tensor,
}

#[locate_errors]
impl WeightedCrossEntropy {
    /// As in PyTorch, the sum over the items divided by that of their classes' weights, or for probabilities by their number.
    ///
    /// The first keeps a batch whole, unless `Step::masked_mean` does the division, by [`mask`](Self::mask).
    pub fn mean(&self, logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
        if is_soft(logits, classes) {
            return self.each(logits, classes)?.mean();
        }
        let total = self.each(logits, classes)?.sum()?;
        follow::named("cross-entropy's mean over the classes' weights", || {
            let weight = self.mask(classes)?.sum()?;
            total / weight.masked_fill(&weight.eq(0.0)?, 1.0)
        })
    }

    /// The weighted loss of each item.
    pub fn each(&self, logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
        let (plain, smoothing) = (self.plain, self.plain.smoothing);
        if is_soft(logits, classes) {
            return plain.of_probabilities(logits, classes, Some(&self.weights));
        }
        let logits = plain.classes_last(logits, classes.shape())?;
        let count = logits.shape()[logits.shape().len() - 1];
        let weights = checked(&self.weights, count)?;
        // Smoothing that is out of range is left for the op to refuse.
        let unsmoothed = if (0.0..=1.0).contains(&smoothing) {
            0.0
        } else {
            smoothing
        };
        let own = (ops::cross_entropy(&logits, classes, unsmoothed, plain.ignored)?
            * self.mask(classes))?;
        if smoothing == 0.0 {
            return Ok(own);
        }
        let all = math!(-(logits.to_dtype(DType::F32).log_softmax(-1) * weights).sum_axes(&[-1]))?;
        math!((1.0 - smoothing) * own + smoothing / count * all * plain.mask(classes))
    }

    /// The weight of each item's class, and 0 for each that is ignored.
    pub fn mask(&self, classes: &Tensor) -> Result<Tensor> {
        let Some(ignored) = self.plain.ignored else {
            return self.weights.index_select(0, classes);
        };
        let is_ignored = classes.eq(ignored)?;
        (self
            .weights
            .index_select(0, &classes.masked_fill(&is_ignored, 0)?)?)
        .masked_fill(&is_ignored, 0.0)
    }
}
