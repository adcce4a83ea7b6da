//! Batch norm in four ops: the moments, their use, and the two stages of the gradient.

use plimsoll_cpu::{BatchNorm, BatchNormInputs, Cpu, MomentBlend};
use plimsoll_cuda::Gpu;

use crate::{CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Plan, RawTensor, Result};

/// The mean and the variance of each channel.
#[derive(Clone, Debug)]
pub struct Moments {
    /// `[channels]`.
    pub mean: RawTensor,
    /// `[channels]`.
    pub variance: RawTensor,
}

/// One use of batch norm: all that its result and its gradients are computed from.
#[derive(Clone, Debug)]
pub struct Normalisation {
    /// Images, in the standard order.
    pub input: RawTensor,
    /// What they are normalised by.
    pub moments: Moments,
    /// `[channels]`.
    pub weight: RawTensor,
    /// `[channels]`.
    pub bias: RawTensor,
    /// Added to the variance.
    pub epsilon: f32,
    /// The slope of a leaky ReLU that follows, if one does.
    pub slope: Option<f32>,
}

impl Moments {
    /// Over the samples and pixels of images. The variance is the biased one.
    pub fn of(images: &RawTensor) -> Result<Self> {
        let op = Stage::Moments.of(images, 0.0, None)?;
        let [mean, variance] = images.device().apply(op, &[&images.standard()?])?;
        Ok(Self { mean, variance })
    }

    /// The moments of two sets together, of which `other` makes up this `share`.
    pub fn pooled(&self, other: &Self, share: f64) -> Result<Self> {
        self.blend(other, [share, share, share * (1.0 - share)])
    }

    /// Moves by `momentum` toward `other`, whose variance is first multiplied by `correction`.
    pub fn moved_toward(&self, other: &Self, momentum: f64, correction: f64) -> Result<Self> {
        self.blend(other, [momentum, momentum * correction, 0.0])
    }

    fn blend(&self, other: &Self, factors: [f64; 3]) -> Result<Self> {
        let [share, variance, distance] = factors.map(|factor| factor as f32);
        let op = Blend(MomentBlend {
            share,
            variance,
            distance,
        });
        let inputs = [&self.mean, &self.variance, &other.mean, &other.variance];
        let [mean, variance] = self.mean.device().apply(op, &inputs)?;
        Ok(Self { mean, variance })
    }
}

impl Normalisation {
    /// The result.
    pub fn output(&self) -> Result<RawTensor> {
        self.apply(Stage::Output, &[]).map(|[output]| output)
    }

    /// From the result's gradient, those of the weight and of the bias.
    pub fn parameter_gradients(&self, gradient: &RawTensor) -> Result<[RawTensor; 2]> {
        self.apply(Stage::ParameterGradients, &[gradient])
    }

    /// From the result's gradient, that of the input. Where the moments are the input's own, pass
    /// the [`parameter_gradients`](Self::parameter_gradients) too.
    pub fn input_gradient(
        &self,
        gradient: &RawTensor,
        through_moments: Option<&[RawTensor; 2]>,
    ) -> Result<RawTensor> {
        let extra: Vec<_> = [gradient]
            .into_iter()
            .chain(through_moments.into_iter().flatten())
            .collect();
        self.apply(Stage::InputGradient, &extra)
            .map(|[gradient]| gradient)
    }

    fn apply<const N: usize>(&self, stage: Stage, extra: &[&RawTensor]) -> Result<[RawTensor; N]> {
        let op = stage.of(&self.input, self.epsilon, self.slope)?;
        let Moments { mean, variance } = &self.moments;
        let own = [&self.input, mean, variance, &self.weight, &self.bias];
        let inputs = own.iter().chain(extra).map(|input| input.standard());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        self.input
            .device()
            .apply(op, &inputs.iter().collect::<Vec<_>>())
    }
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Moments,
    Output,
    ParameterGradients,
    InputGradient,
}

impl Stage {
    fn of(self, input: &RawTensor, epsilon: f32, slope: Option<f32>) -> Result<Normalise> {
        let [batch, channels, height, width] = input.layout().dims()?;
        if channels == 0 {
            return Err(Error::Shape("batch norm needs at least one channel".into()));
        }
        let rows = batch * height * width;
        let norm = BatchNorm {
            rows,
            channels,
            epsilon,
            slope,
        };
        Ok(Normalise { norm, stage: self })
    }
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
    fn cpu_takes_half(&self, place: usize) -> bool {
        !(1..5).contains(&place)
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

    fn cuda_takes_half(&self, place: usize) -> bool {
        self.cpu_takes_half(place)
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

#[derive(Debug)]
struct Blend(MomentBlend);

fn pairs<T: Copy>(inputs: &[T]) -> [[T; 2]; 2] {
    [[inputs[0], inputs[1]], [inputs[2], inputs[3]]]
}

impl Op for Blend {
    fn name(&self) -> &'static str {
        "running statistics"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let vector = Layout::row_major(DType::F32, &layouts[0].dims::<1>()?)?;
        match layouts
            .iter()
            .find(|layout| layout.shape() != vector.shape())
        {
            Some(stray) => Err(Error::Shape(format!(
                "cannot blend {:?} with {:?}",
                vector.shape(),
                stray.shape()
            ))),
            None => Ok(Plan::new(vec![vector; 2])),
        }
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let outputs = launch.outputs();
        launch
            .cpu
            .blend_moments(self.0, pairs(&launch.inputs), outputs);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let outputs = [launch.outputs[0], launch.outputs[1]];
        Ok(launch
            .gpu
            .blend_moments(self.0, pairs(launch.inputs), outputs)?)
    }
}
