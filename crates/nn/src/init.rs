//! Setting a parameter afresh, by PyTorch's rules. Each draws as [`Tensor::normal`] does, so `manual_seed` decides it.
//!
//! ```
//! use plimsoll::nn::{Conv2d, init};
//!
//! let conv = Conv2d::new(3, 64, 7, &plimsoll::Device::cpu()?)?;
//! init::kaiming_normal(&conv.weight, init::Fan::Out, 0.0)?;
//! conv.bias.iter().try_for_each(|bias| init::constant(bias, 0.0))?;
//! # Ok::<(), plimsoll::Error>(())
//! ```

mod orthogonal;

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use plimsoll_tensor::{Device, Error, Parameter, Result, Tensor, locate_errors};

use crate::math;
pub use orthogonal::orthogonal;

/// Which of a weight's connections Kaiming's rule counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fan {
    /// Those into an output, which keeps the size of the activations.
    In,
    /// Those out of an input, which keeps the size of the gradients.
    Out,
}

/// One value everywhere.
#[locate_errors]
pub fn constant(parameter: &Parameter, value: f64) -> Result<()> {
    parameter.set(&Tensor::full(
        value,
        &parameter.shape(),
        &device_of(parameter),
    )?)
}

/// Spread evenly from `low` to `high`.
#[locate_errors]
pub fn uniform(parameter: &Parameter, low: f64, high: f64) -> Result<()> {
    parameter.set(&Tensor::uniform(
        low,
        high,
        &parameter.shape(),
        &device_of(parameter),
    )?)
}

/// Normal numbers.
#[locate_errors]
pub fn normal(parameter: &Parameter, mean: f64, std: f64) -> Result<()> {
    parameter.set(&Tensor::normal(
        mean,
        std,
        &parameter.shape(),
        &device_of(parameter),
    )?)
}

/// Normal numbers that lie between two `bounds`. Those are values, not deviations; PyTorch's default is `[-2.0, 2.0]`.
#[locate_errors]
pub fn truncated_normal(
    parameter: &Parameter,
    mean: f64,
    std: f64,
    bounds: [f64; 2],
) -> Result<()> {
    let (device, unit) = (device_of(parameter), std * SQRT_2);
    let [low, high] = bounds.map(|bound| (bound - mean) / unit);
    // Further out, `f32` cannot tell the distribution function from 1.
    if !(std > 0.0 && low < high && low < 4.0 / SQRT_2 && high > -4.0 / SQRT_2) {
        return Err(Error::Input(format!(
            "truncated_normal: {bounds:?} must be in order, and reach to within 4 deviations of {std} from {mean}"
        )));
    }
    let [low, high] = [low, high].map(|bound| Tensor::full(bound, &[], &device)?.erf());
    let share = Tensor::uniform(0.0, 1.0, &parameter.shape(), &device)?;
    let (low, high, most) = (low?, high?, 1.0 - f64::from(f32::EPSILON));
    let goal = math!((low + share * (high - low)).clamp(-most, most))?;
    parameter.set(
        &inverse_erf(&goal)?
            .affine(unit, mean)?
            .clamp(bounds[0], bounds[1])?,
    )
}

/// Winitzki's estimate, and a step of Newton's method.
fn inverse_erf(y: &Tensor) -> Result<Tensor> {
    const A: f64 = 0.147;
    let log = math!((-y.square()).log1p())?;
    let middle = math!(2.0 / (PI * A) + log / 2.0)?;
    let x = math!(y.sign() * ((middle.square() - log / A).sqrt() - middle).abs().sqrt())?;
    math!(x - (x.erf() - y) * x.square().exp() / FRAC_2_SQRT_PI)
}

/// Glorot and Bengio's rule (2010), with a deviation of `gain × √(2 / (fan-in + fan-out))`.
#[locate_errors]
pub fn xavier_normal(parameter: &Parameter, gain: f64) -> Result<()> {
    normal(parameter, 0.0, xavier(parameter, gain)?)
}

/// The same deviation, spread evenly.
#[locate_errors]
pub fn xavier_uniform(parameter: &Parameter, gain: f64) -> Result<()> {
    evenly(parameter, xavier(parameter, gain)?)
}

/// He and others' rule (2015), for a leaky ReLU of this slope, or with 0 for a ReLU.
#[locate_errors]
pub fn kaiming_normal(parameter: &Parameter, fan: Fan, slope: f64) -> Result<()> {
    normal(parameter, 0.0, kaiming(parameter, fan, slope)?)
}

/// The same deviation, spread evenly.
#[locate_errors]
pub fn kaiming_uniform(parameter: &Parameter, fan: Fan, slope: f64) -> Result<()> {
    evenly(parameter, kaiming(parameter, fan, slope)?)
}

fn xavier(parameter: &Parameter, gain: f64) -> Result<f64> {
    let [fan_in, fan_out] = fans(parameter)?;
    Ok(gain * (2.0 / (fan_in + fan_out)).sqrt())
}

fn kaiming(parameter: &Parameter, fan: Fan, slope: f64) -> Result<f64> {
    Ok((2.0 / (1.0 + slope * slope) / fans(parameter)?[fan as usize]).sqrt())
}

fn evenly(parameter: &Parameter, std: f64) -> Result<()> {
    let bound = std * 3_f64.sqrt();
    uniform(parameter, -bound, bound)
}

fn fans(parameter: &Parameter) -> Result<[f64; 2]> {
    match parameter.shape()[..] {
        [outputs, inputs, ref kernel @ ..] => {
            Ok([inputs, outputs].map(|len| (len * kernel.iter().product::<usize>()) as f64))
        }
        ref shape => Err(Error::Shape(format!(
            "this rule is for weights of at least 2 axes, not {shape:?}"
        ))),
    }
}

fn device_of(parameter: &Parameter) -> Device {
    parameter.cell().value().device().clone()
}
