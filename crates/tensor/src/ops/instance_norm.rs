//! Instance norm.

use plimsoll_cpu::{Cpu, InstanceNorm};
use plimsoll_cuda::Gpu;

use crate::tensor::{Call, is_composing, through_twin};
use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Plan, RawTensor, Result, Tensor,
};

impl Tensor {
    /// Gives each channel of each image mean 0 and variance 1.
    pub fn instance_norm(&self, epsilon: f64) -> Result<Self> {
        instance_norm(self, epsilon, None)
    }

    /// This gradient before a fused norm's activation, if it has one. The kernel, run again without
    /// that, tells the signs: near zero a twin's could differ.
    pub(super) fn before_activation(
        self,
        x: &Self,
        slope: Option<f32>,
        kernel: impl FnOnce() -> Result<RawTensor>,
    ) -> Result<Self> {
        let Some(slope) = slope else {
            return Ok(self);
        };
        self.through_leaky_relu(
            Call::elementwise("norm", &[x], &()).gives_constant(kernel()?)?,
            slope,
        )
    }
}

/// Instance norm and, given a slope, a leaky ReLU, in one op that saves one tensor less.
pub fn instance_norm(images: &Tensor, epsilon: f64, slope: Option<f64>) -> Result<Tensor> {
    let call = Call::new("instance norm", &[images], &(epsilon, slope), |shapes| {
        Axes::along(shapes, &[2, 3])
    });
    let norm = geometry(images, epsilon as f32, slope.map(|slope| slope as f32))?;
    let x = images.standard()?;
    let [y, stats] = x.device().apply(Normalise(norm, false), &[x.raw()])?;
    call.gives(y, move |g, to| {
        if is_composing() {
            let plain = Normalise(
                InstanceNorm {
                    slope: None,
                    ..norm
                },
                false,
            );
            let g = g.before_activation(&x, norm.slope, || {
                x.device().apply(plain, &[x.raw()]).map(|[y, _]| y)
            })?;
            return through_twin(g, to, &[&x], &|x| x[0].standardised(&[2, 3], epsilon));
        }
        let [gradient] = x.device().apply(
            Normalise(norm, true),
            &[x.raw(), &stats, &g.raw().standard()?],
        )?;
        drop((x, g));
        to.give(0, |_| Ok(Tensor::from_raw(gradient)))
    })
}

fn geometry(input: &Tensor, epsilon: f32, slope: Option<f32>) -> Result<InstanceNorm> {
    let [batch, channels, height, width] = input.dims()?;
    if height * width < 2 {
        return Err(Error::Shape(format!(
            "an input of {height}×{width} is too small for instance norm, which needs 2 pixels"
        )));
    }
    Ok(InstanceNorm {
        batch,
        pixels: height * width,
        channels,
        epsilon,
        slope,
    })
}

/// The flag asks for the gradient, whose inputs are the images, their statistics and the result's gradient.
#[derive(Debug)]
struct Normalise(InstanceNorm, bool);

impl Op for Normalise {
    fn name(&self) -> &'static str {
        if self.1 {
            "instance norm gradient"
        } else {
            "instance norm"
        }
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let output = Layout::standard(layouts[0].dtype(), layouts[0].shape())?;
        let stats = Layout::row_major(DType::F32, &[self.0.batch, 2, self.0.channels])?;
        Ok(match self.1 {
            true => Plan::new([output]).flops([12, layouts[0].count()]),
            false => Plan::new([output, stats]).flops([6, layouts[0].count()]),
        })
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.norm_scratch(&self.0)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, x) = (launch.cpu, launch.input(0).floats());
        if self.1 {
            let ([dx], stats, dy) = (
                launch.typed_outputs(),
                launch.inputs[1],
                launch.input(2).floats(),
            );
            return cpu.norm_gradient(&self.0, x, stats, dy, dx.floats(), launch.scratch);
        }
        let [y, stats] = launch.typed_outputs();
        cpu.norm_forward(&self.0, x, y.floats(), stats.of(), launch.scratch);
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], _: usize) -> Result<usize> {
        Ok(gpu.norm_scratch(&self.0))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, out, scratch) = (launch.gpu, launch.outputs, launch.scratch);
        Ok(match *launch.inputs {
            [x, stats, dy] => gpu.norm_gradient(&self.0, [x, stats, dy], out[0], scratch),
            _ => gpu.norm_forward(&self.0, launch.inputs[0], out[0], out[1], scratch),
        }?)
    }
}
