//! New tensors that are made from no other's values. Random ones are drawn in the [standard order](Order::standard).

use std::ops::Range;

use plimsoll_cpu::{Distribution, Function};

use crate::follow::Signature;
use crate::random_stream::next_draw;
use crate::tensor::{Call, Placed};
use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Device, Draw, Error, Index, Indices, Layout, Op, Order,
    Plan, RawTensor, Result, Tensor, Tile,
};

#[crate::locate_errors]
impl Tensor {
    /// A tensor with one value everywhere.
    pub fn full(value: f64, shape: &[usize], device: &Device) -> Result<Self> {
        let call = Call::of("full", &[], &(), || Signature::Broadcast(shape)).literal();
        let (order, value) = (Order::standard(shape.len()), call.number(value) as f32);
        call.gives_constant(RawTensor::full(device, shape, &order, value)?)
    }

    /// A tensor of zeros.
    pub fn zeros(shape: &[usize], device: &Device) -> Result<Self> {
        Self::full(0.0, shape, device)
    }

    /// A tensor of ones.
    pub fn ones(shape: &[usize], device: &Device) -> Result<Self> {
        Self::full(1.0, shape, device)
    }

    /// The whole numbers from 0 up to `len`, as `I64`.
    pub fn arange(len: usize, device: &Device) -> Result<Self> {
        Self::counting(0, 1, len, device).map_err(|error| error.context("arange"))
    }

    /// `len` evenly spaced numbers, from `first` to `last`.
    pub fn linspace(first: f64, last: f64, len: usize, device: &Device) -> Result<Self> {
        // Weighing the two ends makes both exact.
        let fraction = (Self::arange(len, device)? / (len.max(2) as i64 - 1).placed(device)?)?;
        (1.0 - &fraction)? * first + (fraction * last)?
    }

    /// The identity matrix, `[len, len]`.
    pub fn eye(len: usize, device: &Device) -> Result<Self> {
        let places = Self::arange(len, device)?;
        places.unsqueeze(1)?.eq(&places)?.to_dtype(DType::F32)
    }

    /// Normal random numbers.
    ///
    /// Inside a trainer's step they are the same however the batch is split, and however often it
    /// is tried.
    pub fn normal(mean: f64, std: f64, shape: &[usize], device: &Device) -> Result<Self> {
        Self::random(
            Distribution::Normal {
                mean: mean as f32,
                std: std as f32,
            },
            shape,
            device,
        )
    }

    /// Random numbers spread evenly from `low` up to `high`, keyed as for [`normal`](Self::normal).
    pub fn uniform(low: f64, high: f64, shape: &[usize], device: &Device) -> Result<Self> {
        Self::random(
            Distribution::Uniform {
                low: low as f32,
                high: high as f32,
            },
            shape,
            device,
        )
    }

    fn random(distribution: Distribution, shape: &[usize], device: &Device) -> Result<Self> {
        let draw = next_draw(shape);
        let call = Call::of("random", &[], &(distribution, draw.key), || {
            Signature::Random(shape)
        });
        let source = Source::Random(distribution, call.locate(draw, shape));
        call.gives_constant(source.fill(device, Layout::standard(DType::F32, shape)?)?)
    }

    /// Random whole numbers spread evenly over a range, keyed as for [`normal`](Self::normal).
    pub fn randint(range: Range<i64>, shape: &[usize], device: &Device) -> Result<Self> {
        let draw = next_draw(shape);
        let call = Call::of("randint", &[], &(&range, draw.key), || {
            Signature::Random(shape)
        });
        if range.is_empty() {
            return Err(Error::Input(format!("randint: {range:?} holds no number")));
        }
        let source = Source::RandomWhole(
            range.start,
            range.end.abs_diff(range.start),
            call.locate(draw, shape),
        );
        let numbers = source.fill(device, Layout::standard(DType::I64, shape)?)?;
        call.gives_constant(numbers.known_within(range.start, range.end - 1))
    }

    /// A tensor of this shape and type, on this device, with one value everywhere.
    pub fn full_like(&self, value: f64) -> Result<Self> {
        self.filled_like(value, self.shape())
    }

    pub(crate) fn filled_like(&self, value: f64, shape: &[usize]) -> Result<Self> {
        let call = Call::of("full", &[], &(), || Signature::Broadcast(shape)).literal();
        let (layout, value) = (Layout::standard(self.dtype(), shape)?, call.number(value));
        let filled = match self.dtype() {
            DType::I64 => RawTensor::counting(self.device(), layout, value as i64, 0),
            DType::Bool => RawTensor::counting(self.device(), layout, (value != 0.0).into(), 0),
            _ => RawTensor::filled(self.device(), layout, value as f32),
        };
        call.gives_constant(filled?)
    }

    /// Zeros of this shape and type, on this device.
    pub fn zeros_like(&self) -> Result<Self> {
        self.full_like(0.0)
    }

    /// Ones of this shape and type, on this device.
    pub fn ones_like(&self) -> Result<Self> {
        self.full_like(1.0)
    }

    pub(crate) fn counting(start: i64, step: i64, len: usize, device: &Device) -> Result<Self> {
        let layout = Layout::row_major(DType::I64, &[len])?;
        let call = Call::new("arange", &[], &[start, step], |_| Axes::whole());
        call.gives_constant(RawTensor::counting(device, layout, start, step)?)
    }
}

impl RawTensor {
    /// An `f32` tensor with one value everywhere, dense in the given order.
    pub fn full(device: &Device, shape: &[usize], order: &Order, value: f32) -> Result<Self> {
        Self::filled(device, Layout::dense(DType::F32, shape, order)?, value)
    }

    /// Zeros of this tensor's type that lie as it does.
    pub fn zeros_like(&self) -> Result<Self> {
        let layout = Layout::dense(self.dtype(), self.shape(), &self.layout().order())?;
        Self::filled(self.device(), layout, 0.0)
    }

    /// A dense tensor with one value everywhere.
    pub(super) fn filled(device: &Device, layout: Layout, value: f32) -> Result<Self> {
        if !layout.dtype().is_float() {
            return Self::counting(device, layout, value as i64, 0);
        }
        Source::Constant(value).fill(device, layout)
    }

    /// A tensor whose elements, as they lie, are `start`, `start + step` and so on.
    pub(crate) fn counting(device: &Device, layout: Layout, start: i64, step: i64) -> Result<Self> {
        let steps = i64::try_from(layout.count().saturating_sub(1)).ok();
        let last = steps.and_then(|steps| steps.checked_mul(step)?.checked_add(start));
        let numbers = Source::Count { start, step }.fill(device, layout)?;
        Ok(match last {
            Some(last) => numbers.known_within(start.min(last), start.max(last)),
            None => numbers,
        })
    }
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Constant(f32),
    Count {
        start: i64,
        step: i64,
    },
    Random(Distribution, Draw),
    /// The least number, and how many there are to choose from.
    RandomWhole(i64, u64, Draw),
}

impl Source {
    fn fill(self, device: &Device, layout: Layout) -> Result<RawTensor> {
        device.apply(Fill(self, layout), &[]).map(|[filled]| filled)
    }
}

/// Those of dense tensors whose elements draw numbers in turn: the runs between gaps, and each run.
pub(super) fn drawn_indices(layouts: &[Layout], draw: Draw) -> Indices {
    let count = layouts[0].count();
    let shape @ [runs, run] = [count.div_ceil(draw.run), count.min(draw.run)];
    let index = |len, axis| {
        Index::independent(len)
            .nested()
            .along(0..layouts.len(), axis)
    };
    Indices::over_arrays(layouts, |_| shape)
        .with(index(runs, 0))
        .with(index(run, 1))
}

/// The numbers that a tile of those has in the whole.
pub(super) fn drawn_in(tile: &Tile, draw: Draw) -> Draw {
    Draw {
        offset: draw.counter(tile.start(0, 0) * draw.run + tile.start(0, 1)),
        ..draw
    }
}

#[derive(Debug)]
struct Fill(Source, Layout);

impl Op for Fill {
    fn name(&self) -> &'static str {
        match self.0 {
            Source::Constant(_) | Source::Count { step: 0, .. } => "full",
            Source::Count { .. } => "arange",
            Source::Random(..) => "random",
            Source::RandomWhole(..) => "randint",
        }
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.1.clone()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        match self.0 {
            Source::Random(_, draw) | Source::RandomWhole(.., draw) => drawn_indices(layouts, draw),
            _ => Indices::over_arrays(layouts, |_| [self.1.count()]).along_all(0),
        }
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let source = match self.0 {
            Source::Constant(_) => self.0,
            Source::Count { start, step } => Source::Count {
                start: start.wrapping_add(step.wrapping_mul(tile.start(0, 0) as i64)),
                step,
            },
            Source::Random(distribution, draw) => {
                Source::Random(distribution, drawn_in(tile, draw))
            }
            Source::RandomWhole(least, count, draw) => {
                Source::RandomWhole(least, count, drawn_in(tile, draw))
            }
        };
        Some(Box::new(Self(source, tile.layouts[0].clone())))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], cpu, shape) = (launch.typed_outputs(), launch.cpu, [self.1.count()]);
        match self.0 {
            Source::Constant(value) => cpu.map(
                Function::constant.with([value, 0.0]),
                &shape,
                &[],
                out.floats(),
            ),
            Source::Count { start, step } => cpu.count(start, step, out.values()),
            Source::Random(distribution, draw) => cpu.random(distribution, draw, out.of()),
            Source::RandomWhole(least, count, draw) => {
                cpu.random_whole(least, count, draw, out.of())
            }
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, out) = (launch.gpu, launch.outputs[0]);
        Ok(match self.0 {
            Source::Constant(value) => gpu.fill(value, out),
            Source::Count { start, step } => gpu.count(start, step, out),
            Source::Random(distribution, draw) => gpu.random(distribution, draw, out),
            Source::RandomWhole(least, count, draw) => gpu.random_whole(least, count, draw, out),
        }?)
    }
}
