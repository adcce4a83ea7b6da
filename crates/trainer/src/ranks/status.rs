//! How a rank tells the others that it is present, has failed or has ended.

use plimsoll_alloc::OutOfMemory;
use plimsoll_tensor::{Error, Rank, Result};

/// A word starts with one of these, and then with a byte for the kind of its error, if any.
pub(super) const PRESENT: u8 = 0;
pub(super) const FAILED: u8 = 1;
pub(super) const ENDED: u8 = 2;

pub(super) const NO_ERROR: u8 = 0;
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

pub(super) fn word_of(state: u8, error: Option<&Error>) -> Vec<u8> {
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
pub(super) fn beside(error: Error, words: &[Vec<u8>]) -> Error {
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
pub(super) fn first_failure(words: &[Vec<u8>]) -> Result<()> {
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
