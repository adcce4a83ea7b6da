//! The page's pictures, as SVG. They hold only numbers of our own making.

use std::io::{self, Write};

use crate::size;
use crate::timeline::{Moment, ROWS, Sample};

/// How many the style sheet has for lines.
pub const COLOURS: usize = 10;
/// The degrees of fullness that a map tells apart, above empty.
const SHADES: usize = 4;
/// Room for the axes' labels: left, top, right and bottom.
const MARGINS: [usize; 4] = [72, 10, 8, 24];

/// The ends of a picture's axes.
#[derive(Clone, Copy)]
pub struct Scale {
    pub bytes: usize,
    tick: usize,
    events: usize,
}

impl Scale {
    pub fn new(bytes: usize, events: usize) -> Self {
        Self {
            bytes: (bytes + bytes / 32).next_multiple_of(ROWS),
            tick: (bytes / 6).next_power_of_two(),
            events,
        }
    }

    fn rows(self, bytes: usize) -> f64 {
        ROWS as f64 * bytes as f64 / self.bytes as f64
    }
}

/// Draws the axes, and opens a group whose units are columns and rows, from the bottom left.
fn begin(
    out: &mut dyn Write,
    title: &str,
    [width, height]: [usize; 2],
    scale: Scale,
    columns: usize,
) -> io::Result<()> {
    let [left, top, ..] = MARGINS;
    let (right, bottom) = (width - MARGINS[2], height - MARGINS[3]);
    let across = (right - left) as f64 / columns as f64;
    let up = (bottom - top) as f64 / ROWS as f64;
    writeln!(
        out,
        r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{title}">"#
    )?;
    for bytes in (0..=scale.bytes).step_by(scale.tick) {
        let (x, y) = (left - 6, bottom as f64 - up * scale.rows(bytes));
        writeln!(out, r#"<path class="grid" d="M{left} {y:.1}H{right}"/>"#)?;
        writeln!(
            out,
            r#"<text x="{x}" y="{y:.1}" dy="4">{}</text>"#,
            size(bytes)
        )?;
    }
    let (y, events) = (bottom + 17, scale.events);
    writeln!(out, r#"<text x="{}" y="{y}">0</text>"#, left + 4)?;
    writeln!(out, r#"<text x="{right}" y="{y}">{events} events</text>"#)?;
    writeln!(
        out,
        r#"<g transform="matrix({across} 0 0 -{up} {left} {bottom})">"#
    )
}

pub fn write_chart(
    out: &mut dyn Write,
    scale: Scale,
    moments: &[Moment],
    lines: &[&[Sample]],
) -> io::Result<()> {
    let steps = |heights: &mut dyn Iterator<Item = usize>| {
        String::from_iter(heights.map(|bytes| format!("V{:.1}h1", scale.rows(bytes))))
    };
    begin(
        out,
        "live and reserved bytes",
        [1100, 380],
        scale,
        moments.len(),
    )?;
    let live = steps(&mut moments.iter().map(|moment| moment.live));
    writeln!(out, r#"<path class="live" d="M0 0{live}V0z"/>"#)?;
    // The first goes on top.
    for (number, samples) in lines.iter().enumerate().rev() {
        let reserved = steps(&mut samples.iter().map(|sample| sample.reserved));
        writeln!(
            out,
            r#"<path class="line c{}" d="M0 0{reserved}"/>"#,
            number % COLOURS
        )?;
    }
    writeln!(out, "</g></svg>")
}

pub fn write_map(
    out: &mut dyn Write,
    scale: Scale,
    columns: usize,
    samples: &[Sample],
) -> io::Result<()> {
    let row_bytes = scale.bytes / ROWS;
    let mut paths = vec![String::new(); SHADES + 1];
    for (column, Sample { reserved, rows }) in samples.iter().enumerate() {
        paths[0] += &format!("M{column}.5 0v{:.1}", scale.rows(*reserved));
        // Any live byte shows, since one is enough to keep a segment from being released.
        let shade = |&live: &usize| match live {
            0 => 0,
            _ => ((live * SHADES + row_bytes / 2) / row_bytes).clamp(1, SHADES),
        };
        let (shades, mut row) = (Vec::from_iter(rows.iter().flatten().map(shade)), 0);
        for run in shades.chunk_by(PartialEq::eq) {
            if run[0] > 0 {
                paths[run[0]] += &format!("M{column}.5 {row}v{}", run.len());
            }
            row += run.len();
        }
    }
    begin(
        out,
        "a map of the address space",
        [540, 280],
        scale,
        columns,
    )?;
    for (shade, path) in paths.iter().enumerate() {
        writeln!(out, r#"<path class="map s{shade}" d="{path}"/>"#)?;
    }
    writeln!(out, "</g></svg>")
}
