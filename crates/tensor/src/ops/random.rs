//! Random tensors, and dropout. The numbers are drawn in the [standard order](crate::Order::standard).

use std::ops::Range;

use plimsoll_cpu::Distribution;

use crate::follow::Signature;
use crate::random_stream::next_draw;
use crate::tensor::Call;
use crate::{CpuLaunch, CudaLaunch, DType, Device, Draw, Error, Layout, Op, Plan, Result, Tensor};

impl Tensor {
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
        let (layout, draw) = (
            Layout::standard(DType::F32, shape)?,
            call.locate(draw, shape),
        );
        let [numbers] = device.apply(
            Random {
                layout,
                distribution,
                draw,
            },
            &[],
        )?;
        call.gives_constant(numbers)
    }

    /// Random whole numbers spread evenly over a range, keyed as for [`normal`](Self::normal).
    pub fn randint(range: Range<i64>, shape: &[usize], device: &Device) -> Result<Self> {
        let draw = next_draw(shape);
        let call = Call::of("randint", &[], &(&range, draw.key), || {
            Signature::Random(shape)
        });
        let (layout, draw) = (
            Layout::standard(DType::I64, shape)?,
            call.locate(draw, shape),
        );
        let Range { start, end } = range;
        let [numbers] = device.apply(
            RandomWhole {
                layout,
                range,
                draw,
            },
            &[],
        )?;
        call.gives_constant(numbers.known_within(start, end - 1))
    }

    /// Zeroes each element with this probability and scales the rest to keep the mean, in any mode.
    /// The numbers are keyed as for [`normal`](Self::normal), so no mask is stored.
    pub fn dropout(&self, probability: f64) -> Result<Self> {
        self.dropped(probability, next_draw(self.shape()), false)
    }

    /// With `is_repeat`, the numbers are those of an earlier call, as in a rule.
    pub(super) fn dropped(&self, probability: f64, earlier: Draw, is_repeat: bool) -> Result<Self> {
        let call = Call::elementwise("dropout", &[self], &(probability, earlier.key));
        let draw = call.locate(earlier, self.shape());
        if is_repeat && draw != earlier {
            call.couple();
        }
        let op = Dropout {
            probability: probability as f32,
            draw,
        };
        let [kept] = self.device().apply(op, &[&self.raw().standard()?])?;
        call.gives_one(kept, move |g, _| g.dropped(probability, draw, true))
    }
}

#[derive(Debug)]
struct Random {
    layout: Layout,
    distribution: Distribution,
    draw: Draw,
}

impl Op for Random {
    fn name(&self) -> &'static str {
        "random"
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.layout.clone()]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.outputs();
        launch.cpu.random(self.distribution, self.draw, out);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        Ok((launch.gpu).random(self.distribution, self.draw, launch.outputs[0])?)
    }
}

#[derive(Debug)]
struct RandomWhole {
    layout: Layout,
    range: Range<i64>,
    draw: Draw,
}

impl Op for RandomWhole {
    fn name(&self) -> &'static str {
        "randint"
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        if self.range.is_empty() {
            return Err(Error::Input(format!("{:?} holds no number", self.range)));
        }
        Ok(Plan::new([self.layout.clone()]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (Range { start, end }, [out]) = (self.range.clone(), launch.typed_outputs());
        (launch.cpu).random_whole(start, end.abs_diff(start), self.draw, out.of());
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (Range { start, end }, out) = (self.range.clone(), launch.outputs[0]);
        Ok((launch.gpu).random_whole(start, end.abs_diff(start), self.draw, out)?)
    }
}

#[derive(Debug)]
struct Dropout {
    probability: f32,
    draw: Draw,
}

impl Op for Dropout {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        if !(0.0..=1.0).contains(&self.probability) {
            return Err(Error::Input(format!(
                "the probability must be from 0 to 1, not {}",
                self.probability
            )));
        }
        Ok(Plan::new([Layout::standard(
            layouts[0].dtype(),
            layouts[0].shape(),
        )?]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.typed_outputs();
        let (x, out) = (launch.input(0).floats(), out.floats());
        launch.cpu.dropout(self.probability, self.draw, x, out);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (x, out) = (launch.inputs[0], launch.outputs[0]);
        Ok(launch.gpu.dropout(self.probability, self.draw, x, out)?)
    }
}
