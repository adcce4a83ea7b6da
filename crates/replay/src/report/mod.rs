//! A comparison as a table, as JSON and as a page.

mod figures;
mod page;

use std::fmt;

use serde_json::{Value, json};

use crate::comparison::{Comparison, Outcome};
use crate::peer::Peer;
use crate::{MIB, size};

const HEADINGS: [&str; 9] = [
    "allocator",
    "reserved",
    "× live",
    "smallest limit",
    "× live",
    "moved",
    "source calls",
    "ns/op",
    "",
];

impl Comparison<'_> {
    /// A JSON list with an object for each allocator: the fields of its [`Outcome`], its
    /// `description`, and `limit_bytes`, `peak_live_bytes`, `allocated_bytes` and
    /// `unmatched_frees`, which are the same for all.
    pub fn to_json(&self) -> String {
        let object = |(peer, outcome): (&Peer, &Outcome)| {
            json!({
                "allocator": outcome.allocator,
                "description": peer.description(),
                "limit_bytes": self.limit,
                "completed": outcome.completed,
                "events": outcome.events,
                "peak_live_bytes": self.trace.peak_live_bytes(),
                "peak_reserved_bytes": outcome.peak_reserved_bytes,
                "smallest_limit_bytes": outcome.smallest_limit_bytes,
                "allocated_bytes": self.trace.allocated_bytes(),
                "moved_bytes": outcome.moved_bytes,
                "source_calls": outcome.source_calls,
                "ns_per_op": (outcome.ns_per_op * 10.0).round() / 10.0,
                "unmatched_frees": self.trace.unmatched_frees(),
            })
        };
        format!("{:#}", Value::from_iter(self.entries().map(object)))
    }

    fn entries(&self) -> impl Iterator<Item = (&Peer, &Outcome)> {
        self.peers.iter().zip(self.outcomes())
    }

    fn summary(&self) -> String {
        format!(
            "{} events, {} allocated, {} live at the peak, {}",
            self.trace.events(),
            bytesize::ByteSize(self.trace.allocated_bytes()),
            amount(self.trace.peak_live_bytes()),
            match self.limit {
                Some(limit) => format!("under a limit of {}", amount(limit)),
                None => "with no limit".into(),
            }
        )
    }

    /// The cells under [`HEADINGS`].
    fn row(&self, (peer, outcome): (&Peer, &Outcome)) -> [String; HEADINGS.len()] {
        let beside_peak = |bytes: Option<usize>, otherwise: String| {
            let ratio = |bytes| bytes as f64 / self.trace.peak_live_bytes() as f64;
            bytes.map_or([otherwise, "-".into()], |bytes| {
                [amount(bytes), format!("{:.3}", ratio(bytes))]
            })
        };
        let reserved = outcome.completed.then_some(outcome.peak_reserved_bytes);
        let failure = match outcome.events < self.trace.events() {
            true => format!("fails at event {}", outcome.events + 1),
            false => "passes the limit".into(),
        };
        let [reserved, reserved_ratio] = beside_peak(reserved, failure);
        let [limit, limit_ratio] = beside_peak(outcome.smallest_limit_bytes, "none found".into());
        let percent = 100.0 * outcome.moved_bytes as f64 / self.trace.allocated_bytes() as f64;
        [
            outcome.allocator.clone(),
            reserved,
            reserved_ratio,
            limit,
            limit_ratio,
            match outcome.moved_bytes {
                0 => "0".into(),
                moved => format!("{} ({percent:.1}%)", bytesize::ByteSize(moved)),
            },
            outcome.source_calls.to_string(),
            format!("{:.0}", outcome.ns_per_op),
            peer.description().into(),
        ]
    }
}

/// A size in the one unit in which allocators are compared, unless it is too small for that.
fn amount(bytes: usize) -> String {
    match bytes < 10 * MIB {
        true => format!("{:.2}", size(bytes).display()),
        false => format!("{:.1} MiB", bytes as f64 / MIB as f64),
    }
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.trace.name().replace(char::is_control, "\u{fffd}");
        writeln!(f, "{name}: {}", self.summary())?;
        let mut rows = vec![HEADINGS.map(String::from)];
        rows.extend(self.entries().map(|entry| self.row(entry)));
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        for [name, figures @ .., description] in &rows {
            write!(f, "\n{name:0$}", width(0).unwrap_or(0))?;
            for (column, figure) in (1..).zip(figures) {
                write!(f, "  {figure:>0$}", width(column).unwrap_or(0))?;
            }
            if !description.is_empty() {
                write!(f, "  {description}")?;
            }
        }
        Ok(())
    }
}
