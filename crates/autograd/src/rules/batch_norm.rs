//! Batch norm, whose three gradients share one pass.

use std::sync::{Arc, Once, OnceLock};

use plimsoll_tensor::{
    Error, Moments, Normalisation, Rank, RawTensor, Result, is_rehearsing, notice,
};

use crate::context::is_split;
use crate::{RunningStatistics, Tensor, couple_samples, is_training};

/// What the rules of one call share.
struct Saved {
    norm: Normalisation,
    parameter_gradients: OnceLock<[RawTensor; 2]>,
}

impl Saved {
    fn parameter_gradients(&self, gradient: &RawTensor) -> Result<&[RawTensor; 2]> {
        if let Some(known) = self.parameter_gradients.get() {
            return Ok(known);
        }
        let found = self.norm.parameter_gradients(gradient)?;
        Ok(self.parameter_gradients.get_or_init(|| found))
    }
}

/// Unlike recovery, which passes, too small a batch leaves a rank with one sample in every step.
fn warn_of_lone_value() {
    static WARNING: Once = Once::new();
    let ranks = Rank::current().count;
    if ranks > 1 {
        WARNING.call_once(|| {
            notice!(
                warn,
                "batch norm sees one value in each channel, so the layers before it learn nothing from this \
                 sample; {ranks} ranks need a batch of at least {}, in micro-batches of 2 or more",
                2 * ranks
            );
        });
    }
}

impl Tensor {
    /// Batch norm and, given a slope, a leaky ReLU. In training mode it goes by the images' own
    /// moments and shows those to `running`; otherwise it goes by `running`.
    #[doc(hidden)]
    pub fn batch_norm(
        &self,
        [weight, bias]: [&Self; 2],
        running: &RunningStatistics,
        epsilon: f64,
        slope: Option<f64>,
    ) -> Result<Self> {
        let ([batch, _, height, width], is_training) = (self.dims()?, is_training());
        let (input, count) = (self.raw().standard()?, batch * height * width);
        let moments = if is_training {
            couple_samples("batch norm");
            // A lone value in a piece of a batch is recovery's doing, and no mistake of the user's.
            if count < if is_split() { 1 } else { 2 } {
                return Err(Error::Shape(format!(
                    "training needs more than one value in each channel, but the input is {:?}",
                    self.shape()
                )));
            }
            if count == 1 && !is_rehearsing() {
                warn_of_lone_value();
            }
            Moments::of(&input)?
        } else {
            running.moments()
        };
        let norm = Normalisation {
            input,
            moments,
            weight: weight.raw().clone(),
            bias: bias.raw().clone(),
            epsilon: epsilon as f32,
            slope: slope.map(|slope| slope as f32),
        };
        let output = norm.output()?;
        if is_training {
            running.observe(norm.moments.clone(), count)?;
        }

        let saved = Arc::new(Saved {
            norm,
            parameter_gradients: OnceLock::new(),
        });
        let by_parameter = |parameter: &Self, place: usize| {
            let saved = Arc::clone(&saved);
            parameter.rule(move |g| Ok(saved.parameter_gradients(g)?[place].clone()))
        };
        let (by_weight, by_bias) = (by_parameter(weight, 0), by_parameter(bias, 1));
        let by_input = self.rule(move |g| {
            let through_moments = is_training.then(|| saved.parameter_gradients(g));
            saved.norm.input_gradient(g, through_moments.transpose()?)
        });
        Ok(Self::derived(output, [by_weight, by_bias, by_input]))
    }
}
