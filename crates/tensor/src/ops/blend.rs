//! Blending moments over steps and micro-batches. On a GPU all of a model's blends share their launches.

use plimsoll_cpu::MomentBlend;

use super::moments::Moments;
use crate::{
    CpuLaunch, CudaLaunch, DType, Error, Indices, Layout, Op, Plan, Result, is_rehearsing,
};

/// Blends that share a launch are all in memory, and take at most one part in this many of the limit.
const PARTS_OF_LIMIT: usize = 8;

/// A blend that is yet to be made.
pub(crate) struct Blending<'a>(MomentBlend, [&'a Moments; 2]);

impl Moments {
    /// The moments of two sets together, of which `other` makes up this `fraction`.
    pub(crate) fn pooled(&self, other: &Self, fraction: f64) -> Result<Self> {
        let blending = self.blending(other, [fraction, fraction, fraction * (1.0 - fraction)]);
        Ok(Blending::all(&[blending])?.remove(0))
    }

    /// A move by `momentum` toward `other`, whose variance is first multiplied by `correction`.
    pub(crate) fn moving_toward<'a>(
        &'a self,
        other: &'a Self,
        momentum: f64,
        correction: f64,
    ) -> Blending<'a> {
        self.blending(other, [momentum, momentum * correction, 0.0])
    }

    fn blending<'a>(&'a self, other: &'a Self, factors: [f64; 3]) -> Blending<'a> {
        let [fraction, variance, distance] = factors.map(|factor| factor as f32);
        Blending(
            MomentBlend {
                fraction,
                variance,
                distance,
            },
            [self, other],
        )
    }
}

impl Blending<'_> {
    pub(crate) fn all(mut blendings: &[Self]) -> Result<Vec<Moments>> {
        let mut blended = Vec::new();
        while let Some(Self(_, [first, _])) = blendings.first() {
            let device = first.mean.device();
            // A rehearsal looks for the smallest limit, under which nothing is shared.
            let may_share = device.gpu().is_some() && !is_rehearsing();
            let mut room = device.allocator().limit() / PARTS_OF_LIMIT;
            let shares = |Self(_, [own, _]): &&Self| {
                room = room.saturating_sub(6 * own.mean.value().bytes());
                may_share && own.mean.device() == device && room > 0
            };
            let some;
            (some, blendings) =
                blendings.split_at(blendings.iter().take_while(shares).count().max(1));
            let inputs = Vec::from_iter(some.iter().flat_map(|it| it.1).flat_map(Moments::pair));
            let mut vectors = device
                .apply_for_many(Blend(some.iter().map(|it| it.0).collect()), &inputs)?
                .into_iter();
            while let Some((mean, variance)) = vectors.next().zip(vectors.next()) {
                blended.push(Moments { mean, variance });
            }
        }
        Ok(blended)
    }
}

/// Each blend takes two means and variances, and gives one.
#[derive(Debug)]
struct Blend(Vec<MomentBlend>);

impl Op for Blend {
    fn name(&self) -> &'static str {
        "running statistics"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let mut outputs = Vec::new();
        for inputs in layouts.chunks(4) {
            let vector = Layout::row_major(DType::F32, &inputs[0].dims::<1>()?)?;
            if let Some(stray) = inputs.iter().find(|input| input.shape() != vector.shape()) {
                let (own, other) = (vector.shape(), stray.shape());
                return Err(Error::Shape(format!("cannot blend {own:?} with {other:?}")));
            }
            outputs.extend([vector.clone(), vector]);
        }
        Ok(Plan::new(outputs))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        match self.0.len() {
            1 => Indices::over(layouts).along_all(0),
            _ => Indices::over(layouts),
        }
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (outputs, inputs) = (launch.outputs(), launch.inputs.as_chunks().0);
        (launch.cpu).blend_moments(self.0[0], [inputs[0], inputs[1]], outputs);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (inputs, outputs) = (launch.inputs.as_chunks().0, launch.outputs.as_chunks().0);
        let blends = (self.0.iter().enumerate())
            .map(|(at, &blend)| (blend, [inputs[2 * at], inputs[2 * at + 1], outputs[at]]));
        Ok(launch.gpu.blend_moments(&Vec::from_iter(blends))?)
    }
}
