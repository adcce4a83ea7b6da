//! Normalising by given [moments](super::moments), and its gradient: what batch and instance norm are made of.

use plimsoll_cpu::{Norm, NormInputs};

use super::moments::Moments;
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
    pub(super) x: &'a RawTensor,
    /// A weight and a bias for each channel.
    pub(super) affine: Option<[&'a RawTensor; 2]>,
    /// Added last to the images that are made: a residual, or a gradient so far.
    pub(super) addend: Option<&'a RawTensor>,
}

impl Normalising<'_> {
    pub(super) fn output(self, moments: &Moments) -> Result<RawTensor> {
        self.apply(Stage::Output, None, &moments.pair())
            .map(|[y]| y)
    }

    /// The output by the images' own moments, and those.
    pub(super) fn standardised(self) -> Result<(RawTensor, Moments)> {
        if self.takes_one_launch() {
            let [y, mean, variance] = self.apply(Stage::WholeOutput, None, &[])?;
            return Ok((y, Moments { mean, variance }));
        }
        let moments = Moments::of(self.names[0], self.x, self.norm.shape)?;
        Ok((self.output(&moments)?, moments))
    }

    /// The images' gradient through that, and the [sums](Self::sums).
    pub(super) fn standardised_gradient(
        self,
        g: &RawTensor,
        moments: &Moments,
    ) -> Result<(RawTensor, [RawTensor; 2])> {
        if self.takes_one_launch() {
            let [dx, sums @ ..] =
                self.apply::<3>(Stage::WholeGradient, Some(g), &moments.pair())?;
            return Ok((dx, sums));
        }
        let sums = self.sums(g, moments)?;
        Ok((self.gradient(g, moments, Some(&sums))?, sums))
    }

    /// A GPU's launches cost more than a small norm's work does.
    fn takes_one_launch(self) -> bool {
        self.x.device().gpu().is_some() && self.norm.shape.blocks() == 1
    }

    /// From the result's gradient, what each matrix adds to those of the weight and of the bias.
    pub(super) fn sums(self, g: &RawTensor, moments: &Moments) -> Result<[RawTensor; 2]> {
        let of_blocks = Self {
            addend: None,
            ..self
        }
        .apply(Stage::Sums, Some(g), &moments.pair())?;
        RawTensor::over_blocks(of_blocks, self.norm.shape)
    }

    /// The images' gradient. The `sums` are what flows back through the moments, if those are the images' own.
    pub(super) fn gradient(
        self,
        g: &RawTensor,
        moments: &Moments,
        sums: Option<&[RawTensor; 2]>,
    ) -> Result<RawTensor> {
        let tables = Vec::from_iter(moments.pair().into_iter().chain(sums.into_iter().flatten()));
        self.apply(Stage::Gradient, Some(g), &tables).map(|[dx]| dx)
    }

    /// The result's gradient before the activation, if there is one, in ordinary ops. The kernel, run again
    /// without that, tells the sides: near a corner a twin's could differ.
    pub(super) fn before_activation(
        mut self,
        g: Tensor,
        x: &Tensor,
        moments: &Moments,
    ) -> Result<Tensor> {
        let Some(slope) = self.norm.slope.take() else {
            return Ok(g);
        };
        let ceiling = std::mem::replace(&mut self.norm.ceiling, f32::INFINITY);
        // In 16 bits a result just short of the ceiling would round to it.
        let wide = match x.dtype().is_half() && ceiling.is_finite() {
            true => x.raw().converted(DType::F32, &x.raw().layout().order())?,
            false => x.raw().clone(),
        };
        let plain = Normalising { x: &wide, ..self }.output(moments)?;
        let plain = Call::elementwise("norm", &[x], &()).gives_constant(plain)?;
        match ceiling.is_finite() {
            true => g.masked_fill(&plain.ge(f64::from(ceiling))?, 0)?,
            false => g,
        }
        .through_leaky_relu(plain, slope)
    }

    fn apply<const N: usize>(
        self,
        stage: Stage,
        g: Option<&RawTensor>,
        tables: &[&RawTensor],
    ) -> Result<[RawTensor; N]> {
        let images = Vec::from_iter([self.x].into_iter().chain(g).chain(self.addend));
        let inputs = [&images, tables, self.affine.as_slice().as_flattened()].concat();
        let inputs = (inputs.into_iter().map(RawTensor::standard)).collect::<Result<Vec<_>>>()?;
        let op = Normalise {
            name: self.names[usize::from(g.is_some())],
            norm: self.norm,
            stage,
            has_addend: self.addend.is_some(),
            ends: [images.len(), images.len() + tables.len(), inputs.len()],
        };
        self.x.device().apply(op, &Vec::from_iter(&inputs))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Output,
    Sums,
    Gradient,
    /// On a GPU, the output and then the moments that it goes by.
    WholeOutput,
    /// On a GPU, the gradient and then the sums that it goes by.
    WholeGradient,
}

#[derive(Debug)]
struct Normalise {
    name: &'static str,
    norm: Norm,
    stage: Stage,
    has_addend: bool,
    /// Where each kind of input ends: the images and any gradient and addend, any moments and sums, and any weight and bias.
    ends: [usize; 3],
}

impl Normalise {
    /// The inputs by name, and the sums. The last of the tables may be among those that are `made`.
    fn named<T: Copy, X>(
        &self,
        image: impl Fn(usize) -> X,
        inputs: &[T],
        made: &[T],
    ) -> (NormInputs<T, X>, Option<[T; 2]>) {
        let [images, tables, _] = self.ends;
        let (affine, tables) = (
            inputs[tables..].first_chunk().copied(),
            [&inputs[images..tables], made].concat(),
        );
        let named = NormInputs {
            x: image(0),
            moments: [tables[0], tables[1]],
            affine,
            addend: self.has_addend.then(|| image(images - 1)),
        };
        (named, tables[2..].first_chunk().copied())
    }
}

impl Op for Normalise {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let (shape, image) = (
            self.norm.shape,
            Layout::standard(layouts[0].dtype(), layouts[0].shape())?,
        );
        let outputs = match self.stage {
            Stage::Output | Stage::Gradient => vec![image],
            Stage::Sums => vec![Layout::row_major(DType::F32, &shape.results())?; 2],
            Stage::WholeOutput | Stage::WholeGradient => {
                let table = Layout::row_major(DType::F32, &[shape.outer * shape.inner])?;
                vec![image, table.clone(), table]
            }
        };
        Ok(Plan::new(outputs).flops([6, layouts[0].count()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let made = |number| match self.stage {
            Stage::Sums => Rows::Block,
            _ if number == 0 => Rows::Each,
            _ => Rows::Matrix,
        };
        Indices::of_matrices(layouts, self.norm.shape, |place| {
            match place.checked_sub(self.ends[2]) {
                Some(number) => made(number),
                None => [Rows::Each, Rows::Matrix, Rows::One]
                    [self.ends.partition_point(|&end| end <= place)],
            }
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
        let (inputs, sums) = self.named(|place| launch.input(place).floats(), &launch.inputs, &[]);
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
        let (gpu, norm, given, out) = (launch.gpu, &self.norm, launch.inputs, launch.outputs);
        let made = if self.stage == Stage::Sums {
            &[]
        } else {
            &out[1..]
        };
        let (inputs, sums) = self.named(|place| given[place], given, made);
        Ok(match self.stage {
            Stage::Output => gpu.norm(norm, inputs, out[0]),
            Stage::Sums => gpu.norm_sums(norm, inputs, given[1], [out[0], out[1]]),
            Stage::Gradient => gpu.norm_gradient(norm, inputs, given[1], sums, out[0]),
            Stage::WholeOutput => gpu.whole_norm(norm, inputs, out[0]),
            Stage::WholeGradient => {
                gpu.whole_norm_gradient(norm, inputs, given[1], [out[1], out[2]], out[0])
            }
        }?)
    }
}
