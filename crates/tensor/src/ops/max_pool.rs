//! Max pooling. The gradient finds the maxima again, so no indices are stored.

use plimsoll_cpu::{Fold, MaxPool, window_halo};

use crate::tensor::{Call, is_composing, through_twin};
use crate::{
    Axes, CpuLaunch, CudaLaunch, ElementsMut, Error, Index, Indices, Layout, Op, Plan, Reach,
    Result, Tensor, Tile,
};

/// Larger kernels and strides are refused, which keeps arithmetic on sizes from overflowing.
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
    fn over(self, images: &Tensor) -> Result<MaxPool> {
        let Self {
            kernel,
            stride,
            padding,
        } = self;
        let [batch, channels, height, width] = images.dims()?;
        let input = [batch, height, width, channels];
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

impl Tensor {
    /// The largest value in each `kernel` by `kernel` square of images. Rows and columns that fill
    /// no square are left out. The `MaxPool2d` layer also takes a stride and padding.
    pub fn max_pool2d(&self, kernel: usize) -> Result<Self> {
        max_pool(
            self,
            PoolWindow {
                kernel,
                stride: kernel,
                padding: 0,
            },
        )
    }
}

/// The largest value of each window of images.
pub fn max_pool(images: &Tensor, window: PoolWindow) -> Result<Tensor> {
    let call = Call::new("max pooling", &[images], &window, |shapes| {
        Axes::along(shapes, &[2, 3])
    });
    let (pool, x) = (window.over(images)?, images.standard()?);
    let [maxima] = x.device().apply(
        Pool {
            pool,
            is_gradient: false,
        },
        &[x.raw()],
    )?;
    call.gives(maxima, move |g, to| {
        if is_composing() {
            return through_twin(g, to, &[&x], &|x| twin(&twin(&x[0], pool, 3)?, pool, 2));
        }
        let [gradient] = x.device().apply(
            Pool {
                pool,
                is_gradient: true,
            },
            &[x.raw(), &g.raw().standard()?],
        )?;
        drop((x, g));
        to.give(0, |_| Ok(Tensor::from_raw(gradient)))
    })
}

/// Pools along one axis. Across and then down finds the first maximum of a window, as the kernels do.
fn twin(x: &Tensor, pool: MaxPool, axis: usize) -> Result<Tensor> {
    let (windows, last) = (pool.output()[axis - 1], x.shape()[axis] as i64 - 1);
    let starts = Tensor::counting(
        -(pool.padding as i64),
        pool.stride as i64,
        windows,
        x.device(),
    )?;
    // A window that reaches into the padding holds the edge anyway.
    let places =
        (starts.unsqueeze(1)? + Tensor::arange(pool.kernel, x.device()))?.clamp(0, last)?;
    let windows = x.index_select(axis, &places)?;
    windows
        .picked(axis + 1, &windows.places_of(Fold::ArgMax, axis + 1)?)?
        .squeeze(axis + 1)
}

/// Its inputs are the images, and for their gradient that of the result.
#[derive(Debug)]
struct Pool {
    pool: MaxPool,
    is_gradient: bool,
}

impl Op for Pool {
    fn name(&self) -> &'static str {
        if self.is_gradient {
            "max pooling gradient"
        } else {
            "max pooling"
        }
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let [n, height, width, channels] = if self.is_gradient {
            self.pool.input
        } else {
            self.pool.output()
        };
        Ok(Plan::new([Layout::standard(
            layouts[0].dtype(),
            &[n, channels, height, width],
        )?]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let MaxPool {
            kernel,
            stride,
            padding,
            ..
        } = self.pool;
        // A gradient comes from the windows around it, and each of those must be whole.
        let halo =
            window_halo(kernel - 1, stride, padding, false) * (1 + usize::from(self.is_gradient));
        let side = |axis: usize| {
            Index::independent(self.pool.output()[axis - 1])
                .halo(halo)
                .grain(halo)
                .along([1], axis)
                .reaching([0, 2], axis, Reach::Sliding(stride))
        };
        Indices::over(layouts)
            .along_all(0)
            .with(side(2))
            .with(side(3))
            .along_all(1)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let [batch, channels, height, width] = tile.dims(0);
        let pool = MaxPool {
            input: [batch, height, width, channels],
            ..self.pool
        };
        Some(Box::new(Self { pool, ..*self }))
    }

    /// Overlapping windows add to a gradient in turn, which should be rounded only once.
    fn needs_f32(&self, place: usize, is_on_gpu: bool) -> bool {
        place == 2 && self.pool.kernel > self.pool.stride && !is_on_gpu
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], x) = (
            launch.typed_outputs().map(ElementsMut::floats),
            launch.input(0).floats(),
        );
        match self.is_gradient {
            true => launch
                .cpu
                .max_pool_gradient(&self.pool, x, launch.input(1).floats(), out),
            false => launch.cpu.max_pool(&self.pool, x, out),
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (out, gpu, inputs) = (launch.outputs[0], launch.gpu, launch.inputs);
        Ok(match self.is_gradient {
            true => gpu.max_pool_gradient(&self.pool, inputs[0], inputs[1], out),
            false => gpu.max_pool(&self.pool, inputs[0], out),
        }?)
    }
}
