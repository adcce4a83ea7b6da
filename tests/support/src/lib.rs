//! What the tests of Plimsoll's programs share.
#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
pub mod faults;
pub mod memory;
mod outputs;
mod resuming;
mod running;

use std::process::Output;

pub use outputs::Outputs;
pub use resuming::check_resumes_exactly;
pub use running::Running;

/// How a run ended.
pub struct Ending {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    /// Its standard error.
    pub text: String,
}

impl From<Output> for Ending {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            text: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Ending {
    /// Checks for status 0, and returns the text.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.text);
        self.text
    }

    /// Checks for this status and one error line, which has these words.
    #[track_caller]
    pub fn fails(&self, status: i32, words: &str) {
        let errors: Vec<_> = self
            .text
            .lines()
            .filter(|line| line.starts_with("error: "))
            .collect();
        assert!(
            self.status == Some(status) && errors.len() == 1 && errors[0].contains(words),
            "{:?}: {}",
            self.status,
            self.text
        );
    }
}

/// The norm of the difference over the norm of `expected`.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let squares = actual
        .iter()
        .zip(expected)
        .map(|(actual, expected)| ((actual - expected).powi(2), expected.powi(2)));
    let (difference, size) = squares.fold((0.0, 0.0), |sums, squares| {
        (sums.0 + squares.0, sums.1 + squares.1)
    });
    (difference / size).sqrt()
}
