//! Average pooling and bilinear interpolation, and their gradients.

use plimsoll_cpu::{Cpu, Filter, Filtering};

use crate::{CpuLaunch, CudaLaunch, Error, Layout, Op, Plan, RawTensor, Result};

const MAX_SIDE: usize = Filtering::MAX_SIDE;

/// A linear change of images' size. Pairs are height first.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Resizing {
    /// The mean of each window, which may count its padding as zeros.
    Average {
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: [usize; 2],
        counts_padding: bool,
    },
    /// The means of windows that cover the image evenly.
    Adaptive { size: [usize; 2] },
    /// Bilinear interpolation.
    Bilinear {
        size: [usize; 2],
        aligns_corners: bool,
    },
}

impl Resizing {
    /// What errors call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Average { .. } => "average pooling",
            Self::Adaptive { .. } => "adaptive average pooling",
            Self::Bilinear { .. } => "bilinear interpolation",
        }
    }

    fn of(self, shape: &[usize]) -> Result<Filtering> {
        let refuse = |problem: String| Error::Shape(problem).context(self.name());
        let &[batch, channels, height, width] = shape else {
            return Err(refuse(format!(
                "expected 4 axes, but the shape is {shape:?}"
            )));
        };
        let are_sound = |sides: [usize; 2]| sides.iter().all(|side| (1..=MAX_SIDE).contains(side));
        let (size, filters) = match self {
            Self::Adaptive { size } => (size, [Filter::Bins; 2]),
            Self::Bilinear {
                size,
                aligns_corners,
            } => (size, [Filter::Linear { aligns_corners }; 2]),
            Self::Average {
                kernel,
                stride,
                padding,
                counts_padding,
            } => {
                if !are_sound(kernel) || !are_sound(stride) {
                    return Err(refuse(format!(
                        "kernel {kernel:?} and stride {stride:?} must be from 1 to {MAX_SIDE}"
                    )));
                }
                if (0..2).any(|axis| padding[axis] > kernel[axis] / 2) {
                    return Err(refuse(format!(
                        "padding {padding:?} must be at most half of kernel {kernel:?}"
                    )));
                }
                let windows = |axis: usize| {
                    let room = (shape[2 + axis] + 2 * padding[axis]).checked_sub(kernel[axis]);
                    room.map(|room| room / stride[axis] + 1)
                };
                let size = windows(0).zip(windows(1)).ok_or_else(|| {
                    refuse(format!(
                        "{shape:?} is too small for kernel {kernel:?} with padding {padding:?}"
                    ))
                })?;
                let window = |axis: usize| Filter::Window {
                    kernel: kernel[axis],
                    stride: stride[axis],
                    padding: padding[axis],
                    counts_padding,
                };
                (size.into(), [window(0), window(1)])
            }
        };
        if !are_sound([height, width]) || !are_sound(size) {
            return Err(refuse(format!(
                "cannot take {shape:?} to a size of {size:?}; sides must be from 1 to {MAX_SIDE}"
            )));
        }
        Ok(Filtering {
            input: [batch, height, width, channels],
            size,
            filters,
        })
    }
}

impl RawTensor {
    /// Images at another size.
    pub fn resize(&self, resizing: Resizing) -> Result<Self> {
        // The filter would leave each channel's mean to one thread of a GPU, in one running sum.
        if matches!(resizing, Resizing::Adaptive { size: [1, 1] }) && self.dtype().is_float() {
            let [_, height, width, _] = resizing.of(self.shape())?.input;
            let share = (height as f64 * width as f64).recip();
            return self.sum_over(&[2, 3], share)?.to_dtype(self.dtype());
        }
        self.filter(resizing, self.shape(), false)
    }

    /// From the gradient of [`resize`](Self::resize)'s result, that of its input, of this shape.
    pub fn resize_gradient(&self, resizing: Resizing, input: &[usize]) -> Result<Self> {
        self.filter(resizing, input, true)
    }

    fn filter(&self, resizing: Resizing, input: &[usize], is_gradient: bool) -> Result<Self> {
        let op = Resize {
            name: resizing.name(),
            filtering: resizing.of(input)?,
            is_gradient,
        };
        let [result] = self.device().apply(op, &[&self.standard()?])?;
        Ok(result)
    }
}

#[derive(Debug)]
struct Resize {
    name: &'static str,
    filtering: Filtering,
    is_gradient: bool,
}

impl Op for Resize {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let [n, height, width, channels] = match self.is_gradient {
            true => self.filtering.input,
            false => self.filtering.output(),
        };
        let output = Layout::standard(layouts[0].dtype(), &[n, channels, height, width])?;
        let larger = output.count().max(layouts[0].count());
        Ok(Plan::new([output]).flops([4, larger]))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.filter_scratch(&self.filtering)
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], source) = (launch.typed_outputs(), launch.input(0).floats());
        let run = match self.is_gradient {
            true => Cpu::filter_gradient,
            false => Cpu::filter,
        };
        run(
            launch.cpu,
            &self.filtering,
            source,
            out.floats(),
            launch.scratch,
        );
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, source, out) = (launch.gpu, launch.inputs[0], launch.outputs[0]);
        Ok(match self.is_gradient {
            true => gpu.filter_gradient(&self.filtering, source, out),
            false => gpu.filter(&self.filtering, source, out),
        }?)
    }
}
