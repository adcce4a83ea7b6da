use std::ops::Range;

use crate::{
    CpuLaunch, CudaLaunch, DType, Device, Distribution, Draw, Error, Layout, Op, Plan, RawTensor,
    Result,
};

impl RawTensor {
    /// A tensor of random numbers, which are drawn in the [standard order](crate::Order::standard).
    pub fn random(
        device: &Device,
        shape: &[usize],
        distribution: Distribution,
        draw: Draw,
    ) -> Result<Self> {
        let layout = Layout::standard(DType::F32, shape)?;
        let [numbers] = device.apply(
            Random {
                layout,
                distribution,
                draw,
            },
            &[],
        )?;
        Ok(numbers)
    }

    /// A tensor of whole numbers spread evenly over a range.
    pub fn random_whole(
        device: &Device,
        shape: &[usize],
        range: Range<i64>,
        draw: Draw,
    ) -> Result<Self> {
        let (layout, low, high) = (Layout::standard(DType::I64, shape)?, range.start, range.end);
        let [numbers] = device.apply(
            RandomWhole {
                layout,
                range,
                draw,
            },
            &[],
        )?;
        Ok(numbers.known_within(low, high - 1))
    }

    /// Zeroes each element with this probability, and scales the others to keep the mean.
    pub fn dropout(&self, probability: f32, draw: Draw) -> Result<Self> {
        let [kept] = self
            .device()
            .apply(Dropout { probability, draw }, &[&self.standard()?])?;
        Ok(kept)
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

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.typed_outputs();
        let (x, out) = (launch.input(0).floats(), out.floats());
        launch.cpu.dropout(self.probability, self.draw, x, out);
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (x, out) = (launch.inputs[0], launch.outputs[0]);
        Ok(launch.gpu.dropout(self.probability, self.draw, x, out)?)
    }
}
