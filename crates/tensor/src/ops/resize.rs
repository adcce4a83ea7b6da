//! Average pooling and interpolation. Each is linear, and so is its gradient's gradient.

use std::rc::Rc;

use plimsoll_cpu::{Cpu, Filter, Filtering, window_count};

use super::PoolWindow;
use crate::tensor::Call;
use crate::{
    Axes, CpuLaunch, CudaLaunch, Error, Index, Indices, Layout, Op, Plan, Reach, Result, Size2d,
    Tensor, Tile,
};

const MAX_SIDE: usize = Filtering::MAX_SIDE;

/// A linear change of images' size. Pairs are height first.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Resizing {
    /// The mean of each window, which may count its padding as zeros.
    Average {
        window: PoolWindow<2>,
        counts_padding: bool,
    },
    /// The nearest pixels.
    Nearest { size: [usize; 2] },
    /// The means of windows that cover the image evenly.
    Adaptive { size: [usize; 2] },
    /// Bilinear interpolation.
    Bilinear {
        size: [usize; 2],
        aligns_corners: bool,
    },
}

impl Resizing {
    fn name(self) -> &'static str {
        match self {
            Self::Average { .. } => "average pooling",
            Self::Adaptive { .. } => "adaptive average pooling",
            Self::Nearest { .. } => "interpolation",
            Self::Bilinear { .. } => "bilinear interpolation",
        }
    }

    pub(super) fn of(self, shape: &[usize]) -> Result<Filtering> {
        let refuse = |problem: String| Error::Shape(problem).context(self.name());
        let &[batch, channels, height, width] = shape else {
            return Err(refuse(format!(
                "expected 4 axes, but the shape is {shape:?}"
            )));
        };
        let are_sound = |sides: [usize; 2]| sides.iter().all(|side| (1..=MAX_SIDE).contains(side));
        let (size, filters) = match self {
            Self::Nearest { size } => (size, [Filter::Nearest; 2]),
            Self::Adaptive { size } => (size, [Filter::Bins; 2]),
            Self::Bilinear {
                size,
                aligns_corners,
            } => (size, [Filter::Linear { aligns_corners }; 2]),
            Self::Average {
                window,
                counts_padding,
            } => {
                let PoolWindow {
                    kernel,
                    stride,
                    padding,
                    rounds_up,
                } = window;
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
                    let window = [kernel[axis], stride[axis], padding[axis]];
                    Some(window_count(shape[2 + axis], window, rounds_up))
                        .filter(|&count| count > 0)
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
            whole: [[height, size[0]], [width, size[1]]],
            origin: [[0; 2]; 2],
        })
    }
}

#[crate::locate_errors]
impl Tensor {
    /// The mean of each window of images, one beside the next. Rows and columns that fill no
    /// window are left out. The `AvgPool2d` layer also takes a stride and padding.
    pub fn avg_pool2d(&self, kernel: impl Size2d) -> Result<Self> {
        let (window, counts_padding) = (PoolWindow::new(kernel.sides()), true);
        resize(
            self,
            Resizing::Average {
                window,
                counts_padding,
            },
        )
    }

    /// Images of this size, each of whose pixels is the mean of those that it overlaps.
    pub fn adaptive_avg_pool2d(&self, size: impl Size2d) -> Result<Self> {
        resize(self, Resizing::Adaptive { size: size.sides() })
    }

    /// Images of this size, larger or smaller, by bilinear interpolation with no antialiasing.
    /// With `align_corners` the centres of the corner pixels stay in place, and otherwise the edges.
    pub fn resize_bilinear2d(&self, size: impl Size2d, align_corners: bool) -> Result<Self> {
        resize(
            self,
            Resizing::Bilinear {
                size: size.sides(),
                aligns_corners: align_corners,
            },
        )
    }
}

/// Images at another size.
pub fn resize(images: &Tensor, resizing: Resizing) -> Result<Tensor> {
    let (filtering, is_gradient) = (resizing.of(images.shape())?, false);
    Resize {
        resizing,
        filtering,
        is_gradient,
    }
    .apply(images)
}

#[derive(Clone, Copy, Debug)]
struct Resize {
    resizing: Resizing,
    filtering: Filtering,
    is_gradient: bool,
}

impl Resize {
    fn apply(self, x: &Tensor) -> Result<Tensor> {
        let call = Call::new(
            self.name(),
            &[x],
            &(self.resizing, self.is_gradient),
            |shapes| Axes::along(shapes, &[2, 3]),
        );
        let [result] = match self.resizing {
            // The filter would leave each channel's mean to one thread of a GPU, in one running sum.
            Resizing::Adaptive { size: [1, 1] } if !self.is_gradient && x.dtype().is_float() => [x
                .raw()
                .sum_over(&[2, 3], x.count_of(&[2, 3]).recip())?
                .to_dtype(x.dtype())?],
            _ => x.device().apply(self, &[&x.raw().standard()?])?,
        };
        let is_gradient = !self.is_gradient;
        call.gives_one(result, move |g, _| {
            Self {
                is_gradient,
                ..self
            }
            .apply(&g)
        })
    }
}

impl Op for Resize {
    fn name(&self) -> &'static str {
        self.resizing.name()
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

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let (filtering, is_gradient) = (self.filtering, self.is_gradient);
        let side = |axis: usize| {
            let read = move |range| match is_gradient {
                true => filtering.targets(axis, range),
                false => filtering.sources(axis, range),
            };
            Index::independent(layouts[1].shape()[2 + axis])
                .along([1], 2 + axis)
                .reaching([0], 2 + axis, Reach::Mapped(Rc::new(read)))
        };
        Indices::over(layouts)
            .along_all(0)
            .with(side(0))
            .with(side(1))
            .along_all(1)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let [x, y] = [self.is_gradient, !self.is_gradient].map(usize::from);
        let ([batch, channels, height, width], [_, _, size @ ..]) =
            (tile.dims(x), tile.dims::<4>(y));
        let filtering = Filtering {
            input: [batch, height, width, channels],
            size,
            origin: [2, 3].map(|axis| [tile.start(x, axis), tile.start(y, axis)]),
            ..self.filtering
        };
        Some(Box::new(Self { filtering, ..*self }))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.filter_scratch(&self.filtering)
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

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, source, out) = (launch.gpu, launch.inputs[0], launch.outputs[0]);
        Ok(match self.is_gradient {
            true => gpu.filter_gradient(&self.filtering, source, out),
            false => gpu.filter(&self.filtering, source, out),
        }?)
    }
}
