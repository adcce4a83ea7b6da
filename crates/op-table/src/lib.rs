//! Every differentiable op, with odd sizes and fixed inputs. The self-test compares devices on it,
//! and the tests compare it with PyTorch, whose results `tools/make_op_fixtures.py` stores.
#![forbid(unsafe_code)]

pub mod basic;
mod images;
mod layers;
mod sequences;
mod tensors;
mod volumes;

use plimsoll::{DType, Device, Parameter, Precision, Result, Tensor, manual_seed};

/// An op on inputs of fixed shapes.
pub struct Case {
    /// Its key in the fixture.
    pub name: &'static str,
    /// One for each input.
    pub shapes: &'static [&'static [usize]],
    /// What is computed.
    pub op: fn(&[Tensor]) -> Result<Tensor>,
    /// The same as a Python expression of `x`, `torch` and `F`. Random ops have none.
    pub pytorch: Option<&'static str>,
}

/// How a case's inputs lie in memory.
#[derive(Clone, Copy, Debug)]
pub enum Arrangement {
    /// Row-major.
    Dense,
    /// With the axes reversed, gaps between the elements and an offset.
    Strided,
}

/// Row-major values.
#[derive(Debug)]
pub struct Outcome {
    /// What the op gave.
    pub output: Vec<f32>,
    /// For each input, the gradient of the output's dot product with [`output_weights`].
    pub gradients: Vec<Vec<f32>>,
}

/// The relative error allowed against `f32`: about four units in the last place.
pub const HALF_TOLERANCES: [(Precision, f64); 2] =
    [(Precision::Bf16, 2e-2), (Precision::F16, 3e-3)];

const ODD: &[&[usize]] = &[&[3, 5, 7]];
const IMAGES: &[&[usize]] = &[&[2, 5, 7, 3]];
const BROADCAST: &[&[usize]] = &[&[2, 3, 1, 5], &[3, 7, 1]];

/// A case with no twin in PyTorch, until [`Case::pytorch`] gives it one.
pub const fn case(
    name: &'static str,
    shapes: &'static [&'static [usize]],
    op: fn(&[Tensor]) -> Result<Tensor>,
) -> Case {
    Case {
        name,
        shapes,
        op,
        pytorch: None,
    }
}

/// Each table, under the name of its fixture.
pub const TABLES: &[(&str, &[Case])] = &[
    ("basic", basic::CASES),
    ("images", images::CASES),
    ("sequences", sequences::CASES),
    ("tensors", tensors::CASES),
    ("volumes", volumes::CASES),
    ("layers", layers::CASES),
];

/// The cases of all tables.
pub fn cases() -> impl Iterator<Item = &'static Case> {
    TABLES.iter().flat_map(|&(_, cases)| cases)
}

impl Case {
    /// Gives it a twin in PyTorch.
    #[must_use]
    pub const fn pytorch(mut self, expression: &'static str) -> Self {
        self.pytorch = Some(expression);
        self
    }

    /// Each input's row-major values.
    pub fn inputs(&self) -> Vec<Vec<f32>> {
        (1..)
            .zip(self.shapes)
            .map(|(seed, shape)| numbers(seed, shape.iter().product()))
            .collect()
    }

    /// The largest relative error, over the output and the gradients, against an `f32` device.
    pub fn error(
        &self,
        arrangement: Arrangement,
        device: &Device,
        reference: &Device,
    ) -> Result<f64> {
        // Numbers that 16 bits hold exactly, so that rounding moves no input across a kink.
        let dropped = if device.precision().dtype() == DType::F32 {
            0
        } else {
            16
        };
        let shorten = |values: Vec<f32>| {
            let bits = values.into_iter().map(f32::to_bits);
            Vec::from_iter(bits.map(|bits| f32::from_bits(bits >> dropped << dropped)))
        };
        let inputs: Vec<_> = self.inputs().into_iter().map(shorten).collect();
        let weights = |count| shorten(output_weights(count));
        let actual = self.run_weighted(&inputs, &weights, arrangement, device)?;
        let expected = self.run_weighted(&inputs, &weights, arrangement, reference)?;
        let gradients = actual.gradients.iter().zip(&expected.gradients);
        let errors = gradients.map(|(actual, expected)| error_of(actual, expected));
        Ok(errors.fold(error_of(&actual.output, &expected.output), f64::max))
    }

    /// Runs it forward and backward.
    pub fn run(
        &self,
        inputs: &[Vec<f32>],
        arrangement: Arrangement,
        device: &Device,
    ) -> Result<Outcome> {
        self.run_weighted(inputs, &output_weights, arrangement, device)
    }

    /// In a 16-bit precision, dense inputs all take its type. Of strided ones only the first does.
    fn run_weighted(
        &self,
        inputs: &[Vec<f32>],
        weights: &dyn Fn(usize) -> Vec<f32>,
        arrangement: Arrangement,
        device: &Device,
    ) -> Result<Outcome> {
        let store = |(values, shape): (&Vec<f32>, &&[usize])| {
            Parameter::new(&arrangement.store(Tensor::from_slice(values, shape, device)?)?)
        };
        let parameters = inputs
            .iter()
            .zip(self.shapes)
            .map(store)
            .collect::<Result<Vec<_>>>()?;
        let views = parameters.iter().enumerate().map(|(place, parameter)| {
            let dtype = match (arrangement, place) {
                (Arrangement::Strided, 1..) => DType::F32,
                _ => device.precision().dtype(),
            };
            arrangement.view(parameter.tensor().to_dtype(dtype)?)
        });
        manual_seed(0);
        let output = (self.op)(&views.collect::<Result<Vec<_>>>()?)?;
        let weights = Tensor::from_slice(
            &weights(output.shape().iter().product()),
            output.shape(),
            device,
        )?;
        let found = (&output * weights)?.sum()?.backward()?;
        let read = |parameter| {
            found.get(parameter).map_or(Ok(Vec::new()), |gradient| {
                arrangement.view(gradient)?.to_vec()
            })
        };
        Ok(Outcome {
            output: output.to_vec()?,
            gradients: parameters.iter().map(read).collect::<Result<_>>()?,
        })
    }
}

impl Arrangement {
    fn store(self, tensor: Tensor) -> Result<Tensor> {
        match self {
            Self::Strided if !tensor.shape().is_empty() => {
                reversed(&Tensor::concat(&[tensor.exp()?, tensor], 0)?)
            }
            _ => Ok(tensor),
        }
    }

    fn view(self, stored: Tensor) -> Result<Tensor> {
        match (self, stored.shape().last()) {
            (Self::Strided, Some(doubled)) => {
                reversed(&stored)?.narrow(0, doubled / 2, doubled / 2)
            }
            _ => Ok(stored),
        }
    }
}

fn reversed(tensor: &Tensor) -> Result<Tensor> {
    tensor.permute(&(0..tensor.shape().len()).rev().collect::<Vec<_>>())
}

/// What an output is multiplied by to make a loss of it.
pub fn output_weights(count: usize) -> Vec<f32> {
    numbers(0, count)
}

/// Numbers of either sign from 1/8 to 9/8, clear of the kinks and poles at zero.
pub fn numbers(seed: u32, count: usize) -> Vec<f32> {
    let states = std::iter::successors(Some(seed.wrapping_mul(0x9E37_79B9)), |state| {
        Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
    });
    let number = |state: u32| {
        (0.125 + (state >> 15 & 0xFFFF) as f32 / 65_536.0)
            * if state >> 31 == 0 { 1.0 } else { -1.0 }
    };
    states.skip(1).take(count).map(number).collect()
}

/// Not a number counts as the worst of errors.
pub fn error_of(actual: &[f32], expected: &[f32]) -> f64 {
    relative_error(actual, expected).min(f64::INFINITY)
}

/// The norm of the difference over the norm of what was expected. Infinite for unequal lengths.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    let norm = |values: &mut dyn Iterator<Item = f32>| {
        values
            .map(|value| f64::from(value).powi(2))
            .sum::<f64>()
            .sqrt()
    };
    if actual.len() != expected.len() {
        return f64::INFINITY;
    }
    let difference = norm(
        &mut actual
            .iter()
            .zip(expected)
            .map(|(actual, expected)| actual - expected),
    );
    difference / norm(&mut expected.iter().copied()).max(f64::MIN_POSITIVE)
}
