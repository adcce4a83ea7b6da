//! Instance norm.

use plimsoll_cpu::{Norm, NormInputs};

use super::moments::Moments;
use super::norm::Normalising;
use crate::tensor::{Call, is_composing, through_twin};
use crate::{Axes, Error, Result, Tensor};

const NAMES: [&str; 2] = ["instance norm", "instance norm gradient"];

impl Tensor {
    /// Gives each channel of each image mean 0 and variance 1.
    pub fn instance_norm(&self, epsilon: f64) -> Result<Self> {
        instance_norm(self, epsilon, None)
    }
}

/// Instance norm and, given a slope, a leaky ReLU, in one op that saves one tensor less.
pub fn instance_norm(images: &Tensor, epsilon: f64, slope: Option<f64>) -> Result<Tensor> {
    let call = Call::new(NAMES[0], &[images], &(epsilon, slope), |shapes| {
        Axes::along(shapes, &[2, 3])
    });
    let [batch, channels, height, width] = images.dims()?;
    if height * width < 2 {
        return Err(Error::Shape(format!(
            "an input of {height}×{width} is too small for instance norm, which needs 2 pixels"
        )));
    }
    let (x, shape) = (
        images.standard()?,
        images.device().matrices([batch, height * width, channels]),
    );
    let norm = Norm {
        shape,
        population: shape.len,
        epsilon: epsilon as f32,
        slope: slope.map(|slope| slope as f32),
        ceiling: f32::INFINITY,
    };
    let moments = Moments::of(NAMES[0], x.raw(), shape)?;
    call.gives(normalising(norm, &x, &moments).output()?, move |g, to| {
        if is_composing() {
            let g = normalising(norm, &x, &moments).before_activation(g, &x)?;
            return through_twin(g, to, &[&x], &|x| x[0].standardised(&[2, 3], epsilon));
        }
        to.add_to(0, move |so_far, _| {
            let (norm, g) = (normalising(norm, &x, &moments), g.into_raw().standard()?);
            (norm.gradient(&g, Some(&norm.sums(&g)?), so_far.as_ref())).map(Tensor::from_raw)
        })
    })
}

fn normalising<'a>(norm: Norm, x: &'a Tensor, moments: &'a Moments) -> Normalising<'a> {
    let inputs = NormInputs {
        x: x.raw(),
        moments: [&moments.mean, &moments.variance],
        affine: None,
        addend: None,
    };
    Normalising {
        names: NAMES,
        norm,
        inputs,
    }
}
