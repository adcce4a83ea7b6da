//! A rendezvous is one small exchange, in which each rank says where it is, that it has failed, or that
//! it has ended. All hear the same, so they all go on or all stop.

use plimsoll_tensor::{Error, Rank, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::status::{ENDED, FAILED, NO_ERROR, PRESENT, beside, first_failure, word_of};
use super::world::World;

/// What each rank says about `topic`, which names the place in the program that all must be at.
pub(super) fn rendezvous(topic: &str, saying: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
    let opening = [&[PRESENT, NO_ERROR], topic.as_bytes(), &[0]].concat();
    let mut words = World::get()?.exchange(&match &saying {
        Ok(saying) => [&opening[..], saying].concat(),
        Err(error) => word_of(FAILED, Some(error)),
    });
    if let Err(error) = saying {
        return Err(beside(error, &words));
    }
    first_failure(&words)?;
    if let Some(rank) = words.iter().position(|word| word[0] == ENDED) {
        return Err(Error::Device(format!(
            "rank {rank} ended or panicked before {topic}"
        )));
    }
    if let Some(rank) = words.iter().position(|word| !word.starts_with(&opening)) {
        let theirs = words[rank][2..].split(|&byte| byte == 0).next();
        return Err(Error::Input(format!(
            "the ranks must run the same program on the same data and checkpoint, but rank {} is at {topic}, \
             and rank {rank} is at {}",
            Rank::current().number,
            String::from_utf8_lossy(theirs.unwrap_or_default())
        )));
    }
    for word in &mut words {
        word.drain(..opening.len());
    }
    Ok(words)
}

/// As [`rendezvous`], for values. JSON has no NaN, so floats go as their bits.
pub(super) fn compare<T: Serialize + DeserializeOwned>(
    topic: &str,
    own: Result<T>,
) -> Result<Vec<T>> {
    let unreadable = |cause| Error::Input(format!("the ranks are not one program: {cause}"));
    let saying = own.and_then(|own| serde_json::to_vec(&own).map_err(unreadable));
    let read = |saying: &Vec<u8>| serde_json::from_slice(saying).map_err(unreadable);
    rendezvous(topic, saying)?.iter().map(read).collect()
}

/// This rank's outcome, if every rank has succeeded.
pub(crate) fn agree<T>(topic: &str, outcome: Result<T>) -> Result<T> {
    if Rank::current().count == 1 {
        return outcome;
    }
    match outcome {
        Ok(value) => rendezvous(topic, Ok(Vec::new())).map(|_| value),
        Err(error) => Err(rendezvous(topic, Err(error)).expect_err("this rank has failed")),
    }
}

/// Whether any rank says so.
pub fn is_so_anywhere(topic: &str, is_so: bool) -> Result<bool> {
    match Rank::current().count {
        1 => Ok(is_so),
        _ => Ok(compare(topic, Ok(is_so))?.contains(&true)),
    }
}

/// Adds up the ranks' lists place by place, if every rank has succeeded. A short list ends in zeros.
pub fn add_up(topic: &str, own: Result<Vec<f64>>) -> Result<Vec<f64>> {
    if Rank::current().count == 1 {
        return own;
    }
    let own = own.map(|own| Vec::from_iter(own.into_iter().map(f64::to_bits)));
    let mut sums = Vec::new();
    for list in compare(topic, own)? {
        sums.resize(sums.len().max(list.len()), 0.0);
        (sums.iter_mut().zip(list)).for_each(|(sum, bits)| *sum += f64::from_bits(bits));
    }
    Ok(sums)
}
