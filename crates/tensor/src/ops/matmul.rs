//! Matrix products. Vectors and batches are brought to what the op takes by views.

use plimsoll_cpu::{Cpu, Factors, Matmul, Onto, Strided};
use plimsoll_cuda::Gpu;
use smallvec::SmallVec;

use crate::follow::as_for_whole_batch;
use crate::layout::broadcast_shapes;
use crate::tensor::Call;
use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Error, Index, IndexKind, Indices, Layout, Linear, Op, Plan,
    Result, Tensor, Tile,
};

#[crate::locate_errors]
impl Tensor {
    /// The matrix product, by PyTorch's rules: `[.., m, k]` times `[.., k, n]` is `[.., m, n]`, and
    /// the leading axes broadcast. A vector is a row on the left and a column on the right, and
    /// leaves no axis in the result.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let (a, b) = (self.shape(), other.shape());
        let mismatch = || {
            Error::Shape(format!(
                "matmul: expected [m, k] and [k, n], but got {a:?} and {b:?}"
            ))
        };
        match (a, b) {
            ([leading @ .., k], [same]) if k == same => {
                (self.rows_times(&other.reshape(&[*k, 1])?, None)?).reshape(leading)
            }
            ([.., k], [same, _]) if k == same => self.rows_times(other, None),
            ([k], [batch @ .., same, n]) if k == same => {
                (self.reshape(&[1, *k])?.matmul(other)?).reshape(&[batch, &[*n]].concat())
            }
            ([ours @ .., m, k], [theirs @ .., same, n]) if k == same => {
                let batch = broadcast_shapes(ours, theirs)
                    .map_err(|error| error.context(format_args!("matmul of {a:?} and {b:?}")))?;
                let shape = [&batch, &[*m, *n][..]].concat();
                if as_for_whole_batch(theirs.iter().all(|&len| len == 1)) {
                    return (self.rows_times(&other.reshape(&[*k, *n])?, None)?).reshape(&shape);
                }
                (self
                    .stacked(&batch)?
                    .product(&other.stacked(&batch)?, None)?)
                .reshape(&shape)
            }
            _ => Err(mismatch()),
        }
    }

    /// `self weightᵀ + bias` over the last axis, in one op. The weight is `[outputs, inputs]`, with
    /// any strides, and the bias is `[outputs]`.
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        let [_, inputs] = (weight.dims()).map_err(|error| error.context("the weight of linear"))?;
        if self.shape().last() != Some(&inputs) {
            return Err(Error::Shape(format!(
                "linear: expected a last axis of {inputs}, but the input is {:?}",
                self.shape()
            )));
        }
        self.rows_times(&weight.transposed()?, bias)
    }

    /// All the rows as one product, so that the matrix's gradient is one product too.
    fn rows_times(&self, matrix: &Self, bias: Option<&Self>) -> Result<Self> {
        let (leading, [k, n]) = (&self.shape()[..self.shape().len() - 1], matrix.dims()?);
        if leading.len() == 1 {
            return self.product(matrix, bias);
        }
        let rows = self.reshape(&[leading.iter().product(), k])?;
        (rows.product(matrix, bias)?).reshape(&[leading, &[n]].concat())
    }

    /// The matrices repeated to fill `batch`, with no more than the op's two axes for it.
    fn stacked(&self, batch: &[usize]) -> Result<Self> {
        let matrix = &self.shape()[self.shape().len() - 2..];
        let all = self.broadcast_to(&[batch, matrix].concat())?;
        match batch.len() {
            ..=2 => Ok(all),
            _ => all.reshape(&[&[batch.iter().product()], matrix].concat()),
        }
    }

    fn product(&self, other: &Self, bias: Option<&Self>) -> Result<Self> {
        self.product_as(
            self.device().product_dtype([self.raw(), other.raw()]),
            other,
            bias,
        )
    }

    /// Over up to two axes of batch that both factors have, and with `bias` added to each row.
    pub(super) fn product_as(
        &self,
        dtype: DType,
        other: &Self,
        bias: Option<&Self>,
    ) -> Result<Self> {
        let bias = bias.map(Self::standard).transpose()?;
        let inputs = SmallVec::<[_; 3]>::from_iter([self, other].into_iter().chain(&bias));
        let call = Call::new("matmul", &inputs, &dtype, product_axes);
        let inputs = SmallVec::<[_; 3]>::from_iter(inputs.into_iter().map(Self::raw));
        let has_bf16 = [self.dtype(), other.dtype(), dtype].contains(&DType::Bf16);
        let may_round = has_bf16 && self.device().precision().dtype() == DType::Bf16;
        let [product] = self.device().apply(
            Multiply {
                dtype,
                adds: false,
                may_round,
                has_bias: bias.is_some(),
            },
            &inputs,
        )?;
        let (a, b) = (
            call.needs(1).then(|| self.clone()),
            call.needs(0).then(|| other.clone()),
        );
        let lie_transposed = [self, other].map(
            |factor| matches!(factor.raw().layout().strides(), [.., down, across] if down < across),
        );
        call.gives(product, move |g, to| {
            to.give(2, |_| Ok(g.clone()))?;
            if let Some(b) = b {
                to.give(0, |a| {
                    gradient([(&g, false), (&b, true)], a.dtype, lie_transposed[0])
                })?;
            }
            a.map_or(Ok(()), |a| {
                to.give(1, |b| {
                    gradient([(&a, true), (&g, false)], b.dtype, lie_transposed[1])
                })
            })
        })
    }
}

/// The product of two matrices, which is `f32` whatever the precision.
pub fn product_in_f32(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.product_as(DType::F32, b, None)
}

/// The product of two factors, each perhaps transposed first. It lies as the factor whose gradient
/// it is, so that a weight's gradient needs no copy.
fn gradient(factors: [(&Tensor, bool); 2], dtype: DType, lies_transposed: bool) -> Result<Tensor> {
    let flips = as_for_whole_batch(lies_transposed);
    let [a, b] = factors.map(|(factor, transposes)| {
        if transposes == flips {
            Ok(factor.clone())
        } else {
            factor.transposed()
        }
    });
    match flips {
        true => b?.product_as(dtype, &a?, None)?.transposed(),
        false => a?.product_as(dtype, &b?, None),
    }
}

fn product_axes(shapes: &[&[usize]]) -> Axes {
    let (down, across) = (shapes[0].len() - 2, shapes[0].len() - 1);
    let axes = Axes::along(&shapes[..2], &[down, across])
        .independent(&[Some(down)], down)
        .independent(&[None, Some(across), Some(0)], across)
        .linear(Linear::InOneOf(2));
    match shapes.len() {
        2 => axes.with(&[Some(across), Some(down)], IndexKind::Summed),
        // Each part of the sum would add the bias again.
        _ => axes,
    }
}

#[derive(Debug)]
struct Multiply {
    dtype: DType,
    has_bias: bool,
    /// Whether the output holds earlier terms, and the bias.
    adds: bool,
    /// Whether the CPU may round the factors to bf16.
    may_round: bool,
}

/// One number for each of four axes, with `missing` for those that a tensor lacks.
fn four_of(numbers: &[usize], missing: usize) -> [usize; 4] {
    let mut four = [missing; 4];
    four[4 - numbers.len()..].copy_from_slice(numbers);
    four
}

fn geometry(layouts: &[Layout]) -> Matmul {
    let [[outer, inner, m, k], [.., n]] = [0, 1].map(|at| four_of(layouts[at].shape(), 1));
    Matmul {
        batch: [outer, inner],
        extents: [m, k, n],
    }
}

impl Op for Multiply {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        match (layouts[0].shape(), layouts[1].shape()) {
            ([batch @ .., _, k], [same @ .., rows, n])
                if k == rows && batch == same && batch.len() <= 2 =>
            {
                if let Some(bias) = layouts.get(2).filter(|bias| bias.shape() != [*n]) {
                    let shape = bias.shape();
                    return Err(Error::Shape(format!("the bias is {shape:?}, not [{n}]")));
                }
                let mut shape = four_of(layouts[0].shape(), 1);
                shape[3] = *n;
                let output = Layout::row_major(self.dtype, &shape[2 - batch.len()..])?;
                let flops = [2, *k, output.count()];
                Ok(Plan::new([output]).flops(flops))
            }
            (a, b) => Err(Error::Shape(format!(
                "expected [m, k] and [k, n], but got {a:?} and {b:?}"
            ))),
        }
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let shapes = Vec::from_iter(layouts[..layouts.len() - 1].iter().map(Layout::shape));
        let across = shapes[0].len() - 1;
        let depth = Index::reduced(shapes[0][across]).grain(Matmul::DEPTH);
        Indices::of_axes(layouts, &product_axes(&shapes))
            .with(depth.along([0], across).along([1], across - 1))
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self {
            dtype: tile.layouts.last()?.dtype(),
            adds: tile.continues,
            ..*self
        }))
    }

    fn cpu_scratch(&self, cpu: &Cpu, layouts: &[Layout]) -> usize {
        let halves = [layouts[0].dtype(), layouts[1].dtype(), self.dtype].map(DType::is_half);
        cpu.matmul_scratch(&geometry(layouts), halves, self.may_round)
    }

    fn needs_f32(&self, place: usize, is_on_gpu: bool) -> bool {
        !is_on_gpu && place == 2 && self.has_bias
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], matmul) = (launch.typed_outputs(), geometry(launch.layouts));
        let strides = [0, 1].map(|at| four_of(launch.layouts[at].strides(), 0));
        let matrices = [0, 1].map(|at| Strided {
            data: launch.input(at).floats(),
            strides: &strides[at],
        });
        let factors = Factors {
            matrices,
            may_round: self.may_round,
        };
        let (cpu, bias) = (launch.cpu, launch.inputs.get(2).copied());
        let onto = if self.adds {
            Onto::Output
        } else {
            Onto::Bias(bias)
        };
        cpu.matmul(&matmul, factors, onto, out.floats(), launch.scratch);
    }

    fn cuda_scratch(&self, gpu: &Gpu, layouts: &[Layout], most: usize) -> Result<usize> {
        let matmul = geometry(layouts);
        let strides = [0, 1].map(|at| four_of(layouts[at].strides(), 0));
        let formats = [layouts[0].dtype(), layouts[1].dtype(), self.dtype].map(DType::format);
        let room = CudaLaunch::room_for(&layouts[layouts.len() - 1], self.adds);
        Ok(room + gpu.matmul_scratch(&matmul, strides, formats, most.saturating_sub(room)))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let strides = [0, 1].map(|at| four_of(launch.layouts[at].strides(), 0));
        let factors = [0, 1].map(|at| plimsoll_cuda::Strided {
            data: launch.inputs[at],
            strides: &strides[at],
        });
        let (matmul, bias) = (geometry(launch.layouts), launch.inputs.get(2).copied());
        let (gpu, bias) = (launch.gpu, bias.filter(|_| !self.adds));
        launch.onto_output(self.adds, |out, scratch| {
            Ok(gpu.matmul(&matmul, factors, bias, out, scratch)?)
        })
    }
}
