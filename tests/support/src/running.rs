//! A program that a test watches while it runs.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Stdio};

use crate::Ending;

/// Dropping it kills the program.
pub struct Running {
    child: Child,
    output: BufReader<ChildStderr>,
    text: String,
}

impl Running {
    /// Starts it.
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        Self {
            output: BufReader::new(child.stderr.take().unwrap()),
            child,
            text: String::new(),
        }
    }

    /// Reads standard error up to the next line that has `cue`.
    #[track_caller]
    pub fn wait_for(&mut self, cue: &str) {
        loop {
            let start = self.text.len();
            let read = self.output.read_line(&mut self.text).unwrap();
            assert!(read > 0, "it ended before {cue}: {}", self.text);
            if self.text[start..].contains(cue) {
                return;
            }
        }
    }

    /// What has been read so far.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Sends a signal such as `INT`.
    pub fn signal(&self, signal: &str) {
        let send = format!("kill -{signal} {}", self.child.id());
        Ending::from(Command::new("sh").args(["-c", &send]).output().unwrap()).succeeds();
    }

    /// Waits for its end.
    pub fn finish(mut self) -> Ending {
        self.output.read_to_string(&mut self.text).unwrap();
        Ending {
            status: self.child.wait().unwrap().code(),
            text: std::mem::take(&mut self.text),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
