//! Instance norm.

use plimsoll_cpu::Norm;

use super::norm::Normalising;
use crate::tensor::{Call, is_composing, through_twin};
use crate::{Axes, Error, Result, Tensor};

const NAMES: [&str; 2] = ["instance norm", "instance norm gradient"];

#[crate::locate_errors]
impl Tensor {
    /// Gives each channel of each image mean 0 and variance 1.
    pub fn instance_norm(&self, epsilon: f64) -> Result<Self> {
        instance_norm(self, epsilon, None, None)
    }
}

/// Instance norm, then a leaky ReLU given a slope, and then any addend. It is one op, which
/// saves one tensor less.
pub fn instance_norm(
    images: &Tensor,
    epsilon: f64,
    slope: Option<f64>,
    addend: Option<&Tensor>,
) -> Result<Tensor> {
    if let Some(addend) =
        addend.filter(|it| (it.shape(), it.dtype()) != (images.shape(), images.dtype()))
    {
        return instance_norm(images, epsilon, slope, None)? + addend;
    }
    let inputs = Vec::from_iter([images].into_iter().chain(addend));
    let call = Call::new(NAMES[0], &inputs, &(epsilon, slope), |shapes| {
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
    let (output, moments) = normalising(norm, &x, addend).standardised()?;
    call.gives(output, move |g, to| {
        to.give(1, |_| Ok(g.clone()))?;
        if is_composing() {
            let g = normalising(norm, &x, None).before_activation(g, &x, &moments)?;
            return through_twin(g, to, &[&x], &|x| x[0].standardised(&[2, 3], epsilon));
        }
        to.add_to(0, move |so_far, _| {
            let (norm, g) = (
                normalising(norm, &x, so_far.as_ref()),
                g.into_raw().standard()?,
            );
            Ok(Tensor::from_raw(
                norm.standardised_gradient(&g, &moments)?.0,
            ))
        })
    })
}

fn normalising<'a>(norm: Norm, x: &'a Tensor, addend: Option<&'a Tensor>) -> Normalising<'a> {
    Normalising {
        names: NAMES,
        norm,
        x: x.raw(),
        affine: None,
        addend: addend.map(Tensor::raw),
    }
}
