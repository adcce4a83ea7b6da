//! Standard error: one plain line for each `tracing` event, above the progress bar.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::process::ExitCode;
use std::sync::LazyLock;

use indicatif::MultiProgress;
use plimsoll_tensor::{Rank, Result, from_this_rank};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::terminal;
use plimsoll_trainer::ranks;

pub(crate) static BARS: LazyLock<MultiProgress> =
    LazyLock::new(|| MultiProgress::with_draw_target(terminal::draw_target()));

/// Runs a program's body. It prints `tracing` events as plain lines, unless you have set a
/// subscriber, and turns an error into one line and its [exit status](plimsoll_tensor::Error::exit_status).
///
/// Of several [ranks](Rank), all end with the error of any one. The first prints for all; the others
/// print only what the library says of their own memory and data.
pub fn main(body: impl FnOnce() -> Result<()>) -> ExitCode {
    print_events();
    if let Err(error) = ranks::join() {
        // Every rank says it, since the launcher may end the first before it can.
        print_line(&format!("error: {error}"));
        return ExitCode::from(error.exit_status());
    }
    match ranks::leave(body()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if Rank::current().is_first() {
                print_line(&format!("error: {error}"));
            }
            ExitCode::from(error.exit_status())
        }
    }
}

pub(crate) fn print_events() {
    // This fails only if a subscriber is set, and then the events are that one's to show.
    let _ = tracing::subscriber::set_global_default(PlainLines);
}

fn print_line(line: &str) {
    // A closed terminal or pipe is no reason to lose a run.
    let _ = BARS.suspend(|| io::stderr().write_all(format!("{line}\n").as_bytes()));
}

struct PlainLines;

impl Subscriber for PlainLines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                let _ = write!(line, "{value:?}");
            }
        });
        if line.starts_with(&from_this_rank(String::new())) {
            print_line(&line);
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
