//! Group norm. Two ops pass over the images, and ordinary ones work on small tables between them.

use plimsoll_cpu::Function::{self, div, mul};
use plimsoll_cpu::Matrices;
use smallvec::smallvec;

use crate::tensor::{Call, is_composing, through_twin};
use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Error, Indices, Layout, Op, Order, Plan, RawTensor, Result,
    Rows, Tensor, Tile,
};

#[crate::locate_errors]
impl Tensor {
    /// Cuts the channels of `[samples, channels, ..]` into `groups`, and gives each group of each
    /// sample mean 0 and variance 1. Then it multiplies by a weight and adds a bias, of `[channels]`.
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Self>,
        bias: Option<&Self>,
        epsilon: f64,
    ) -> Result<Self> {
        let shape = self.shape();
        let refuse = |problem: String| Err(Error::Shape(problem).context("group norm"));
        let &[samples, channels, ref pixels @ ..] = shape else {
            return refuse(format!(
                "expected at least 2 axes, but the shape is {shape:?}"
            ));
        };
        if groups == 0 || !channels.is_multiple_of(groups) {
            return refuse(format!(
                "{groups} groups do not divide the channels of {shape:?}"
            ));
        }
        let mut vectors = weight.into_iter().chain(bias).map(Self::shape);
        if let Some(stray) = vectors.find(|&vector| vector != [channels]) {
            return refuse(format!(
                "the input {shape:?} has {channels} channels, but a parameter is {stray:?}"
            ));
        }
        if !(0.0..).contains(&epsilon) {
            return Err(Error::Input(format!(
                "epsilon {epsilon} must be at least 0"
            )));
        }
        if shape.contains(&0) {
            return Ok(self.clone());
        }
        if pixels.len() != 2 {
            let images = self.reshape(&[samples, channels, 1, pixels.iter().product()])?;
            return images
                .group_norm(groups, weight, bias, epsilon)?
                .reshape(shape);
        }

        let inputs = Vec::from_iter([self].into_iter().chain(weight).chain(bias));
        let call = Call::new(
            "group norm",
            &inputs,
            &(groups, epsilon, weight.is_some()),
            |_| Axes::whole().independent(&[Some(0)], 0),
        );
        let (inputs, has_weight) = (
            inputs
                .into_iter()
                .map(Self::standard)
                .collect::<Result<Vec<_>>>()?,
            weight.is_some(),
        );
        let norm = GroupNormalisation::of(
            inputs[0].raw(),
            groups,
            weight.map(Self::raw),
            epsilon as f32,
        )?;
        call.gives(norm.output(bias.map(Self::raw))?, move |g, to| {
            if is_composing() {
                return through_twin(g, to, &Vec::from_iter(&inputs), &|inputs| {
                    twin(inputs, groups, has_weight, epsilon)
                });
            }
            drop(inputs);
            let terms = norm.terms(g.raw())?;
            for (place, terms) in (1..).zip(&terms[usize::from(!has_weight)..]) {
                to.give(place, |_| {
                    terms
                        .sum_over(&[0], 1.0)?
                        .reshape(&[channels])
                        .map(Self::from_raw)
                })?;
            }
            to.give(0, move |_| {
                norm.input_gradient(g.raw(), &terms).map(Self::from_raw)
            })
        })
    }
}

fn twin(inputs: &[Tensor], groups: usize, has_weight: bool, epsilon: f64) -> Result<Tensor> {
    let [samples, channels, height, width] = inputs[0].dims()?;
    let grouped = inputs[0].reshape(&[samples, groups, channels / groups, height, width])?;
    let mut y = grouped
        .standardised(&[2, 3, 4], epsilon)?
        .reshape(inputs[0].shape())?;
    for (place, vector) in inputs.iter().enumerate().skip(1) {
        let vector = vector.reshape(&[channels, 1, 1])?;
        y = if has_weight && place == 1 {
            y * vector
        } else {
            y + vector
        }?;
    }
    Ok(y)
}

/// One use of group norm: all that its result and its gradients are computed from. Its tables are
/// `[samples, groups, channels of a group]`, or can be broadcast to that.
#[derive(Clone, Debug)]
struct GroupNormalisation {
    /// Images, in the standard order.
    input: RawTensor,
    table: [usize; 3],
    mean: RawTensor,
    deviation: RawTensor,
    /// The weight over the deviation.
    gain: RawTensor,
}

impl GroupNormalisation {
    /// Takes the moments of images that are not empty, and whose channels `groups` divides.
    fn of(
        images: &RawTensor,
        groups: usize,
        weight: Option<&RawTensor>,
        epsilon: f32,
    ) -> Result<Self> {
        let [samples, channels, _, _] = images.layout().dims()?;
        let (input, table) = (images.standard()?, [samples, groups, channels / groups]);
        let fraction = fraction(&input, groups);
        let totals = input.sum_over(&[2, 3], 1.0)?;
        let mean = totals.reshape(&table)?.sum_over(&[2], fraction)?;
        let [_, squares] = sums(&input, None, &mean, table)?;
        let variance = squares.sum_over(&[2], fraction)?;
        let deviation = RawTensor::evaluate(
            "sqrt",
            Function::sqrt.into(),
            smallvec![variance.affine(1.0, epsilon)?],
            DType::F32,
        )?;
        let gain = per_channel(&input, weight, 1.0, table)?.zip(div, &deviation)?;
        Ok(Self {
            input,
            table,
            mean,
            deviation,
            gain,
        })
    }

    /// The result.
    fn output(&self, bias: Option<&RawTensor>) -> Result<RawTensor> {
        let bias = per_channel(&self.input, bias, 0.0, self.table)?;
        let [output] =
            Pass::Line.apply(&[&self.input], &[&self.mean, &self.gain, &bias], self.table)?;
        Ok(output)
    }

    /// From the result's gradient, what each sample adds to those of the weight and of the bias.
    fn terms(&self, gradient: &RawTensor) -> Result<[RawTensor; 2]> {
        let [totals, products] = sums(&self.input, Some(gradient), &self.mean, self.table)?;
        Ok([products.zip(div, &self.deviation)?, totals])
    }

    /// From the result's gradient and its [`terms`](Self::terms), the gradient of the input.
    fn input_gradient(&self, gradient: &RawTensor, terms: &[RawTensor; 2]) -> Result<RawTensor> {
        // The gradient loses its mean and its component along the normalised value.
        let fraction = fraction(&self.input, self.table[1]);
        let loss = |terms: &RawTensor| terms.zip(mul, &self.gain)?.sum_over(&[2], -fraction);
        let (slope, offset) = (
            loss(&terms[0])?.zip(div, &self.deviation)?,
            loss(&terms[1])?,
        );
        let tables = [&self.mean, &slope, &offset, &self.gain];
        let [gradient] = Pass::Line.apply(&[&self.input, gradient], &tables, self.table)?;
        Ok(gradient)
    }
}

/// An element's fraction of its group.
fn fraction(images: &RawTensor, groups: usize) -> f64 {
    images.shape()[0] as f64 * groups as f64 / images.layout().count() as f64
}

fn per_channel(
    images: &RawTensor,
    vector: Option<&RawTensor>,
    default: f32,
    table: [usize; 3],
) -> Result<RawTensor> {
    match vector {
        Some(vector) => vector.reshape(&table[1..]),
        None => RawTensor::full(images.device(), &[], &Order::row_major(0), default),
    }
}

/// The tables of `Cpu::centred_sums`.
fn sums(
    x: &RawTensor,
    g: Option<&RawTensor>,
    centres: &RawTensor,
    table: [usize; 3],
) -> Result<[RawTensor; 2]> {
    let images = Vec::from_iter([x].into_iter().chain(g));
    let [sums, products] = Pass::Sums.apply(&images, &[centres], table)?;
    let total =
        |blocks: RawTensor| RawTensor::over_blocks([blocks], matrices(x)?)?[0].reshape(&table);
    Ok([total(sums)?, total(products)?])
}

fn matrices(images: &RawTensor) -> Result<Matrices> {
    let [samples, channels, height, width] = images.layout().dims()?;
    Ok(images
        .device()
        .matrices([samples, height * width, channels]))
}

#[derive(Clone, Copy, Debug)]
enum Pass {
    Sums,
    Line,
}

impl Pass {
    fn apply<const N: usize>(
        self,
        images: &[&RawTensor],
        tables: &[&RawTensor],
        table: [usize; 3],
    ) -> Result<[RawTensor; N]> {
        let op = Centred {
            pass: self,
            shape: matrices(images[0])?,
            images: images.len(),
            inputs: images.len() + tables.len(),
        };
        let tables = tables
            .iter()
            .map(|part| part.broadcast_to(&table)?.standard());
        let inputs = images.iter().map(|image| image.standard()).chain(tables);
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        images[0].device().apply(op, &Vec::from_iter(&inputs))
    }
}

/// Its inputs are the images, perhaps the result's gradient, and then the tables.
#[derive(Debug)]
struct Centred {
    pass: Pass,
    shape: Matrices,
    images: usize,
    inputs: usize,
}

impl Centred {
    /// The last stands in for those that go unread.
    fn tables<T: Copy>(&self, inputs: &[T]) -> [T; 4] {
        std::array::from_fn(|place| inputs[(self.images + place).min(inputs.len() - 1)])
    }
}

impl Op for Centred {
    fn name(&self) -> &'static str {
        ["group norm", "group norm gradient"][self.images - 1]
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let outputs = match self.pass {
            Pass::Sums => vec![Layout::row_major(DType::F32, &self.shape.results())?; 2],
            Pass::Line => vec![Layout::standard(layouts[0].dtype(), layouts[0].shape())?],
        };
        Ok(Plan::new(outputs).flops([4, layouts[0].count()]))
    }

    /// A bias that is not a parameter may have 16 bits, and is lent as `f32`.
    fn needs_f32(&self, place: usize, _: bool) -> bool {
        place == self.images + 2
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        Indices::of_matrices(layouts, self.shape, |place| match self.pass {
            _ if (self.images..self.inputs).contains(&place) => Rows::Matrix,
            Pass::Sums if place >= self.inputs => Rows::Block,
            _ => Rows::Each,
        })
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self {
            shape: tile.matrices(0, self.shape),
            ..*self
        }))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, tables) = (launch.cpu, self.tables(&launch.inputs));
        let image = |place| launch.input(place).floats();
        let images = (image(0), (self.images > 1).then(|| image(1)));
        match self.pass {
            Pass::Sums => cpu.centred_sums(self.shape, images, tables[0], launch.outputs()),
            Pass::Line => {
                let [out] = launch.typed_outputs();
                cpu.centred_line(self.shape.extents(), images, tables, out.floats());
            }
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, inputs, out) = (launch.gpu, launch.inputs, launch.outputs);
        let (images, tables) = (
            (inputs[0], inputs[..self.images].get(1).copied()),
            self.tables(inputs),
        );
        Ok(match self.pass {
            Pass::Sums => gpu.centred_sums(self.shape, images, tables[0], [out[0], out[1]]),
            Pass::Line => gpu.centred_line(self.shape.extents(), images, tables, out[0]),
        }?)
    }
}
