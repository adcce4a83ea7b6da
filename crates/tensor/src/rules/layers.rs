//! Instance norm and dropout.

use crate::context::next_draw;
use crate::tensor::Call;
use crate::{Axes, RawTensor, Result, Tensor};

impl Tensor {
    /// Gives each channel of each image mean 0 and variance 1.
    pub fn instance_norm(&self, epsilon: f64) -> Result<Self> {
        self.instance_norm_then_leaky_relu(epsilon, None)
    }

    /// Instance norm and, given a slope, a leaky ReLU, in one op that saves one tensor less.
    #[doc(hidden)]
    pub fn instance_norm_then_leaky_relu(&self, epsilon: f64, slope: Option<f64>) -> Result<Self> {
        let (epsilon, slope) = (epsilon as f32, slope.map(|slope| slope as f32));
        let call = Call::new("instance norm", &[self], &(epsilon, slope), |shapes| {
            Axes::along(shapes, &[2, 3])
        });
        let x = self.raw().standard()?;
        let [y, stats] = x.instance_norm(epsilon, slope)?;
        call.gives(
            y,
            [self.rule(move |g| g.instance_norm_gradient(&x, &stats, epsilon, slope))],
        )
    }

    /// Zeroes each element with this probability and scales the rest to keep the mean, in any mode.
    /// The numbers are keyed as for [`normal`](Self::normal), so no mask is stored.
    pub fn dropout(&self, probability: f64) -> Result<Self> {
        let draw = next_draw(self.shape());
        let call = Call::elementwise("dropout", &[self], &(probability, draw.key));
        let draw = call.locate(draw, self.shape());
        let drop_out = move |x: &RawTensor| x.dropout(probability as f32, draw);
        call.gives(drop_out(self.raw())?, [self.rule(drop_out)])
    }
}
