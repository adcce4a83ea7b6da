//! Smooth functions of one element, which save only their input.

use crate::tensor::Call;
use crate::{Curve, Result, Tensor, curve_name};

impl Tensor {
    /// `x Φ(x)` for each element, where Φ is the normal distribution function.
    pub fn gelu(&self) -> Result<Self> {
        self.follow(Curve::Gelu)
    }

    /// [`gelu`](Self::gelu) with Φ approximated by a hyperbolic tangent, as GPT-2 has it.
    pub fn gelu_tanh(&self) -> Result<Self> {
        self.follow(Curve::GeluTanh)
    }

    /// `x sigmoid(x)` for each element.
    pub fn silu(&self) -> Result<Self> {
        self.follow(Curve::Silu)
    }

    #[doc(hidden)]
    pub fn follow(&self, curve: Curve) -> Result<Self> {
        let (call, x) = (
            Call::elementwise(curve_name(curve), &[self], &curve),
            self.raw().clone(),
        );
        call.gives(
            x.curve(curve, None)?,
            [self.rule(move |g| x.curve(curve, Some(g)))],
        )
    }
}
