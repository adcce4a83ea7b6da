//! Batch norm in four ops: the moments, their use, and the two stages of the gradient.

use plimsoll_cpu::{BatchNorm, BatchNormInputs, Cpu};
use plimsoll_cuda::Gpu;

use super::moments::Moments;
use crate::context::is_moving_statistics;
use crate::follow::{AllReduce, summed};
use crate::tensor::{Call, Flow, is_composing, through_twin};
use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Error, IndexKind, Layout, Op, Plan, RawTensor, Result,
    RunningStatistics, Tensor, is_training,
};

const NAME: &str = "batch norm";

/// Batch norm and, given a slope, a leaky ReLU. In training mode it goes by the images' own moments
/// and shows those to `running`; otherwise it goes by `running`.
pub fn batch_norm(
    images: &Tensor,
    [weight, bias]: [&Tensor; 2],
    running: &RunningStatistics,
    epsilon: f64,
    slope: Option<f64>,
) -> Result<Tensor> {
    let ([batch, channels, height, width], is_training) = (images.dims()?, is_training());
    let kept = [running.mean.tensor(), running.variance.tensor()];
    let settings = (epsilon, slope, is_training, is_moving_statistics());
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
    let inputs = [images.standard()?, weight.standard()?, bias.standard()?];
    let norm = BatchNorm {
        rows: count,
        channels,
        epsilon: epsilon as f32,
        slope: slope.map(|slope| slope as f32),
    };
    let moments_op = Normalise {
        norm,
        stage: Stage::Moments,
    };
    let own = is_training
        .then(|| images.device().apply(moments_op, &[inputs[0].raw()]))
        .transpose()?;
    let own = own.map(|[mean, variance]| Moments { mean, variance });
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
    let [output] = saved.apply(Stage::Output, &[])?;
    // The step pools what the ranks have seen, for one that has no samples too.
    if let Some(own) = own {
        running.observe(own, if call.is_repeat() { 0 } else { count })?;
    }
    call.gives(output, move |g, to| match is_composing() {
        true => {
            let mut plain = saved;
            let slope = plain.norm.slope.take();
            let g = g.before_activation(&plain.inputs[0], slope, || {
                plain.apply(Stage::Output, &[]).map(|[y]| y)
            })?;
            through_twin(g, to, &plain.inputs.each_ref(), &|inputs| {
                plain.twin(inputs, epsilon)
            })
        }
        false => saved.backward(g.into_raw(), to),
    })
}

#[derive(Clone)]
struct Saved {
    norm: BatchNorm,
    /// The images, the weight and the bias.
    inputs: [Tensor; 3],
    moments: [Tensor; 2],
    is_training: bool,
    /// Where other ranks hold the rest of the batch: the way to sum over them, and the whole over this part.
    ranks: Option<(AllReduce, f64)>,
}

impl Saved {
    fn backward(self, g: RawTensor, to: &mut Flow<'_>) -> Result<()> {
        let mut extra = vec![g];
        if self.is_training || to.wants(1) || to.wants(2) {
            let sums: [_; 2] = self.apply(Stage::ParameterGradients, &extra)?;
            for (place, sums) in (1..).zip(&sums) {
                to.give(place, |_| Ok(Tensor::from_raw(sums.clone())))?;
            }
            // They are also what flows back through the images' own moments.
            extra.extend(sums.into_iter().filter(|_| self.is_training));
        }
        to.give(0, move |_| {
            if let Some((all_reduce, ratio)) = &self.ranks {
                // The kernel divides the sums by this rank's count.
                let (both, len) = (
                    RawTensor::concat(&[&extra[1], &extra[2]], 0)?,
                    self.norm.channels,
                );
                let both = summed(NAME, &both, all_reduce, ratio.recip())?;
                extra.splice(1.., [both.narrow(0, 0, len)?, both.narrow(0, len, len)?]);
            }
            self.apply(Stage::InputGradient, &extra)
                .map(|[gradient]| Tensor::from_raw(gradient))
        })
    }

    fn twin(&self, inputs: &[Tensor], epsilon: f64) -> Result<Tensor> {
        let (upright, [mean, variance]) = (
            |vector: &Tensor| vector.reshape(&[self.norm.channels, 1, 1]),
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

    fn apply<const N: usize>(&self, stage: Stage, extra: &[RawTensor]) -> Result<[RawTensor; N]> {
        let ([x, weight, bias], [mean, variance]) = (&self.inputs, &self.moments);
        let inputs = [x, mean, variance, weight, bias]
            .map(Tensor::raw)
            .into_iter()
            .chain(extra);
        let inputs = inputs
            .map(RawTensor::standard)
            .collect::<Result<Vec<_>>>()?;
        x.device().apply(
            Normalise {
                norm: self.norm,
                stage,
            },
            &Vec::from_iter(&inputs),
        )
    }
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Moments,
    Output,
    ParameterGradients,
    InputGradient,
}

/// Its inputs are the images, then the four vectors, the result's gradient and the parameters'
/// gradients, as far as the stage needs them.
#[derive(Debug)]
struct Normalise {
    norm: BatchNorm,
    stage: Stage,
}

fn named<T: Copy, X>(x: X, inputs: &[T]) -> BatchNormInputs<T, X> {
    let [mean, variance, weight, bias] = std::array::from_fn(|place| inputs[1 + place]);
    BatchNormInputs {
        x,
        mean,
        variance,
        weight,
        bias,
    }
}

impl Op for Normalise {
    fn name(&self) -> &'static str {
        match self.stage {
            Stage::Moments | Stage::Output => "batch norm",
            Stage::ParameterGradients | Stage::InputGradient => "batch norm gradient",
        }
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let (input, vector) = (
            &layouts[0],
            Layout::row_major(DType::F32, &[self.norm.channels])?,
        );
        let mut vectors = layouts.iter().skip(1).take(4);
        if let Some(stray) = vectors.find(|layout| layout.shape() != vector.shape()) {
            return Err(Error::Shape(format!(
                "the input {:?} has {} channels, but the statistics or parameters are {:?}",
                input.shape(),
                self.norm.channels,
                stray.shape()
            )));
        }
        let outputs = match self.stage {
            Stage::Moments | Stage::ParameterGradients => vec![vector; 2],
            Stage::Output | Stage::InputGradient => {
                vec![Layout::standard(input.dtype(), input.shape())?]
            }
        };
        Ok(Plan::new(outputs).flops([6, input.count()]))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.batch_norm_scratch(&self.norm)
    }

    /// A weight or bias that is not a parameter may have 16 bits, and is lent as `f32`.
    fn needs_f32(&self, place: usize, _: bool) -> bool {
        (1..5).contains(&place)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, norm, x) = (launch.cpu, &self.norm, launch.input(0).floats());
        let (vectors, scratch) = (launch.inputs.clone(), std::mem::take(&mut launch.scratch));
        let inputs = || named(x, &vectors);
        match self.stage {
            Stage::Moments => cpu.batch_moments(norm, x, launch.outputs(), scratch),
            Stage::Output => {
                let [y] = launch.typed_outputs();
                cpu.batch_norm(norm, inputs(), y.floats(), scratch);
            }
            Stage::ParameterGradients => {
                let (dy, gradients) = (launch.input(5).floats(), launch.outputs());
                cpu.batch_norm_parameter_gradients(norm, inputs(), dy, gradients, scratch);
            }
            Stage::InputGradient => {
                let (dy, [dx]) = (launch.input(5).floats(), launch.typed_outputs());
                let sums = vectors[6..].first_chunk().copied();
                cpu.batch_norm_input_gradient(norm, inputs(), dy, sums, dx.floats(), scratch);
            }
        }
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], _: usize) -> Result<usize> {
        Ok(match self.stage {
            Stage::Moments | Stage::ParameterGradients => gpu.batch_norm_scratch(&self.norm),
            Stage::Output | Stage::InputGradient => 0,
        })
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, norm, inputs, scratch) = (launch.gpu, &self.norm, launch.inputs, launch.scratch);
        let both = || [launch.outputs[0], launch.outputs[1]];
        Ok(match self.stage {
            Stage::Moments => gpu.batch_moments(norm, inputs[0], both(), scratch),
            Stage::Output => gpu.batch_norm(norm, named(inputs[0], inputs), launch.outputs[0]),
            Stage::ParameterGradients => gpu.batch_norm_parameter_gradients(
                norm,
                named(inputs[0], inputs),
                inputs[5],
                both(),
                scratch,
            ),
            Stage::InputGradient => {
                let (dx, sums) = (launch.outputs[0], inputs[6..].first_chunk().copied());
                gpu.batch_norm_input_gradient(norm, named(inputs[0], inputs), inputs[5], sums, dx)
            }
        }?)
    }
}
