//! Normalising by given [moments](super::moments), and its gradient: what batch and instance norm are made of.

use plimsoll_cpu::{Norm, NormInputs};

use crate::layout::Few;
use crate::tensor::Call;
use crate::{
    CpuLaunch, CudaLaunch, DType, Indices, Layout, Op, Plan, RawTensor, Result, Rows, Tensor, Tile,
};

/// One use of a norm.
#[derive(Clone, Copy)]
pub(super) struct Normalising<'a> {
    /// What errors call it, and its gradient.
    pub(super) names: [&'static str; 2],
    pub(super) norm: Norm,
    pub(super) inputs: NormInputs<&'a RawTensor>,
}

impl Normalising<'_> {
    pub(super) fn output(self) -> Result<RawTensor> {
        self.apply(Stage::Output, None, &[]).map(|[y]| y)
    }

    /// From the result's gradient, what each matrix adds to those of the weight and of the bias.
    pub(super) fn sums(self, g: &RawTensor) -> Result<[RawTensor; 2]> {
        let [by_weight, by_bias] = self.apply(Stage::Sums, Some(g), &[])?;
        Ok([
            by_weight.over_blocks(self.norm.shape)?,
            by_bias.over_blocks(self.norm.shape)?,
        ])
    }

    /// The images' gradient, added to that `so_far`. The `sums` are what flows back through the moments, if those
    /// are the images' own.
    pub(super) fn gradient(
        self,
        g: &RawTensor,
        sums: Option<&[RawTensor; 2]>,
        so_far: Option<&Tensor>,
    ) -> Result<RawTensor> {
        let (sums, addend) = (sums.map_or(&[][..], |sums| sums), so_far.map(Tensor::raw));
        let inputs = NormInputs {
            addend,
            ..self.inputs
        };
        Normalising { inputs, ..self }
            .apply(Stage::Gradient, Some(g), sums)
            .map(|[dx]| dx)
    }

    /// The result's gradient before the activation, if there is one, in ordinary ops. The kernel, run again
    /// without that, tells the sides: near a corner a twin's could differ.
    pub(super) fn before_activation(mut self, g: Tensor, x: &Tensor) -> Result<Tensor> {
        let Some(slope) = self.norm.slope.take() else {
            return Ok(g);
        };
        let ceiling = std::mem::replace(&mut self.norm.ceiling, f32::INFINITY);
        // In 16 bits a result just past the ceiling would round to it.
        let wide = match x.dtype().is_half() && ceiling.is_finite() {
            true => x.raw().converted(DType::F32, &x.raw().layout().order())?,
            false => x.raw().clone(),
        };
        let inputs = NormInputs {
            x: &wide,
            ..self.inputs
        };
        let plain = Call::elementwise("norm", &[x], &())
            .gives_constant(Normalising { inputs, ..self }.output()?)?;
        match ceiling.is_finite() {
            true => g.masked_fill(&plain.gt(f64::from(ceiling))?, 0)?,
            false => g,
        }
        .through_leaky_relu(plain, slope)
    }

    fn apply<const N: usize>(
        self,
        stage: Stage,
        g: Option<&RawTensor>,
        sums: &[RawTensor],
    ) -> Result<[RawTensor; N]> {
        let NormInputs {
            x,
            moments,
            affine,
            addend,
        } = self.inputs;
        let inputs = [x]
            .into_iter()
            .chain(g)
            .chain(addend)
            .chain(moments)
            .chain(sums)
            .chain(affine.into_iter().flatten());
        let inputs = inputs
            .map(RawTensor::standard)
            .collect::<Result<Vec<_>>>()?;
        let images = 1 + usize::from(g.is_some()) + usize::from(addend.is_some());
        let op = Normalise {
            name: self.names[usize::from(g.is_some())],
            has_addend: addend.is_some(),
            norm: self.norm,
            stage,
            ends: [images, images + 2 + sums.len(), inputs.len()],
        };
        x.device().apply(op, &Vec::from_iter(&inputs))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Output,
    Sums,
    Gradient,
}

#[derive(Debug)]
struct Normalise {
    name: &'static str,
    norm: Norm,
    stage: Stage,
    has_addend: bool,
    /// Where each kind of input ends: the images and any gradient and addend, the moments and any sums, and any weight and bias.
    ends: [usize; 3],
}

impl Normalise {
    /// The inputs by name, and the sums.
    fn named<T: Copy, X>(
        &self,
        image: impl Fn(usize) -> X,
        inputs: &[T],
    ) -> (NormInputs<T, X>, Option<[T; 2]>) {
        let [images, tables, _] = self.ends;
        let moments = [inputs[images], inputs[images + 1]];
        let [sums, affine] = [&inputs[images + 2..tables], &inputs[tables..]]
            .map(|pair| pair.first_chunk().copied());
        let (x, addend) = (image(0), self.has_addend.then(|| image(images - 1)));
        (
            NormInputs {
                x,
                moments,
                affine,
                addend,
            },
            sums,
        )
    }
}

impl Op for Normalise {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let outputs = match self.stage {
            Stage::Sums => Few::from_elem(
                Layout::row_major(DType::F32, &self.norm.shape.results())?,
                2,
            ),
            _ => Few::from_elem(Layout::standard(layouts[0].dtype(), layouts[0].shape())?, 1),
        };
        Ok(Plan::new(outputs).flops([6, layouts[0].count()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let made = if self.stage == Stage::Sums {
            Rows::Block
        } else {
            Rows::Each
        };
        Indices::of_matrices(layouts, self.norm.shape, |place| {
            [Rows::Each, Rows::Matrix, Rows::One, made]
                [self.ends.partition_point(|&end| end <= place)]
        })
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let norm = Norm {
            shape: tile.matrices(0, self.norm.shape),
            ..self.norm
        };
        Some(Box::new(Self { norm, ..*self }))
    }

    /// A weight or bias that is not a parameter may have 16 bits, and is lent as `f32`.
    fn needs_f32(&self, place: usize, _: bool) -> bool {
        (self.ends[0]..self.ends[2]).contains(&place)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, norm, g) = (launch.cpu, &self.norm, launch.input(1).floats());
        let (inputs, sums) = self.named(|place| launch.input(place).floats(), &launch.inputs);
        if self.stage == Stage::Sums {
            return cpu.norm_sums(norm, inputs, g, launch.outputs());
        }
        let [out] = launch.typed_outputs();
        match self.stage {
            Stage::Output => cpu.norm(norm, inputs, out.floats()),
            _ => cpu.norm_gradient(norm, inputs, g, sums, out.floats()),
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, norm, g, out) = (launch.gpu, &self.norm, launch.inputs[1], launch.outputs);
        let (inputs, sums) = self.named(|place| launch.inputs[place], launch.inputs);
        Ok(match self.stage {
            Stage::Output => gpu.norm(norm, inputs, out[0]),
            Stage::Sums => gpu.norm_sums(norm, inputs, g, [out[0], out[1]]),
            Stage::Gradient => gpu.norm_gradient(norm, inputs, g, sums, out[0]),
        }?)
    }
}
