//! Adding up the terms that micro-batches and ranks have logged.

use plimsoll_tensor::{RawTensor, Result, Tensor};

/// One total for each name.
type Losses = Vec<(String, f64)>;

/// The elements of the `others` are read in the same wait for the device.
pub(crate) fn read_terms(
    terms: Vec<(String, Tensor, f64)>,
    others: &[RawTensor],
) -> Result<(Losses, Vec<f32>)> {
    let tensors = Vec::from_iter(terms.iter().map(|(_, term, _)| term.raw()).chain(others));
    let mut values = RawTensor::to_vecs::<f32>(&tensors)?;
    let others = values.split_off(terms.len()).concat();
    let weighted = (terms.into_iter().zip(values))
        .map(|((name, _, fraction), value)| (name, f64::from(value[0]) * fraction));
    Ok((add_up(weighted), others))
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
