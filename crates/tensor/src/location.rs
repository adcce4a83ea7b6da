//! Naming the user's file and line in an error.

use std::fmt::Write;
use std::panic::Location;

use crate::{Error, Result};

/// The crates that call ops on a user's behalf.
const OURS: [&str; 5] = ["tensor", "nn", "data", "trainer", "run"];

/// Runs the body of a function that has `#[locate_errors]`.
#[inline]
#[track_caller]
pub fn located<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let caller = Location::caller();
    body().map_err(|mut error| {
        error.note_caller(caller);
        error
    })
}

impl Error {
    /// It goes into the message, so that the error stays the variant that callers match.
    #[cold]
    fn note_caller(&mut self, caller: &Location<'_>) {
        match self {
            Self::Context { error, context, .. } => match error.root() {
                Self::Shape(_) | Self::Input(_) | Self::Device(_) => error.note_caller(caller),
                _ => append(context, caller),
            },
            Self::Advice { error, .. } => error.note_caller(caller),
            Self::Shape(message) | Self::Input(message) | Self::Device(message) => {
                append(message, caller)
            }
            _ => {}
        }
    }
}

fn append(message: &mut String, caller: &Location<'_>) {
    if is_users(caller.file(), file!()) {
        let _ = write!(message, " (at {}:{})", caller.file(), caller.line());
    }
}

/// Our crates lie side by side, wherever Cargo has put them. The standard library calls a function that is passed by name.
fn is_users(file: &str, this_file: &str) -> bool {
    let [file, this_file] = [file, this_file].map(|path| path.replace('\\', "/"));
    let (before, after) = this_file.rsplit_once(OURS[0]).unwrap_or_default();
    let after = after.trim_end_matches("location.rs");
    let is_in = |name| file.starts_with(&format!("{before}{name}{after}"));
    !OURS.into_iter().any(is_in) && !file.contains("/library/core/")
}

#[cfg(test)]
mod tests {
    use super::is_users;

    #[test]
    fn our_crates_are_told_from_a_users_in_a_checkout_and_in_a_registry() {
        let checkout = r"C:\git\tensor\crates\tensor\src\location.rs";
        assert!(!is_users(r"C:\git\tensor\crates\nn\src\loss.rs", checkout));
        assert!(is_users(r"crates\nn\src\loss.rs", checkout));
        let registry = "/cargo/plimsoll-tensor-0.1.0/src/location.rs";
        assert!(!is_users("/cargo/plimsoll-nn-0.1.0/src/loss.rs", registry));
        assert!(is_users("/cargo/my-layers-0.1.0/src/lib.rs", registry));
    }
}
