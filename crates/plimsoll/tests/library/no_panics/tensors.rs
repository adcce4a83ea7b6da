//! Every public function of `Tensor` but those of layers.

use plimsoll::ops::{Arrays, Kernel};
use plimsoll::{Buffer, Parameter, Result, Tensor};

use super::{Call, Wild};

/// Checks an axis against a length that was worked out without wrapping.
pub fn with_length(x: Result<Tensor>, axis: usize, expected: u128) -> Result<Tensor> {
    x.inspect(|x| assert_eq!(x.shape()[axis] as u128, expected))
}

fn joined(wild: &Wild) -> Result<Tensor> {
    let parts = [wild.any()?, wild.any()?, wild.any()?];
    let lengths = parts.iter().filter_map(|part| part.shape().first());
    with_length(
        Tensor::concat(&parts, 0),
        0,
        lengths.map(|&len| len as u128).sum(),
    )
}

fn padded(wild: &Wild) -> Result<Tensor> {
    let (x, [before, after]) = (wild.rank(2)?, [wild.margin(), wild.margin()]);
    let [_, len] = x.dims()?;
    with_length(
        x.pad(&[before, after], wild.pad_with()),
        1,
        before as u128 + len as u128 + after as u128,
    )
}

fn repeated(wild: &Wild) -> Result<Tensor> {
    let (x, counts) = (wild.rank(2)?, [wild.len(), wild.len()]);
    let [len, _] = x.dims()?;
    with_length(x.repeat(&counts), 0, len as u128 * counts[0] as u128)
}

/// Printing reads at most 6 elements of each axis, and a copy that no host could hold is refused.
fn read(x: Tensor) -> Result<Tensor> {
    if x.shape().iter().map(|&len| len.min(6)).product::<usize>() < 2000 {
        assert!(format!("{x} {x:.9} {x:?}").starts_with("tensor("));
    }
    if !(1 << 16..1 << 40).contains(&x.numel()) {
        let _ = (
            x.to_vec::<f32>(),
            x.to_vec::<i64>(),
            x.to_vec::<bool>(),
            x.item(),
        );
    }
    Ok(x)
}

/// A user's op that plans the shape it is told to.
#[derive(Debug)]
struct Zeros(Vec<usize>);

impl Kernel for Zeros {
    fn name(&self) -> &'static str {
        "zeros"
    }

    fn output_shape(&self, _: &[&[usize]]) -> Result<Vec<usize>> {
        Ok(self.0.clone())
    }

    fn run(&self, arrays: Arrays<'_>) {
        arrays.output.fill(0.0);
    }
}

#[rustfmt::skip]
pub const CALLS: &[Call] = calls![|w|
    Tensor::from_slice(&[1.0; 4], &w.shape(), &w.device), Tensor::from_slice(&[true; 0], &w.shape(), &w.device),
    Tensor::full(w.number(), &w.shape(), &w.device), Tensor::zeros(&w.shape(), &w.device), Tensor::ones(&w.shape(), &w.device),
    Tensor::normal(w.number(), w.number(), &w.shape(), &w.device), Tensor::uniform(w.number(), w.number(), &w.shape(), &w.device),
    Tensor::randint(w.whole()..w.whole(), &w.shape(), &w.device), Tensor::arange(w.len(), &w.device), Tensor::eye(w.len(), &w.device),
    Tensor::linspace(w.number(), w.number(), w.len(), &w.device),
    w.any()?.full_like(w.number()), w.any()?.zeros_like(), w.any()?.ones_like(), read(w.any()?),
    Parameter::new(&w.any()?).and_then(|cell| cell.set(&w.any()?).map(|()| cell.tensor())),
    Buffer::new(&w.any()?).and_then(|cell| cell.set(&w.any()?).map(|()| cell.tensor())),
    w.any().inspect(|x| _ = x.backward()), w.any()?.to_device(&w.device), w.any()?.to_dtype(w.dtype()),
    Tensor::from_kernel(Zeros(w.shape()), &[&w.any()?, &w.any()?]),
    w.any().and_then(|gradient| Ok(w.any()?.with_gradient(&w.any()?, move |_| Ok(gradient)))),

    w.any()? + w.any(), w.any()? - w.any(), w.any()? * w.any(), w.any()? / w.any(), w.any().and_then(|x| -x),
    w.number() - (w.any()? * w.number())?, w.number() / (w.any()? / w.number())?,
    w.whole() - (w.any()? * w.whole())?, w.whole() / (w.any()? + w.whole())?,
    w.any()?.affine(w.number(), w.number()), w.any()?.abs(), w.any()?.square(), w.any()?.sqrt(), w.any()?.exp(), w.any()?.log(),
    w.any()?.softplus(), w.any()?.tanh(), w.any()?.sigmoid(), w.any()?.relu(), w.any()?.leaky_relu(w.number()),
    w.any()?.pow(w.any()?), w.any()?.pow(w.whole()), w.any()?.recip(), w.any()?.rsqrt(), w.any()?.sin(), w.any()?.cos(),
    w.any()?.tan(), w.any()?.atan2(w.any()?), w.any()?.erf(), w.any()?.log1p(), w.any()?.expm1(), w.any()?.log2(), w.any()?.log10(),
    w.any()?.floor(), w.any()?.ceil(), w.any()?.round(), w.any()?.trunc(), w.any()?.sign(),
    w.any()?.floor_div(w.any()?), w.any()?.remainder(w.any()?), w.any()?.remainder(w.whole()),
    w.any()?.minimum(w.any()?), w.any()?.maximum(w.any()?), w.any()?.clamp(w.any()?, w.number()),

    w.any()?.eq(w.any()?), w.any()?.ne(w.number()), w.any()?.lt(w.whole()), w.any()?.le(w.flag()), w.any()?.gt(w.any()?),
    w.any()?.ge(w.number()), w.any()?.is_nan(), w.any()?.is_infinite(), w.any()?.is_finite(), w.any()?.logical_not(),
    w.any()?.logical_and(w.any()?), w.any()?.logical_or(w.any()?), w.any()?.logical_xor(w.any()?),
    w.mask()?.if_else(w.any()?, w.any()?), w.any()?.masked_fill(&w.mask()?, w.number()), w.any()?.masked_fill(&w.mask()?, w.any()?),

    w.any()?.sum(), w.any()?.mean(), w.any()?.prod(), w.any()?.max(), w.any()?.min(), w.any()?.var(), w.any()?.std(),
    w.any()?.norm(), w.any()?.logsumexp(), w.any()?.any(), w.any()?.all(), w.any()?.cumsum(w.axis()),
    w.any()?.sum_over(&w.axes()), w.any()?.mean_over(&w.axes()), w.any()?.prod_over(&w.axes()), w.any()?.max_over(&w.axes()),
    w.any()?.min_over(&w.axes()), w.any()?.var_over(&w.axes(), w.margin()), w.any()?.std_over(&w.axes(), w.margin()),
    w.any()?.norm_over(&w.axes(), w.number()), w.any()?.logsumexp_over(&w.axes()), w.any()?.any_over(&w.axes()),
    w.any()?.all_over(&w.axes()),

    w.any()?.argmax(w.axis()), w.any()?.argmin(w.axis()), Ok(w.any()?.topk(w.len(), w.axis())?.0), Ok(w.any()?.sort(w.axis(), w.flag())?.0),
    w.any()?.index_select(w.axis(), &w.indices()?), w.any()?.gather(w.axis(), &w.indices()?), w.indices()?.one_hot(w.len()),
    w.any()?.scatter_add(w.axis(), &w.indices()?, &w.any()?), w.any()?.index_add(w.axis(), &w.indices()?.flatten(0, -1)?, &w.any()?),

    w.any()?.reshape(&w.shape()), w.any()?.flatten(w.axis(), w.axis()), w.any()?.unsqueeze(w.axis()), w.any()?.squeeze(w.axis()),
    w.any()?.permute(&w.axes()), w.any()?.transpose(w.axis(), w.axis()), w.any()?.narrow(w.axis(), w.margin(), w.len()),
    w.any()?.slice(w.axis(), w.axis()..w.axis()), w.any()?.slice_step(w.axis(), w.margin()..=w.len(), w.step()),
    w.any()?.select(w.axis(), w.axis()), Ok(w.any()?.split(w.len(), w.axis())?.remove(0)), Ok(w.any()?.chunk(w.len(), w.axis())?.remove(0)),
    w.any()?.broadcast_to(&w.shape()), joined(w), Tensor::concat(&Vec::from_iter(w.maybe(|| w.any())?), w.axis()),
    Tensor::stack(&[w.any()?, w.any()?], w.axis()), padded(w), w.any()?.pad(&w.several(w.len() % 7, Wild::margin), w.pad_with()),
    w.any()?.flip(&w.axes()), w.any()?.roll(w.axis(), w.axis()), repeated(w), w.any()?.repeat(&w.shape()),
    w.any()?.tril(w.whole()), w.any()?.triu(w.whole()),
];
