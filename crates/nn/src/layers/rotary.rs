use std::f64::consts::TAU;
use std::ops::Range;

use plimsoll_tensor::{Device, Error, Result, Rotation, locate_errors};

use crate::Module;

/// Rotary position embeddings (Su and others, 2021), as Llama has them: element `i` of a head pairs with
/// element `i + width / 2`.
///
/// ```
/// use plimsoll::prelude::*;
///
/// # fn main() -> Result<()> {
/// # let device = Device::cpu()?;
/// let queries = Tensor::normal(0.0, 1.0, &[2, 4, 10, 64], &device)?;
/// let rotation = nn::Rotary::new(64, 10_000.0)?.at(0..10, &device)?;
/// let queries = rotation.apply(&queries)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Module)]
pub struct Rotary {
    /// Radians a position, for each pair. They round as transformers' do.
    #[module(skip)]
    frequencies: Vec<f32>,
}

#[locate_errors]
impl Rotary {
    /// For heads of this even width. The wavelengths run from 2π to about 2π times `base`.
    pub fn new(width: usize, base: f64) -> Result<Self> {
        if !(width.is_multiple_of(2) && (2..=1 << 20).contains(&width) && base > 0.0) {
            return Err(Error::Input(format!(
                "rotary embeddings need an even width from 2 to 2²⁰ and a positive base, not {width} and {base}"
            )));
        }
        let frequency = |at: usize| (base.powf((at as f32 / width as f32).into()) as f32).recip();
        Ok(Self {
            frequencies: (0..width).step_by(2).map(frequency).collect(),
        })
    }

    /// Stretches every wavelength by `factor`.
    #[must_use]
    pub fn linear_scaling(self, factor: f64) -> Self {
        self.scaled(|_| factor.recip())
    }

    /// Llama 3's scaling. Of the pairs that turn so many times in the `original_length`, those below
    /// `low` are stretched by `factor`, those above `high` stay, and those between are blended.
    #[must_use]
    pub fn llama3_scaling(
        self,
        factor: f64,
        [low, high]: [f64; 2],
        original_length: usize,
    ) -> Self {
        self.scaled(|frequency| {
            let kept = match original_length as f64 * frequency / TAU {
                turns if turns <= low => 0.0,
                turns => ((turns - low) / (high - low)).min(1.0),
            };
            kept + (1.0 - kept) / factor
        })
    }

    /// The rotation of tokens at these positions. One serves all the layers of a forward pass.
    pub fn at(&self, positions: Range<usize>, device: &Device) -> Result<Rotation> {
        Rotation::new(&self.frequencies, positions, device)
    }

    fn scaled(mut self, share: impl Fn(f64) -> f64) -> Self {
        for frequency in &mut self.frequencies {
            *frequency = (f64::from(*frequency) * share((*frequency).into())) as f32;
        }
        self
    }
}
