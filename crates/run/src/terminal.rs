//! The terminal that the progress bar is drawn on, which may close while the run goes on.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use console::Term;
use indicatif::{ProgressDrawTarget, TermLike};

const DRAWS_PER_SECOND: u8 = 20;

/// Standard error, if it is a terminal.
pub(crate) fn draw_target() -> ProgressDrawTarget {
    if ProgressDrawTarget::stderr().is_hidden() {
        return ProgressDrawTarget::hidden();
    }
    let terminal = Terminal {
        term: Term::buffered_stderr(),
        has_failed: AtomicBool::new(false),
    };
    ProgressDrawTarget::term_like_with_hz(Box::new(terminal), DRAWS_PER_SECOND)
}

/// It gives no errors, since `indicatif` panics on them, as it would when ssh drops.
#[derive(Debug)]
struct Terminal {
    term: Term,
    has_failed: AtomicBool,
}

impl Terminal {
    /// Nothing follows a failure, since `Term` would keep all that it could not write.
    fn attempt(&self, write: impl FnOnce(&Term) -> io::Result<()>) -> io::Result<()> {
        if !self.has_failed.load(Ordering::Relaxed) && write(&self.term).is_err() {
            self.has_failed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl TermLike for Terminal {
    fn width(&self) -> u16 {
        self.term.width()
    }

    fn height(&self) -> u16 {
        self.term.height()
    }

    fn move_cursor_up(&self, lines: usize) -> io::Result<()> {
        self.attempt(|term| term.move_cursor_up(lines))
    }

    fn move_cursor_down(&self, lines: usize) -> io::Result<()> {
        self.attempt(|term| term.move_cursor_down(lines))
    }

    fn move_cursor_right(&self, columns: usize) -> io::Result<()> {
        self.attempt(|term| term.move_cursor_right(columns))
    }

    fn move_cursor_left(&self, columns: usize) -> io::Result<()> {
        self.attempt(|term| term.move_cursor_left(columns))
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.attempt(|term| term.write_line(text))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.attempt(|term| term.write_str(text))
    }

    fn clear_line(&self) -> io::Result<()> {
        self.attempt(Term::clear_line)
    }

    fn flush(&self) -> io::Result<()> {
        self.attempt(Term::flush)
    }
}
