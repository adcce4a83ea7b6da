//! Adding up the terms that micro-batches and ranks have logged.

use plimsoll_tensor::{RawTensor, Result, Tensor};

pub(crate) fn read_terms(terms: Vec<(String, Tensor, f64)>) -> Result<Vec<(String, f64)>> {
    let tensors: Vec<_> = terms.iter().map(|(_, term, _)| term.raw()).collect();
    let values = RawTensor::to_vecs::<f32>(&tensors)?;
    let terms = terms.into_iter().zip(values);
    Ok(add_up(terms.map(|((name, _, fraction), value)| {
        (name, f64::from(value[0]) * fraction)
    })))
}

/// One total for each name, in the order first seen.
pub(crate) fn add_up(terms: impl Iterator<Item = (String, f64)>) -> Vec<(String, f64)> {
    let mut losses: Vec<(String, f64)> = Vec::new();
    for (name, value) in terms {
        match losses.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += value,
            None => losses.push((name, value)),
        }
    }
    losses
}
