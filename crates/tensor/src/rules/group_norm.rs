//! Group norm, whose three gradients share one pass.

use std::sync::{Arc, OnceLock};

use crate::tensor::Call;
use crate::{Axes, Error, GroupNormalisation, RawTensor, Result, Tensor};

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
        let norm =
            GroupNormalisation::of(self.raw(), groups, weight.map(Self::raw), epsilon as f32)?;
        let output = norm.output(bias.map(Self::raw))?;
        let saved = Arc::new(Saved(norm, OnceLock::new()));
        let by_parameter = |parameter: Option<&Self>, place: usize| {
            let saved = Arc::clone(&saved);
            parameter?.rule(move |g| {
                saved.terms(g)?[place]
                    .sum_over(&[0], 1.0)?
                    .reshape(&[channels])
            })
        };
        let (by_weight, by_bias) = (by_parameter(weight, 0), by_parameter(bias, 1));
        let by_input = self.rule(move |g| saved.0.input_gradient(g, saved.terms(g)?));
        call.gives(output, [by_weight, by_bias, by_input])
    }
}

/// What the rules of one call share.
struct Saved(GroupNormalisation, OnceLock<[RawTensor; 2]>);

impl Saved {
    fn terms(&self, gradient: &RawTensor) -> Result<&[RawTensor; 2]> {
        if self.1.get().is_none() {
            let _ = self.1.set(self.0.terms(gradient)?);
        }
        Ok(self.1.wait())
    }
}
