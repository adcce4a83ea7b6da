//! Batch norm, whose three gradients share one pass.

use std::sync::{Arc, OnceLock};

use crate::context::is_moving_statistics;
use crate::follow::{AllReduce, is_following, summed};
use crate::state::running::{moments_of_sums, sums_of_moments};
use crate::tensor::Call;
use crate::{
    Axes, Error, IndexKind, Moments, Normalisation, RawTensor, Result, RunningStatistics, Tensor,
    is_training,
};

const NAME: &str = "batch norm";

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

/// The moments of the whole batch, of which this rank has `count` values in a channel.
fn pooled(own: &Moments, count: usize, all_reduce: &AllReduce) -> Result<Moments> {
    let read = RawTensor::to_vecs::<f32>(&[&own.mean, &own.variance])?;
    let mut sums = Vec::from_iter(sums_of_moments(count, &read[0], &read[1]));
    all_reduce(NAME, &mut sums)?;
    moments_of_sums(own.mean.device(), &sums)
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
        let ([batch, channels, height, width], is_training) = (self.dims()?, is_training());
        let kept = is_following().then(|| [running.mean.tensor(), running.variance.tensor()]);
        let inputs = Vec::from_iter(
            [self, weight, bias]
                .into_iter()
                .chain(kept.iter().flatten()),
        );
        let mode = (is_training, is_moving_statistics());
        let call = Call::new(NAME, &inputs, &(epsilon, slope, mode), |shapes| {
            let over: &[usize] = if is_training { &[0, 2, 3] } else { &[] };
            Axes::along(&shapes[..1], &[1]).except(over, |axis| Some(IndexKind::Normalised(axis)))
        });
        let (all_reduce, ratio) = call.over_ranks().filter(|_| is_training).unzip();
        let (input, count, ratio) = (
            self.raw().standard()?,
            batch * height * width,
            ratio.unwrap_or(1.0),
        );
        if is_training && count as f64 * ratio < 2.0 {
            return Err(Error::Shape(format!(
                "training needs more than one value in each channel, but the input is {:?}",
                self.shape()
            )));
        }
        let own = is_training.then(|| Moments::of(&input)).transpose()?;
        let moments = match (&own, &all_reduce) {
            (Some(own), Some(all_reduce)) => pooled(own, count, all_reduce)?,
            (Some(own), None) => own.clone(),
            (None, _) => running.moments(),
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
        // The step pools what the ranks have seen, for one that has no samples too.
        if let Some(own) = own {
            running.observe(own, if call.is_repeat() { 0 } else { count })?;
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
            let own = is_training
                .then(|| saved.parameter_gradients(g))
                .transpose()?;
            let (Some([weight, bias]), Some(all_reduce)) = (own, all_reduce) else {
                return saved.norm.input_gradient(g, own);
            };
            // The kernel divides the sums by this rank's count.
            let both = summed(
                NAME,
                &RawTensor::concat(&[weight, bias], 0)?,
                &all_reduce,
                ratio.recip(),
            )?;
            let [weight, bias] = [0, channels].map(|start| both.narrow(0, start, channels));
            saved.norm.input_gradient(g, Some(&[weight?, bias?]))
        });
        call.gives(output, [by_weight, by_bias, by_input])
    }
}
