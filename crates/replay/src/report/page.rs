//! One HTML page that loads nothing and runs no script.

use std::io::{self, Write};

use html_escape::encode_safe as escaped;

use super::figures::{COLOURS, Scale, write_chart, write_map};
use super::{HEADINGS, amount};
use crate::comparison::Comparison;
use crate::run::Watch;
use crate::timeline::{ROWS, Timeline, moments};

const LARGEST_BLOCKS: usize = 10;
const LONGEST_NAME: usize = 200;

impl Comparison<'_> {
    /// Writes a self-contained page with the table, the live and reserved bytes over time, and a
    /// map of each allocator's memory. It replays the trace once more on each.
    ///
    /// # Errors
    ///
    /// If `out` fails.
    pub fn write_html(&self, mut out: impl Write) -> io::Result<()> {
        let out: &mut dyn Write = &mut out;
        let name = escaped(self.trace.name());
        write!(
            out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" \
             content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>Allocators on {name}</title>\n<style>\n{}</style>\n\
             <h1>Allocators on {name}</h1>\n<p>{}.</p>\n",
            include_str!("page.css"),
            self.summary(),
        )?;
        for note in self.trace.notes() {
            writeln!(out, "<p class=\"aside\">Note: {}.</p>", escaped(note))?;
        }
        write_table(out, HEADINGS, self.entries().map(|entry| self.row(entry)))?;
        self.write_figures(out)?;

        writeln!(out, "<h2>The largest blocks at the peak</h2>")?;
        let largest = self.trace.blocks_at_peak().into_iter().take(LARGEST_BLOCKS);
        let row =
            |(name, bytes): (&str, _)| [name.chars().take(LONGEST_NAME).collect(), amount(bytes)];
        write_table(out, ["block", "size"], largest.map(row))?;
        writeln!(out, "</html>")
    }

    fn write_figures(&self, out: &mut dyn Write) -> io::Result<()> {
        let moments = moments(self.trace);
        let peaks = (self.outcomes().iter()).map(|outcome| outcome.peak_reserved_bytes);
        let scale_for =
            |bytes: usize| Scale::new(bytes.max(self.trace.peak_live_bytes()), self.trace.events());
        let mut timelines = Vec::new();
        for (peer, outcome) in self.entries() {
            let scale = scale_for(outcome.peak_reserved_bytes);
            let mut timeline = Timeline::new(&moments, scale.bytes.div_ceil(ROWS));
            let limit = self.limit.unwrap_or(usize::MAX);
            peer.replay(self.trace, limit, Watch::Timeline(&mut timeline));
            (timeline.samples).truncate(moments.partition_point(|at| at.event < outcome.events));
            timelines.push((peer, timeline.samples, scale));
        }

        writeln!(
            out,
            "<h2>Live and reserved bytes over time</h2>\n<div class=\"chart\">\n\
             <span><i class=\"live\"></i>live</span>"
        )?;
        for (number, peer) in self.peers.iter().enumerate() {
            let (colour, name) = (number % COLOURS, escaped(peer.name()));
            writeln!(
                out,
                "<label class=\"c{colour}\"><input type=\"checkbox\" checked>{name}</label>"
            )?;
        }
        let lines = Vec::from_iter(timelines.iter().map(|(_, samples, _)| &samples[..]));
        write_chart(out, scale_for(peaks.max().unwrap_or(0)), &moments, &lines)?;

        writeln!(
            out,
            "</div>\n<h2>Maps of the address space</h2>\n<p class=\"aside\">Each column is the \
             reserved memory at one moment, lowest address at the bottom, with the gaps between \
             segments closed. <i class=\"used\"></i>is live and <i class=\"idle\"></i>is reserved \
             but idle. Idle bands between live ones are fragmentation.</p>\n<div class=\"maps\">"
        )?;
        for (peer, samples, scale) in &timelines {
            if !samples.is_empty() && samples.iter().all(|sample| sample.rows.is_some()) {
                let (name, description) = (escaped(peer.name()), escaped(peer.description()));
                writeln!(
                    out,
                    "<figure><figcaption><b>{name}</b> {description}</figcaption>"
                )?;
                write_map(out, *scale, moments.len(), samples)?;
                writeln!(out, "</figure>")?;
            }
        }
        writeln!(out, "</div>")
    }
}

fn write_table<const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let headings = headings.map(|heading| format!("<th>{heading}</th>"));
    writeln!(out, "<table>\n<tr>{}</tr>", headings.concat())?;
    for row in rows {
        let cells = row.map(|cell| format!("<td>{}</td>", escaped(&cell)));
        writeln!(out, "<tr>{}</tr>", cells.concat())?;
    }
    writeln!(out, "</table>")
}
