//! Samples that are numbers, rows of numbers or tensors.

use plimsoll_tensor::follow::{Contents, stacked};
use plimsoll_tensor::{Device, Element, Error, Order, RawTensor, Result, Tensor};

use crate::Sample;

/// Labels stack into an `I64` tensor `[samples]`.
impl Sample for i64 {
    type Stacked = Tensor;

    fn stack(samples: &[&Self], device: &Device) -> Result<Tensor> {
        let values: Vec<_> = samples.iter().map(|&&value| value).collect();
        Tensor::from_slice(&values, &[values.len()], device)
    }
}

/// Rows of one length, such as features or tokens, stack into a tensor `[samples, length]`.
impl<T: Element> Sample for Vec<T> {
    type Stacked = Tensor;

    fn stack(samples: &[&Self], device: &Device) -> Result<Tensor> {
        let len = samples.first().map_or(0, |row| row.len());
        if let Some(row) = samples.iter().find(|row| row.len() != len) {
            return Err(Error::Shape(format!(
                "samples of {len} and {} numbers do not stack; pad them to one length",
                row.len()
            )));
        }
        let rows = Vec::from_iter(samples.iter().map(|row| row.as_slice()));
        let (shape, row) = ([samples.len(), len], |place: usize| {
            bytemuck::cast_slice(samples[place])
        });
        stacked(&shape, Contents::Rows(&row), || {
            RawTensor::from_rows(device, &shape, &Order::row_major(2), &rows, |&value| value)
                .map(Tensor::from_raw)
        })
    }
}

/// Tensors of one shape, on any device, stack along a new first axis.
impl Sample for Tensor {
    type Stacked = Self;

    fn stack(samples: &[&Self], device: &Device) -> Result<Self> {
        let mut shape = vec![samples.len()];
        shape.extend(samples.iter().take(1).flat_map(|first| first.shape()));
        stacked(&shape, Contents::Tensors(samples), || {
            let moved = samples.iter().map(|sample| sample.to_device(device));
            Self::stack(&moved.collect::<Result<Vec<_>>>()?, 0)
        })
    }
}
