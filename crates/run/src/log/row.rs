//! The header and the rows of `scalars.csv`.

use std::io;

use super::curve::Curve;

pub(super) const FIRST_COLUMNS: [&str; 2] = ["step", "time"];
pub(super) const MOST_CURVES: usize = 1024;
pub(super) const LONGEST_NAME: usize = 1024;
/// A spreadsheet takes what follows this for text, and never for a formula, a number or a date.
pub(super) const TEXT_MARK: char = '\'';

#[derive(Debug, Default)]
pub(super) struct Contents {
    /// One for each column after the first two.
    pub(super) curves: Vec<Curve>,
    /// It is written again when its step gets another value.
    pub(super) last_row: Option<Row>,
    /// The bytes up to the end of that row.
    pub(super) len: u64,
}

#[derive(Debug)]
pub(super) struct Row {
    pub(super) step: u64,
    pub(super) time: f64,
    pub(super) values: Vec<Option<f64>>,
    /// The bytes of its line in the file, once it has been written.
    pub(super) len: u64,
}

pub(super) fn header(names: &[String]) -> io::Result<Vec<u8>> {
    // Excel reads a file as UTF-8 only after a byte order mark, which other readers trip on.
    let is_ascii = names.iter().all(|name| name.is_ascii());
    let mut out = csv::Writer::from_writer(Vec::from(if is_ascii { "" } else { "\u{feff}" }));
    let names = names.iter().map(|name| {
        if name.starts_with(char::is_alphabetic) && !FIRST_COLUMNS.contains(&name.as_str()) {
            name.clone()
        } else {
            format!("{TEXT_MARK}{name}")
        }
    });
    out.write_record(FIRST_COLUMNS.map(String::from).into_iter().chain(names))?;
    out.into_inner().map_err(csv::IntoInnerError::into_error)
}
