//! Batch norm.

use plimsoll_cpu::Norm;

use super::moments::Moments;
use super::norm::Normalising;
use crate::context::is_moving_statistics;
use crate::follow::{AllReduce, summed};
use crate::tensor::{Call, Flow, is_composing, through_twin};
use crate::{Axes, Error, IndexKind, RawTensor, Result, RunningStatistics, Tensor, is_training};

const NAME: &str = "batch norm";

/// An activation that a norm takes on.
#[derive(Clone, Copy, Debug)]
pub enum Rectifier {
    /// A leaky ReLU with this slope.
    Leaky(f64),
    /// A ReLU that levels off at 6.
    Relu6,
}

/// Batch norm and any activation. In training mode it goes by the images' own moments
/// and shows those to `running`; otherwise it goes by `running`.
pub fn batch_norm(
    images: &Tensor,
    [weight, bias]: [&Tensor; 2],
    running: &RunningStatistics,
    epsilon: f64,
    activation: Option<Rectifier>,
) -> Result<Tensor> {
    let ([batch, channels, height, width], is_training) = (images.dims()?, is_training());
    let kept = [running.mean.tensor(), running.variance.tensor()];
    let settings = (epsilon, activation, is_training, is_moving_statistics());
    let call = Call::new(
        NAME,
        &[images, weight, bias, &kept[0], &kept[1]],
        &settings,
        |shapes| {
            let over: &[usize] = if is_training { &[0, 2, 3] } else { &[] };
            Axes::along(&shapes[..1], &[1]).except(over, |axis| Some(IndexKind::Normalised(axis)))
        },
    );
    let (ranks, count) = (
        call.over_ranks().filter(|_| is_training),
        batch * height * width,
    );
    if channels == 0 {
        return Err(Error::Shape("batch norm needs at least one channel".into()));
    }
    if is_training && count as f64 * ranks.as_ref().map_or(1.0, |(_, ratio)| *ratio) < 2.0 {
        return Err(Error::Shape(format!(
            "training needs more than one value in each channel, but the input is {:?}",
            images.shape()
        )));
    }
    let vectors = [&kept[0], &kept[1], weight, bias].map(Tensor::shape);
    if let Some(stray) = vectors.into_iter().find(|&vector| vector != [channels]) {
        return Err(Error::Shape(format!(
            "{NAME}: the input {:?} has {channels} channels, but the statistics or parameters are {stray:?}",
            images.shape()
        )));
    }
    let inputs = [images.standard()?, weight.standard()?, bias.standard()?];
    let (slope, ceiling) = match activation {
        None => (None, f32::INFINITY),
        Some(Rectifier::Leaky(slope)) => (Some(slope as f32), f32::INFINITY),
        Some(Rectifier::Relu6) => (Some(0.0), 6.0),
    };
    let norm = Norm {
        shape: images.device().matrices([1, count, channels]),
        population: count,
        epsilon: epsilon as f32,
        slope,
        ceiling,
    };
    let normalising = normalising(norm, &inputs);
    // Running statistics that nothing holds can move in place.
    let kept = Some(kept).filter(|_| !is_training);
    let (output, moments, own) = match (&kept, &ranks) {
        (Some(kept), _) => {
            let [mean, variance] = kept.clone().map(Tensor::into_raw);
            let moments = Moments { mean, variance };
            (normalising.output(&moments)?, moments, None)
        }
        (None, Some((all_reduce, _))) => {
            let own = Moments::of(NAME, normalising.x, norm.shape)?;
            let moments = own.over_ranks(NAME, count, all_reduce)?;
            (normalising.output(&moments)?, moments, Some(own))
        }
        (None, None) => {
            let (output, own) = normalising.standardised()?;
            (output, own.clone(), Some(own))
        }
    };
    // The step pools what the ranks have seen, for one that has no samples too.
    if let Some(own) = own {
        running.observe(own, if call.is_repeat() { 0 } else { count })?;
    }
    let saved = Saved {
        norm,
        inputs,
        moments,
        kept,
        ranks,
    };
    call.gives(output, move |g, to| match is_composing() {
        true => {
            let g = (self::normalising(norm, &saved.inputs)).before_activation(
                g,
                &saved.inputs[0],
                &saved.moments,
            )?;
            through_twin(g, to, &saved.inputs.each_ref(), &|inputs| {
                saved.twin(inputs, epsilon)
            })
        }
        false => saved.backward(g.into_raw(), to),
    })
}

fn normalising(norm: Norm, [x, weight, bias]: &[Tensor; 3]) -> Normalising<'_> {
    Normalising {
        names: [NAME, "batch norm gradient"],
        norm,
        x: x.raw(),
        affine: Some([weight.raw(), bias.raw()]),
        addend: None,
    }
}

#[derive(Clone)]
struct Saved {
    norm: Norm,
    /// The images, the weight and the bias.
    inputs: [Tensor; 3],
    moments: Moments,
    /// The running statistics, where the moments are those.
    kept: Option<[Tensor; 2]>,
    /// Where other ranks hold the rest of the batch: the way to sum over them, and the whole over this part.
    ranks: Option<(AllReduce, f64)>,
}

impl Saved {
    fn backward(self, g: RawTensor, to: &mut Flow<'_>) -> Result<()> {
        let (g, so_far) = (g.standard()?, to.take_total(0));
        let normalising = Normalising {
            addend: so_far.as_ref().map(Tensor::raw),
            ..normalising(self.norm, &self.inputs)
        };
        let (gradient, sums) = if self.kept.is_none() && self.ranks.is_none() && to.wants(0) {
            let (gradient, sums) = normalising.standardised_gradient(&g, &self.moments)?;
            (Some(gradient), Some(sums))
        } else {
            let needs_sums = self.kept.is_none() || to.wants(1) || to.wants(2);
            let sums = (needs_sums.then(|| normalising.sums(&g, &self.moments))).transpose()?;
            let gradient = to.wants(0).then(|| {
                let through_moments = self
                    .ranks
                    .as_ref()
                    .zip(sums.as_ref())
                    .map(over_ranks)
                    .transpose()?;
                normalising.gradient(&g, &self.moments, through_moments.as_ref())
            });
            (gradient.transpose()?, sums)
        };
        drop((self, g, so_far));
        let gradients = gradient.map(|gradient| (0, gradient)).into_iter();
        (gradients.chain((1..).zip(sums.into_iter().flatten())))
            .try_for_each(|(place, gradient)| to.give(place, |_| Ok(Tensor::from_raw(gradient))))
    }

    fn twin(&self, inputs: &[Tensor], epsilon: f64) -> Result<Tensor> {
        let upright = |vector: &Tensor| vector.reshape(&[self.norm.shape.inner, 1, 1]);
        let (normal, gain) = match &self.kept {
            None => (
                inputs[0].standardised(&[0, 2, 3], epsilon),
                inputs[1].clone(),
            ),
            Some([mean, variance]) => (
                &inputs[0] - upright(mean)?,
                (&inputs[1] * (variance + epsilon)?.rsqrt())?,
            ),
        };
        normal * upright(&gain)? + upright(&inputs[2])?
    }
}

/// The sums of the whole batch, scaled for a kernel that divides them by this rank's count.
fn over_ranks(
    ((all_reduce, ratio), sums): (&(AllReduce, f64), &[RawTensor; 2]),
) -> Result<[RawTensor; 2]> {
    let (both, len) = (RawTensor::concat(&sums.each_ref(), 0)?, sums[0].shape()[0]);
    let both = summed(NAME, &both, all_reduce, ratio.recip())?;
    Ok([both.narrow(0, 0, len)?, both.narrow(0, len, len)?])
}
