//! One step of a closure, whole and split, for the tests of splitting to compare.

use plimsoll::data::Batch;
use plimsoll::{Device, Parameter, Result, Sgd, Step, StepReport, Tensor, Trainer, TrainerOptions};

use crate::op_table::{numbers, relative_error};

/// Weights that are a fixed value plus a parameter of zeros, so that one step of plain descent
/// leaves each gradient there unrounded.
pub struct Weights {
    starts: Vec<Tensor>,
    moved: Vec<Parameter>,
}

pub struct Update {
    pub gradients: Vec<f32>,
    pub report: StepReport,
}

impl Weights {
    pub fn new(shapes: &[impl AsRef<[usize]>], device: &Device) -> Result<Self> {
        let start = |(seed, shape): (u32, &[usize])| {
            Tensor::from_slice(&numbers(seed, shape.iter().product()), shape, device)
        };
        let starts = (1..)
            .zip(shapes.iter().map(AsRef::as_ref))
            .map(start)
            .collect::<Result<Vec<_>>>()?;
        let moved = starts
            .iter()
            .map(|start| Parameter::new(&start.zeros_like()?));
        let moved = moved.collect::<Result<_>>()?;
        Ok(Self { starts, moved })
    }

    pub fn get(&self, place: usize) -> Result<Tensor> {
        &self.starts[place] + self.moved[place].tensor()
    }

    /// Takes one step on `loss`, and then puts the weights back.
    pub fn update<B: Batch>(
        &self,
        options: TrainerOptions,
        batch: &B,
        loss: impl Fn(&Step<'_, B::Piece>, &B::Piece) -> Result<Tensor>,
    ) -> Result<Update> {
        let mut trainer = Trainer::new(self.starts[0].device(), options)?;
        let optimizer = trainer.optimizer(Sgd::new(1.0), &self.moved)?;
        let report = trainer.step(batch, |step, piece| {
            step.minimize(&optimizer, [("loss", loss(step, piece)?)])
        })?;
        let mut gradients = Vec::new();
        for moved in &self.moved {
            gradients.extend(moved.tensor().to_vec::<f32>()?);
            moved.set(&moved.tensor().detach().zeros_like()?)?;
        }
        Ok(Update { gradients, report })
    }
}

impl Update {
    /// The largest relative error, of the gradients or of a term. A term near zero is a small
    /// difference of large numbers, so its error is taken against 1.
    pub fn error_against(&self, whole: &Self) -> f64 {
        let of_term = |(name, expected): &(String, f64)| {
            let found = self.report.loss(name).unwrap_or(f64::INFINITY);
            (found - expected).abs() / expected.abs().max(1.0)
        };
        let errors = whole.report.losses.iter().map(of_term);
        (errors.chain([relative_error(&self.gradients, &whole.gradients)]))
            .fold(0.0, |worst, error| error.min(f64::INFINITY).max(worst))
    }

    pub fn is_split(&self) -> bool {
        self.report.micro_batch < self.report.samples
    }
}

/// Splits as a shortage of memory would: at this size, if that is shown to change nothing.
pub fn if_safe(micro_batch: usize) -> TrainerOptions {
    TrainerOptions::default()
        .exact(true)
        .micro_batch(micro_batch)
}
