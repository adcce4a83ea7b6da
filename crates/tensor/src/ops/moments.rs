//! The moments that norms go by, and adding them up over ranks.

use plimsoll_cpu::Matrices;

use crate::follow::AllReduce;
use crate::{
    CpuLaunch, CudaLaunch, DType, Device, Indices, Layout, Op, Plan, RawTensor, Result, Tile,
};

/// The mean and the biased variance of each channel.
#[derive(Clone, Debug)]
pub(crate) struct Moments {
    pub(crate) mean: RawTensor,
    pub(crate) variance: RawTensor,
}

impl Moments {
    /// Those of each column of each matrix of a dense array. Errors give `name`.
    pub(super) fn of(name: &'static str, x: &RawTensor, shape: Matrices) -> Result<Self> {
        let op = |pools| Measure { name, shape, pools };
        let [mut mean, mut variance] = x.device().apply(op(false), &[x])?;
        if shape.blocks() > 1 {
            [mean, variance] = x.device().apply(op(true), &[&mean, &variance])?;
        }
        Ok(Self { mean, variance })
    }

    pub(super) fn pair(&self) -> [&RawTensor; 2] {
        [&self.mean, &self.variance]
    }

    /// Those of the whole batch, of which this rank has `count` values in a channel.
    pub(super) fn over_ranks(
        &self,
        op: &str,
        count: usize,
        all_reduce: &AllReduce,
    ) -> Result<Self> {
        let read = RawTensor::to_vecs::<f32>(&[&self.mean, &self.variance])?;
        let mut sums = Vec::from_iter(sums_of_moments(count, &read[0], &read[1]));
        all_reduce(op, &mut sums)?;
        moments_of_sums(self.mean.device(), &sums)
    }
}

/// Moments in a form that ranks can add up: the count, each channel's sum, and each one's sum of squares.
pub(crate) fn sums_of_moments(
    count: usize,
    means: &[f32],
    variances: &[f32],
) -> impl Iterator<Item = f64> {
    let means = means.iter().map(|&mean| f64::from(mean));
    let squares =
        (means.clone().zip(variances)).map(|(mean, &variance)| mean * mean + f64::from(variance));
    [1.0]
        .into_iter()
        .chain(means)
        .chain(squares)
        .map(move |x| x * count as f64)
}

/// Undoes [`sums_of_moments`].
pub(crate) fn moments_of_sums(device: &Device, sums: &[f64]) -> Result<Moments> {
    let (count, (totals, squares)) = (sums[0], sums[1..].split_at(sums.len() / 2));
    let upload = |values: Vec<f32>| RawTensor::from_slice(device, &[values.len()], &values);
    let means = totals.iter().map(|total| total / count);
    let variances = (means.clone().zip(squares))
        .map(|(mean, squares)| (squares / count - mean * mean).abs() as f32);
    Ok(Moments {
        mean: upload(means.map(|mean| mean as f32).collect())?,
        variance: upload(variances.collect())?,
    })
}

/// Takes the moments of each block, or `pools` those of each matrix's blocks.
#[derive(Debug)]
struct Measure {
    name: &'static str,
    shape: Matrices,
    pools: bool,
}

impl Op for Measure {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let [outer, blocks, inner] = self.shape.results();
        let vector = Layout::row_major(
            DType::F32,
            &[outer * if self.pools { 1 } else { blocks } * inner],
        )?;
        Ok(Plan::new([vector.clone(), vector]).flops([6, layouts[0].count()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        if !self.pools {
            return Indices::of_reduction(layouts, self.shape);
        }
        let [outer, blocks, inner] = self.shape.results();
        Indices::over_arrays(layouts, |place| {
            [outer, if place < 2 { blocks } else { 1 }, inner]
        })
        .along_all(0)
        .along_all(2)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let part = tile.matrices(0, self.shape);
        let len = if self.pools { self.shape.len } else { part.len };
        Some(Box::new(Self {
            shape: Matrices { len, ..part },
            ..*self
        }))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, moments) = (launch.cpu, launch.outputs());
        match self.pools {
            true => cpu.pool_moments(self.shape, [launch.inputs[0], launch.inputs[1]], moments),
            false => cpu.moments(self.shape, launch.input(0).floats(), moments),
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, inputs, moments) = (
            launch.gpu,
            launch.inputs,
            [launch.outputs[0], launch.outputs[1]],
        );
        Ok(match self.pools {
            true => gpu.pool_moments(self.shape, [inputs[0], inputs[1]], moments),
            false => gpu.moments(self.shape, inputs[0], moments),
        }?)
    }
}
