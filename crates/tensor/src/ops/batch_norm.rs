//! Batch norm.

use plimsoll_cpu::{Norm, NormInputs};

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
    let own = is_training
        .then(|| Moments::of(NAME, inputs[0].raw(), norm.shape))
        .transpose()?;
    // Running statistics that nothing holds can move in place.
    let mut moments = kept;
    match (&own, &ranks) {
        (Some(own), Some((all_reduce, _))) => {
            moments = own.over_ranks(NAME, count, all_reduce)?.into_tensors()
        }
        (Some(own), None) => moments = own.clone().into_tensors(),
        (None, _) => {}
    }
    let saved = Saved {
        norm,
        inputs,
        moments,
        is_training,
        ranks,
    };
    let output = saved.normalising().output()?;
    // The step pools what the ranks have seen, for one that has no samples too.
    if let Some(own) = own {
        running.observe(own, if call.is_repeat() { 0 } else { count })?;
    }
    call.gives(output, move |g, to| match is_composing() {
        true => {
            let g = saved.normalising().before_activation(g, &saved.inputs[0])?;
            through_twin(g, to, &saved.inputs.each_ref(), &|inputs| {
                saved.twin(inputs, epsilon)
            })
        }
        false => saved.backward(g.into_raw(), to),
    })
}

#[derive(Clone)]
struct Saved {
    norm: Norm,
    /// The images, the weight and the bias.
    inputs: [Tensor; 3],
    moments: [Tensor; 2],
    is_training: bool,
    /// Where other ranks hold the rest of the batch: the way to sum over them, and the whole over this part.
    ranks: Option<(AllReduce, f64)>,
}

impl Saved {
    fn backward(self, g: RawTensor, to: &mut Flow<'_>) -> Result<()> {
        let (g, mut through_moments) = (g.standard()?, None);
        if self.is_training || to.wants(1) || to.wants(2) {
            let sums = self.normalising().sums(&g)?;
            for (place, sums) in (1..).zip(&sums) {
                to.give(place, |_| Ok(Tensor::from_raw(sums.clone())))?;
            }
            through_moments = Some(sums).filter(|_| self.is_training);
        }
        to.add_to(0, move |so_far, _| {
            if let (Some((all_reduce, ratio)), Some(sums)) = (&self.ranks, &mut through_moments) {
                // The kernel divides the sums by this rank's count.
                let (both, len) = (
                    RawTensor::concat(&sums.each_ref(), 0)?,
                    self.norm.shape.inner,
                );
                let both = summed(NAME, &both, all_reduce, ratio.recip())?;
                *sums = [both.narrow(0, 0, len)?, both.narrow(0, len, len)?];
            }
            self.normalising()
                .gradient(&g, through_moments.as_ref(), so_far.as_ref())
                .map(Tensor::from_raw)
        })
    }

    fn twin(&self, inputs: &[Tensor], epsilon: f64) -> Result<Tensor> {
        let (upright, [mean, variance]) = (
            |vector: &Tensor| vector.reshape(&[self.norm.shape.inner, 1, 1]),
            &self.moments,
        );
        let (normal, gain) = match self.is_training {
            true => (
                inputs[0].standardised(&[0, 2, 3], epsilon),
                inputs[1].clone(),
            ),
            false => (
                &inputs[0] - upright(mean)?,
                (&inputs[1] * (variance + epsilon)?.rsqrt())?,
            ),
        };
        normal * upright(&gain)? + upright(&inputs[2])?
    }

    fn normalising(&self) -> Normalising<'_> {
        let [x, weight, bias] = self.inputs.each_ref().map(Tensor::raw);
        let inputs = NormInputs {
            x,
            moments: self.moments.each_ref().map(Tensor::raw),
            affine: Some([weight, bias]),
            addend: None,
        };
        Normalising {
            names: [NAME, "batch norm gradient"],
            norm: self.norm,
            inputs,
        }
    }
}
