//! Repeating pixels, and summing them again, each the other's gradient.

use plimsoll_cpu::Upsample;

use crate::tensor::Call;
use crate::{
    Axes, CpuLaunch, CudaLaunch, ElementsMut, Error, Index, Indices, Layout, Op, Plan, Reach,
    Result, Tensor, Tile,
};

/// Larger scales are refused, which keeps arithmetic on sizes from overflowing.
const MAX_SCALE: usize = 1 << 15;

#[crate::locate_errors]
impl Tensor {
    /// Enlarges images by repeating each pixel `scale` times down and across.
    pub fn upsample_nearest2d(&self, scale: usize) -> Result<Self> {
        self.upsampled(scale, None)
    }

    /// Adds smaller images, [enlarged](Self::upsample_nearest2d) to the size of these, in one pass.
    pub fn add_upsampled(&self, low: &Self) -> Result<Self> {
        let ([_, _, height, _], [_, _, low_height, _]) = (self.dims()?, low.dims()?);
        low.upsampled((height / low_height.max(1)).max(1), Some(self))
    }

    fn upsampled(&self, scale: usize, addend: Option<&Self>) -> Result<Self> {
        let [batch, channels, height, width] = self.dims()?;
        let input = [batch, height, width, channels];
        if !(1..=MAX_SCALE).contains(&scale)
            || input.iter().any(|side| side.checked_mul(scale).is_none())
        {
            return Err(Error::Shape(format!(
                "cannot upsample {:?} by {scale}; the scale must be from 1 to {MAX_SCALE}",
                self.shape()
            )));
        }
        let (upsample, is_gradient) = (Upsample { input, scale }, false);
        Repeat {
            upsample,
            is_gradient,
        }
        .apply(&Vec::from_iter([self].into_iter().chain(addend)))
    }
}

/// Its inputs are the images and perhaps an addend, or the result's gradient.
#[derive(Clone, Copy, Debug)]
struct Repeat {
    upsample: Upsample,
    is_gradient: bool,
}

impl Repeat {
    fn apply(self, inputs: &[&Tensor]) -> Result<Tensor> {
        let call = Call::new(self.name(), inputs, &self.upsample.scale, |shapes| {
            Axes::along(shapes, &[2, 3])
        });
        let dense = inputs
            .iter()
            .map(|input| input.raw().standard())
            .collect::<Result<Vec<_>>>()?;
        let [result] = inputs[0].device().apply(self, &Vec::from_iter(&dense))?;
        let is_gradient = !self.is_gradient;
        call.gives(result, move |g, to| {
            to.give(0, |_| {
                Self {
                    is_gradient,
                    ..self
                }
                .apply(&[&g])
            })?;
            to.give(1, |_| Ok(g))
        })
    }
}

impl Op for Repeat {
    fn name(&self) -> &'static str {
        if self.is_gradient {
            "upsampling gradient"
        } else {
            "upsampling"
        }
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let [n, height, width, channels] = if self.is_gradient {
            self.upsample.input
        } else {
            self.upsample.output()
        };
        let (shape, addend) = ([n, channels, height, width], &layouts[layouts.len() - 1]);
        if layouts.len() > 1 && addend.shape() != shape {
            return Err(Error::Shape(format!(
                "{:?} gives {shape:?}, which does not match {:?}",
                layouts[0].shape(),
                addend.shape()
            )));
        }
        Ok(Plan::new([Layout::standard(
            layouts[0].dtype().promoted(addend.dtype()),
            &shape,
        )?]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let [_, height, width, _] = self.upsample.input;
        let (all, low) = (0..layouts.len(), usize::from(self.is_gradient));
        let side = |len, axis| {
            Index::independent(len).along([low], axis).reaching(
                all.clone().filter(|&place| place != low),
                axis,
                Reach::Steps(self.upsample.scale),
            )
        };
        Indices::over(layouts)
            .along_all(0)
            .with(side(height, 2))
            .with(side(width, 3))
            .along_all(1)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let [batch, channels, height, width] = tile.dims(self.is_gradient.into());
        let upsample = Upsample {
            input: [batch, height, width, channels],
            ..self.upsample
        };
        Some(Box::new(Self { upsample, ..*self }))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], x) = (
            launch.typed_outputs().map(ElementsMut::floats),
            launch.input(0).floats(),
        );
        let addend = (launch.inputs.len() > 1).then(|| launch.input(1).floats());
        match self.is_gradient {
            true => launch.cpu.upsample_gradient(&self.upsample, x, out),
            false => launch.cpu.upsample(&self.upsample, x, addend, out),
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (out, gpu, inputs) = (launch.outputs[0], launch.gpu, launch.inputs);
        Ok(match self.is_gradient {
            true => gpu.upsample_gradient(&self.upsample, inputs[0], out),
            false => gpu.upsample(&self.upsample, inputs[0], inputs.get(1).copied(), out),
        }?)
    }
}
