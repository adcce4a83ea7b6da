//! Max pooling and upsampling, and their gradients.

use plimsoll_cpu::{MaxPool, Upsample};

use crate::{CpuLaunch, CudaLaunch, ElementsMut, Error, Layout, Op, Plan, RawTensor, Result};

/// Larger kernels, strides and scales are refused, which keeps arithmetic on sizes from overflowing.
const MAX_SIDE: usize = 1 << 15;

/// How a pooling's square window moves.
#[derive(Clone, Copy, Debug)]
pub struct PoolWindow {
    /// The window's side.
    pub kernel: usize,
    /// The step between windows.
    pub stride: usize,
    /// Pixels added on each side.
    pub padding: usize,
}

impl PoolWindow {
    fn over(self, input: &RawTensor) -> Result<MaxPool> {
        let Self {
            kernel,
            stride,
            padding,
        } = self;
        let input @ [_, height, width, _] = channels_last(input)?;
        let is_sound = |side| (1..=MAX_SIDE).contains(&side);
        let problem = if !is_sound(kernel) || !is_sound(stride) {
            format!("kernel {kernel} and stride {stride} must be from 1 to {MAX_SIDE}")
        } else if padding > kernel / 2 {
            format!("padding {padding} must be at most half of kernel {kernel}")
        } else if height.min(width) < (kernel - 2 * padding).max(1) {
            format!(
                "an input of {height}×{width} is too small for kernel {kernel} with padding {padding}"
            )
        } else {
            return Ok(MaxPool {
                input,
                kernel,
                stride,
                padding,
            });
        };
        Err(Error::Shape(problem).context("max pooling"))
    }
}

impl RawTensor {
    /// The largest value of each window of images.
    pub fn max_pool(&self, window: PoolWindow) -> Result<Self> {
        Resample::Pool(window.over(self)?).apply(&[self])
    }

    /// From the gradient of [`max_pool`](Self::max_pool)'s result, that of its input.
    pub fn max_pool_gradient(&self, input: &Self, window: PoolWindow) -> Result<Self> {
        Resample::PoolGradient(window.over(input)?).apply(&[input, self])
    }

    /// Repeats each pixel `scale` times down and across, and adds `addend`.
    pub fn upsample(&self, scale: usize, addend: Option<&Self>) -> Result<Self> {
        let input = channels_last(self)?;
        let fits = |side: &usize| side.checked_mul(scale).is_some();
        if !(1..=MAX_SIDE).contains(&scale) || !input.iter().all(fits) {
            return Err(Error::Shape(format!(
                "cannot upsample {:?} by {scale}; the scale must be from 1 to {MAX_SIDE}",
                self.shape()
            )));
        }
        let inputs: Vec<_> = [self].into_iter().chain(addend).collect();
        Resample::Enlarge(Upsample { input, scale }).apply(&inputs)
    }

    /// From the gradient of [`upsample`](Self::upsample)'s result, that of its input.
    pub fn upsample_gradient(&self, scale: usize) -> Result<Self> {
        let [batch, height, width, channels] = channels_last(self)?;
        let input = [batch, height / scale, width / scale, channels];
        Resample::EnlargeGradient(Upsample { input, scale }).apply(&[self])
    }
}

fn channels_last(images: &RawTensor) -> Result<[usize; 4]> {
    let [batch, channels, height, width] = images.layout().dims()?;
    Ok([batch, height, width, channels])
}

#[derive(Debug)]
enum Resample {
    Pool(MaxPool),
    PoolGradient(MaxPool),
    Enlarge(Upsample),
    EnlargeGradient(Upsample),
}

impl Resample {
    fn apply(self, inputs: &[&RawTensor]) -> Result<RawTensor> {
        let dense = inputs
            .iter()
            .map(|input| input.standard())
            .collect::<Result<Vec<_>>>()?;
        let [result] = inputs[0]
            .device()
            .apply(self, &dense.iter().collect::<Vec<_>>())?;
        Ok(result)
    }
}

impl Op for Resample {
    fn name(&self) -> &'static str {
        match self {
            Self::Pool(_) => "max pooling",
            Self::PoolGradient(_) => "max pooling gradient",
            Self::Enlarge(_) => "upsampling",
            Self::EnlargeGradient(_) => "upsampling gradient",
        }
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let shapes = match self {
            Self::Pool(pool) => [pool.output(); 2],
            Self::PoolGradient(pool) => [pool.input, pool.output()],
            Self::Enlarge(upsample) => [upsample.output(); 2],
            Self::EnlargeGradient(upsample) => [upsample.input; 2],
        };
        let [output, second] =
            shapes.map(|[n, height, width, channels]| [n, channels, height, width]);
        if let Some(stray) = layouts.get(1).filter(|layout| layout.shape() != second) {
            return Err(Error::Shape(format!(
                "{:?} gives {second:?}, which does not match {:?}",
                layouts[0].shape(),
                stray.shape()
            )));
        }
        let dtype = layouts[0]
            .dtype()
            .promoted(layouts[layouts.len() - 1].dtype());
        Ok(Plan::new([Layout::standard(dtype, &output)?]))
    }

    fn cpu_takes_half(&self, place: usize) -> bool {
        // Overlapping windows add to a gradient in turn, which should be rounded only once.
        !matches!(self, Self::PoolGradient(pool) if place == 2 && pool.kernel > pool.stride)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], cpu) = (launch.typed_outputs().map(ElementsMut::floats), launch.cpu);
        let input = |place| launch.input(place).floats();
        match self {
            Self::Pool(pool) => cpu.max_pool(pool, input(0), out),
            Self::PoolGradient(pool) => cpu.max_pool_gradient(pool, input(0), input(1), out),
            Self::Enlarge(upsample) => {
                let addend = (launch.inputs.len() > 1).then(|| input(1));
                cpu.upsample(upsample, input(0), addend, out)
            }
            Self::EnlargeGradient(upsample) => cpu.upsample_gradient(upsample, input(0), out),
        }
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (out, gpu, inputs) = (launch.outputs[0], launch.gpu, launch.inputs);
        Ok(match self {
            Self::Pool(pool) => gpu.max_pool(pool, inputs[0], out),
            Self::PoolGradient(pool) => gpu.max_pool_gradient(pool, inputs[0], inputs[1], out),
            Self::Enlarge(upsample) => {
                gpu.upsample(upsample, inputs[0], inputs.get(1).copied(), out)
            }
            Self::EnlargeGradient(upsample) => gpu.upsample_gradient(upsample, inputs[0], out),
        }?)
    }
}
