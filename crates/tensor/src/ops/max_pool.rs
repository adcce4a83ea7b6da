//! Max pooling. The gradient finds the maxima again, so no indices are stored.

use plimsoll_cpu::{Fold, MaxPool, window_halo};

use super::separable::Plane;
use crate::tensor::{Call, is_composing, through_twin};
use crate::{
    Axes, CpuLaunch, CudaLaunch, ElementsMut, Error, Index, Indices, Layout, Op, Plan, Reach,
    Result, Tensor, Tile,
};

/// Larger kernels and strides are refused, which keeps arithmetic on sizes from overflowing.
const MAX_SIDE: usize = 1 << 15;

/// How a pooling's window moves along `N` spatial axes.
#[derive(Clone, Copy, Debug)]
pub struct PoolWindow<const N: usize> {
    /// The window's sides.
    pub kernel: [usize; N],
    /// The step between windows.
    pub stride: [usize; N],
    /// Pixels added on each side.
    pub padding: [usize; N],
    /// Whether a last window may reach past the padding.
    pub rounds_up: bool,
}

impl<const N: usize> PoolWindow<N> {
    /// Windows that lie one beside the next.
    pub fn new(kernel: [usize; N]) -> Self {
        Self {
            kernel,
            stride: kernel,
            padding: [0; N],
            rounds_up: false,
        }
    }

    /// Its part in one plane.
    pub fn within(self, plane: Plane) -> PoolWindow<2> {
        PoolWindow {
            kernel: plane.of(&self.kernel, [1; 2]),
            stride: plane.of(&self.stride, [1; 2]),
            padding: plane.of(&self.padding, [0; 2]),
            rounds_up: self.rounds_up,
        }
    }
}

impl PoolWindow<2> {
    fn over(self, images: &Tensor) -> Result<MaxPool> {
        let Self {
            kernel,
            stride,
            padding,
            rounds_up,
        } = self;
        let [batch, channels, height, width] = images.dims()?;
        let input = [batch, height, width, channels];
        let pool = MaxPool {
            input,
            kernel,
            stride,
            padding,
            rounds_up,
        };
        let problem = if !(kernel.iter().chain(&stride)).all(|side| (1..=MAX_SIDE).contains(side)) {
            format!("kernel {kernel:?} and stride {stride:?} must be from 1 to {MAX_SIDE}")
        } else if (0..2).any(|axis| padding[axis] > kernel[axis] / 2) {
            format!("padding {padding:?} must be at most half of kernel {kernel:?}")
        } else if height.min(width) == 0 || pool.output()[1..3].contains(&0) {
            format!(
                "an input of {height}×{width} is too small for kernel {kernel:?} with padding {padding:?}"
            )
        } else {
            return Ok(pool);
        };
        Err(Error::Shape(problem).context("max pooling"))
    }
}

#[crate::locate_errors]
impl Tensor {
    /// The largest value in each window of images, one beside the next. Rows and columns that fill
    /// no window are left out. The `MaxPool2d` layer also takes a stride and padding.
    pub fn max_pool2d(&self, kernel: usize) -> Result<Self> {
        max_pool(self, PoolWindow::new([kernel; 2]))
    }
}

/// The largest value of each window of images.
pub fn max_pool(images: &Tensor, window: PoolWindow<2>) -> Result<Tensor> {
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
        -(pool.padding[axis - 2] as i64),
        pool.stride[axis - 2] as i64,
        windows,
        x.device(),
    )?;
    // A window that reaches into the padding holds the edge anyway.
    let places = (starts.unsqueeze(1)? + Tensor::arange(pool.kernel[axis - 2], x.device()))?
        .clamp(0, last)?;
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
        let side = |axis: usize| {
            let MaxPool {
                kernel,
                stride,
                padding,
                rounds_up,
                ..
            } = self.pool;
            let [kernel, stride, padding] = [kernel, stride, padding].map(|pair| pair[axis - 2]);
            // A tile's last window is cut short if the whole's is.
            let halo = window_halo(kernel - 1, stride, padding, false)
                + usize::from(rounds_up && kernel > 1);
            // A gradient comes from the windows around it, and each of those must be whole.
            let halo = halo * (1 + usize::from(self.is_gradient));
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
        place == 2
            && !is_on_gpu
            && (0..2).any(|axis| self.pool.kernel[axis] > self.pool.stride[axis])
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
