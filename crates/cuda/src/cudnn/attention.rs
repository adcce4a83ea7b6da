//! Attention and its gradients as graphs. cuDNN knows them by their exact operations, and runs each as
//! fused attention.

use super::builder::{Builder, Form, Tensor, To};
use super::descriptor::Answer;
use crate::Format;
use crate::api::cudnn::sys::cudnnPointwiseMode_t::{
    CUDNN_POINTWISE_ADD as ADD, CUDNN_POINTWISE_DIV as DIV, CUDNN_POINTWISE_EXP as EXP,
    CUDNN_POINTWISE_LOG as LOG, CUDNN_POINTWISE_MUL as MUL, CUDNN_POINTWISE_SUB as SUB,
};
use crate::api::cudnn::sys::cudnnReduceTensorOp_t::{
    CUDNN_REDUCE_TENSOR_ADD, CUDNN_REDUCE_TENSOR_MAX,
};

/// Its arrays are dense `[heads, length, width]`: the queries, keys, values and result, and for the gradients the
/// result's and those three. Then come each query's log-sum-exp, for the gradients room for as many more `f32`, and
/// the [`numbers`](Self::numbers).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AttentionGraph {
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub width: usize,
    pub value_width: usize,
    pub is_causal: bool,
    pub format: Format,
    pub is_gradient: bool,
}

impl AttentionGraph {
    /// The lengths and widths of the arrays in its format.
    pub fn arrays(&self) -> Vec<[usize; 2]> {
        let inputs = [
            [self.queries, self.width],
            [self.keys, self.width],
            [self.keys, self.value_width],
        ];
        let result = [self.queries, self.value_width];
        match self.is_gradient {
            true => [&inputs[..], &[result; 2], &inputs].concat(),
            false => [&inputs[..], &[result]].concat(),
        }
    }

    pub fn numbers(&self, scale: f32) -> Vec<f32> {
        let optional = [
            self.is_causal.then_some(f32::NEG_INFINITY),
            self.is_gradient.then_some(1.0),
        ];
        [scale]
            .into_iter()
            .chain(optional.into_iter().flatten())
            .collect()
    }

    pub(super) fn write(&self, graph: &mut Builder) -> Answer<()> {
        let form =
            |format, [len, width]: [usize; 2]| Form::row_major(format, [1, self.heads, len, width]);
        let mut arrays = Vec::new();
        for (place, shape) in self.arrays().into_iter().enumerate() {
            // These are first used as the right side of a product of rows.
            let is_transposed = place == 1 || (place == 2 && self.is_gradient);
            let form = form(self.format, shape);
            arrays.push(graph.array(if is_transposed {
                form.transposed()
            } else {
                form
            })?);
        }
        let column = form(Format::F32, [self.queries, 1]);
        let log_sums = graph.array(column)?;
        let alongs = self.is_gradient.then(|| graph.array(column)).transpose()?;
        let scoring = Scoring {
            form: form(Format::F32, [self.queries, self.keys]),
            scale: graph.number()?,
            hidden: self.is_causal.then(|| graph.number()).transpose()?,
            log_sums,
        };
        match (&arrays[..], alongs) {
            ([q, k, v, y], None) => scoring.forward(graph, [q, k, v, y]),
            ([q, k, v, y, dy, dq, dk, dv], Some(alongs)) => {
                scoring.backward(graph, [q, k, v, y, dy], [dq, dk, dv], &alongs)
            }
            _ => unreachable!("the arrays are those of one pass"),
        }
    }
}

struct Scoring {
    form: Form,
    scale: Tensor,
    /// The score of a key that comes after its query, if that is hidden.
    hidden: Option<Tensor>,
    log_sums: Tensor,
}

impl Scoring {
    fn scores(&self, graph: &mut Builder, q: &Tensor, k: &Tensor) -> Answer<Tensor> {
        let dots = graph.product(q, k, To::Virtual(self.form))?;
        graph.map(MUL, &[&dots, &self.scale])
    }

    fn masked(&self, graph: &mut Builder, scores: Tensor) -> Answer<Tensor> {
        match &self.hidden {
            Some(hidden) => graph.lower_triangle(&scores, hidden),
            None => Ok(scores),
        }
    }

    fn forward(&self, graph: &mut Builder, [q, k, v, y]: [&Tensor; 4]) -> Answer<()> {
        let scores = self.scores(graph, q, k)?;
        let scores = self.masked(graph, scores)?;
        let most = graph.reduce_rows(CUDNN_REDUCE_TENSOR_MAX, &scores)?;
        let lowered = graph.map(SUB, &[&scores, &most])?;
        let powers = graph.map(EXP, &[&lowered])?;
        let sums = graph.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, &powers)?;
        let logs = graph.map(LOG, &[&sums])?;
        graph.map_to(ADD, &[&most, &logs], To::Array(&self.log_sums))?;
        let weights = graph.map_to(
            DIV,
            &[&powers, &sums],
            To::Virtual(self.form.with_type(v.form.of)),
        )?;
        graph.product(&weights, v, To::Array(y)).map(drop)
    }

    /// This is the form that repeats its results. It keeps the scores' gradients in its workspace.
    fn backward(
        &self,
        graph: &mut Builder,
        [q, k, v, y, dy]: [&Tensor; 5],
        [dq, dk, dv]: [&Tensor; 3],
        alongs: &Tensor,
    ) -> Answer<()> {
        let (half, one) = (q.form.of, graph.number()?);
        let terms = graph.map(MUL, &[dy, y])?;
        let sums = graph.reduce_rows(CUDNN_REDUCE_TENSOR_ADD, &terms)?;
        graph.map_to(MUL, &[&sums, &one], To::Array(alongs))?;

        let scores = self.scores(graph, q, k)?;
        let lowered = graph.map(SUB, &[&scores, &self.log_sums])?;
        let lowered = self.masked(graph, lowered)?;
        let weights = graph.map(EXP, &[&lowered])?;
        let by_key = graph.transpose(&weights, half)?;
        graph.product(&by_key, dy, To::Array(dv))?;

        let of_weights = graph.product(dy, v, To::Virtual(self.form))?;
        let centred = graph.map(SUB, &[&of_weights, alongs])?;
        let of_scores = graph.map(MUL, &[&centred, &weights])?;
        let of_dots = graph.map(MUL, &[&of_scores, &self.scale])?;
        let by_key = graph.transpose(&of_dots, half)?;
        graph.product(&by_key, q, To::Array(dk))?;
        let keys = graph.transpose(k, half)?;
        graph.product(&of_dots, &keys, To::Array(dq)).map(drop)
    }
}
