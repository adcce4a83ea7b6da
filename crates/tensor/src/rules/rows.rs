//! Softmax, layer and RMS norm, and cross-entropy.

use crate::tensor::Call;
use crate::{Axes, Axis, Error, Result, RowFunction, RowNorm, Tensor};

impl Tensor {
    /// The exponentials, scaled to add up to 1 along `axis`. The result is `f32`.
    pub fn softmax(&self, axis: impl Axis) -> Result<Self> {
        let functions = [RowFunction::Softmax, RowFunction::SoftmaxGradient];
        self.share_out("softmax", functions, axis.among(self.shape().len()))
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays exact where that would be 0.
    pub fn log_softmax(&self, axis: impl Axis) -> Result<Self> {
        let functions = [RowFunction::LogSoftmax, RowFunction::LogSoftmaxGradient];
        self.share_out("log softmax", functions, axis.among(self.shape().len()))
    }

    /// Gives each stretch over the last axes mean 0 and variance 1, multiplies it by `weight` and
    /// adds `bias`. The weight's shape says how many axes those are.
    pub fn layer_norm(&self, weight: &Self, bias: Option<&Self>, epsilon: f64) -> Result<Self> {
        self.norm_rows(true, weight, bias, epsilon)
    }

    /// Divides each stretch over the last axes by its root mean square, and multiplies it by
    /// `weight`, whose shape says how many axes those are.
    pub fn rms_norm(&self, weight: &Self, epsilon: f64) -> Result<Self> {
        self.norm_rows(false, weight, None, epsilon)
    }

    /// The loss of each row of these logits.
    #[doc(hidden)]
    pub fn cross_entropy_of_rows(
        &self,
        classes: &Self,
        smoothing: f64,
        ignored: Option<i64>,
    ) -> Result<Self> {
        let call = Call::new(
            "cross-entropy",
            &[self, classes],
            &(smoothing, ignored),
            |shapes| {
                (0..shapes[1].len()).fold(Axes::whole(), |axes, axis| {
                    axes.independent(&[Some(axis); 2], axis)
                })
            },
        );
        let (losses, saved) =
            (self.raw()).cross_entropy(classes.raw(), smoothing as f32, ignored)?;
        let rule = self.rule(move |g| saved.into_gradient(g));
        call.gives(losses, [rule])
    }

    fn share_out(
        &self,
        name: &'static str,
        [forward, backward]: [RowFunction; 2],
        axis: Result<usize>,
    ) -> Result<Self> {
        let axis =
            axis.map_err(|error| error.context(format_args!("{name} of {:?}", self.shape())))?;
        let call = Call::new(name, &[self], &axis, |shapes| Axes::along(shapes, &[axis]));
        let y = self.raw().rowwise(forward, axis, &[])?;
        let rule = {
            let y = y.clone();
            self.rule(move |g| y.rowwise(backward, axis, &[g]))
        };
        call.gives(y, [rule])
    }

    fn norm_rows(
        &self,
        centres: bool,
        weight: &Self,
        bias: Option<&Self>,
        epsilon: f64,
    ) -> Result<Self> {
        let (name, row) = (
            if centres { "layer norm" } else { "RMS norm" },
            weight.shape(),
        );
        let Some(leading) = self.shape().strip_suffix(row) else {
            return Err(Error::Shape(format!(
                "{name}: the input {:?} does not end in the weight's shape, {row:?}",
                self.shape()
            )));
        };
        if let Some(bias) = bias.filter(|bias| bias.shape() != row) {
            return Err(Error::Shape(format!(
                "{name}: the weight is {row:?} but the bias is {:?}",
                bias.shape()
            )));
        }
        if row.len() != 1 {
            let len = [row.iter().product()];
            let bias = bias.map(|bias| bias.reshape(&len)).transpose()?;
            let rows = self.reshape(&[leading, &len].concat())?;
            let normed = rows.norm_rows(centres, &weight.reshape(&len)?, bias.as_ref(), epsilon)?;
            return normed.reshape(self.shape());
        }

        let (axis, len, epsilon) = (leading.len(), row[0], epsilon as f32);
        let norm = RowNorm { centres, epsilon };
        let inputs = Vec::from_iter([self, weight].into_iter().chain(bias));
        let call = Call::new(name, &inputs, &epsilon, |shapes| {
            Axes::along(shapes, &[axis])
        });
        let (x, scale) = (self.raw().in_rows_along(axis)?, weight.raw().clone());
        let shift = bias.map_or_else(|| scale.zeros_like(), |bias| Ok(bias.raw().clone()))?;
        let y = x.rowwise(RowFunction::Norm(norm), axis, &[&scale, &shift])?;
        let by_bias = bias.and_then(|bias| bias.broadcast_rule(Ok));
        let by_weight = {
            let (x, share) = (x.clone(), RowFunction::NormWeightShare(norm));
            weight.rule(move |g| x.rowwise(share, axis, &[g])?.sum_to(&[len]))
        };
        let by_input =
            self.rule(move |g| x.rowwise(RowFunction::NormGradient(norm), axis, &[g, &scale]));
        call.gives(y, [by_bias, by_weight, by_input])
    }
}
