//! A meeting is one small exchange, in which each rank says where it is, that it has failed, or that
//! it has ended. All hear the same, so they all go on or all stop.

use plimsoll_alloc::OutOfMemory;
use plimsoll_tensor::{Error, Rank, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::world::World;

/// A word starts with one of these, and then with a byte for the kind of its error, if any.
const PRESENT: u8 = 0;
const FAILED: u8 = 1;
const ENDED: u8 = 2;

const NO_ERROR: u8 = 0;
const MEMORY: u8 = 1;
const INPUT: u8 = 2;
const NON_FINITE: u8 = 3;
const OTHER: u8 = 4;

/// Another rank's error.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Reported {
    message: String,
    #[source]
    shortage: Option<OutOfMemory>,
}

/// What each rank says about `topic`, which names the place in the program that all must be at.
pub(super) fn meet(topic: &str, saying: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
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

/// As [`meet`], for values. JSON has no NaN, so floats go as their bits.
pub(super) fn compare<T: Serialize + DeserializeOwned>(
    topic: &str,
    own: Result<T>,
) -> Result<Vec<T>> {
    let unreadable = |cause| Error::Input(format!("the ranks are not one program: {cause}"));
    let saying = own.and_then(|own| serde_json::to_vec(&own).map_err(unreadable));
    let read = |saying: &Vec<u8>| serde_json::from_slice(saying).map_err(unreadable);
    meet(topic, saying)?.iter().map(read).collect()
}

/// This rank's outcome, if every rank has succeeded.
pub(crate) fn agree<T>(topic: &str, outcome: Result<T>) -> Result<T> {
    if Rank::current().count == 1 {
        return outcome;
    }
    match outcome {
        Ok(value) => meet(topic, Ok(Vec::new())).map(|_| value),
        Err(error) => Err(meet(topic, Err(error)).expect_err("this rank has failed")),
    }
}

/// Whether any rank says so.
pub fn is_so_anywhere(topic: &str, is_so: bool) -> Result<bool> {
    match Rank::current().count {
        1 => Ok(is_so),
        _ => Ok(compare(topic, Ok(is_so))?.contains(&true)),
    }
}

/// Brings `outcome` to every meeting until all ranks have ended.
pub(super) fn wait_to_leave(world: &World, outcome: Result<()>) -> Result<()> {
    let own = word_of(ENDED, outcome.as_ref().err());
    loop {
        let words = world.exchange(&own);
        if words.iter().all(|word| word[0] == ENDED) {
            return outcome.and(first_failure(&words));
        }
    }
}

fn word_of(state: u8, error: Option<&Error>) -> Vec<u8> {
    let kind = error.map_or(NO_ERROR, |error| match error.root() {
        _ if error.out_of_memory().is_some() => MEMORY,
        Error::Input(_) | Error::Shape(_) => INPUT,
        Error::NonFinite(_) => NON_FINITE,
        _ => OTHER,
    });
    let message = error.map(Error::to_string).unwrap_or_default();
    [&[state, kind], message.as_bytes()].concat()
}

/// Another rank's failure may be the cause of this one's, as when NCCL waited for it.
fn beside(error: Error, words: &[Vec<u8>]) -> Error {
    let own = Rank::current().number;
    let is_news = |word: &Vec<u8>| word[1] != NO_ERROR && word[2..] != words[own][2..];
    let error = error.context(format_args!("rank {own}"));
    let Some(rank) = words.iter().position(is_news) else {
        return error;
    };
    let text = String::from_utf8_lossy(&words[rank][2..]);
    let line = text.lines().next().unwrap_or_default();
    error.advise("also", format_args!("rank {rank}: {line}"))
}

/// The error keeps its kind, which decides the exit status and whether a run is worth saving.
fn first_failure(words: &[Vec<u8>]) -> Result<()> {
    let Some(rank) = words.iter().position(|word| word[1] != NO_ERROR) else {
        return Ok(());
    };
    let (kind, text) = (words[rank][1], String::from_utf8_lossy(&words[rank][2..]));
    let message = format!("rank {rank}: {text}");
    Err(match kind {
        INPUT => Error::Input(message),
        NON_FINITE => Error::NonFinite(message),
        _ => Error::Other(Box::new(Reported {
            message,
            shortage: (kind == MEMORY).then(|| OutOfMemory::system("another rank ran out")),
        })),
    })
}
