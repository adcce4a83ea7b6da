//! Matrix products. Vectors and batches are brought to what the op takes by views.

use crate::follow::as_for_whole_batch;
use crate::tensor::Call;
use crate::{Axes, Error, IndexKind, Linear, Result, Tensor, broadcast_shapes};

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
        self.rows_times(&weight.permute(&[1, 0])?, bias)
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
        let inputs = [self, other, bias.unwrap_or(other)];
        let call = Call::new(
            "matmul",
            &inputs[..2 + usize::from(bias.is_some())],
            &(),
            product_axes,
        );
        let (a, b) = (self.raw().clone(), other.raw().clone());
        let y = a.matmul(&b, bias.map(Self::raw))?;
        let (like_a, like_b) = (a.layout().clone(), b.layout().clone());
        let by_bias = bias.and_then(|bias| bias.broadcast_rule(Ok));
        let by_a = self.rule(move |g| g.matmul_like(&b.transposed()?, &like_a));
        let by_b = other.rule(move |g| a.transposed()?.matmul_like(g, &like_b));
        call.gives(y, [by_bias, by_a, by_b])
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
