//! Reading `scalars.csv` back, as we wrote it or as a spreadsheet or an editor has saved it since.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use csv::{ByteRecord, Reader, ReaderBuilder, Trim};

use super::curve::Curve;
use super::row::{FIRST_COLUMNS, LONGEST_NAME, MOST_CURVES, Row, TEXT_MARK};

/// The header is looked for in this many rows, and in enough bytes for the longest.
const HEADER_ROWS: usize = 20;
const HEADER_BYTES: u64 = 4 << 20;

/// What could be read of a table.
#[derive(Default)]
pub(super) struct History {
    pub(super) curves: Vec<Curve>,
    /// The first thing that could not.
    pub(super) flaw: Option<String>,
}

struct Header {
    delimiter: u8,
    /// How many rows come before it.
    place: usize,
    step: usize,
    time: Option<usize>,
    /// The name of each column, if it is a curve's.
    names: Vec<Option<String>>,
}

impl History {
    /// Gives `take` each row that has a value and is not past `steps`. A missing file is empty.
    pub(super) fn read(path: &Path, steps: u64, take: &mut dyn FnMut(Row)) -> Self {
        let mut history = Self::default();
        match history.read_rows(path, steps, take) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                history.flaw = Some(cause.to_string())
            }
            _ => {}
        }
        history
    }

    fn read_rows(&mut self, path: &Path, steps: u64, take: &mut dyn FnMut(Row)) -> io::Result<()> {
        let Some(header) = Header::find(path)? else {
            let mut records = records(path, b',', HEADER_BYTES)?.into_byte_records();
            return match records
                .all(|record| record.is_ok_and(|record| record.as_slice().is_empty()))
            {
                true => Ok(()),
                false => Err(io::Error::other("there is no column called step")),
            };
        };
        self.curves = header
            .names
            .iter()
            .flatten()
            .cloned()
            .map(Curve::new)
            .collect();
        for (place, record) in records(path, header.delimiter, u64::MAX)?
            .into_byte_records()
            .enumerate()
        {
            let record = record?;
            if place != header.place
                && let Some(row) = self.row(&header, &record, steps)
            {
                for (curve, value) in self.curves.iter_mut().zip(&row.values) {
                    value.inspect(|&value| curve.add(row.step, value));
                }
                take(row);
            }
        }
        Ok(())
    }

    fn row(&mut self, header: &Header, record: &ByteRecord, steps: u64) -> Option<Row> {
        let text = |column: usize| String::from_utf8_lossy(record.get(column).unwrap_or_default());
        let step = text(header.step).parse().ok().or_else(|| {
            let step = number(&text(header.step), header.delimiter)?;
            (step >= 0.0 && step.fract() == 0.0).then_some(step as u64)
        });
        if step > Some(steps) {
            return None;
        }
        let (mut time, mut values) = (0.0, Vec::new());
        for column in (0..record.len().max(header.names.len()))
            .filter(|&column| column != header.step || step.is_none())
        {
            let (cell, is_time) = (text(column), Some(column) == header.time);
            let is_curve = header.names.get(column).is_some_and(Option::is_some);
            let value =
                number(&cell, header.delimiter).filter(|_| step.is_some() && (is_time || is_curve));
            if value.is_none() && !cell.is_empty() {
                let line = record.position().map_or(0, csv::Position::line);
                self.flaw.get_or_insert_with(|| {
                    format!(
                        "line {line} has {:?}, which is no point of a curve",
                        format!("{cell:.40}")
                    )
                });
            }
            if is_time {
                time = value.unwrap_or_default();
            } else if is_curve {
                values.push(value);
            }
        }
        // A killed run may have left a row with only the first digits of its step.
        let step = step.filter(|_| values.iter().any(Option::is_some))?;
        Some(Row {
            step,
            time,
            values,
            len: 0,
        })
    }
}

impl Header {
    fn find(path: &Path) -> io::Result<Option<Self>> {
        for delimiter in *b",;\t" {
            let records = records(path, delimiter, HEADER_BYTES)?.into_byte_records();
            for (place, record) in records.take(HEADER_ROWS).enumerate() {
                if let Some(header) = Self::of(&record?, delimiter, place) {
                    return Ok(Some(header));
                }
            }
        }
        Ok(None)
    }

    fn of(record: &ByteRecord, delimiter: u8, place: usize) -> Option<Self> {
        let [step, time] = FIRST_COLUMNS.map(|name| {
            record
                .iter()
                .position(|cell| cell.eq_ignore_ascii_case(name.as_bytes()))
        });
        let columns = record
            .iter()
            .take(FIRST_COLUMNS.len() + MOST_CURVES)
            .enumerate();
        let names = columns.map(|(column, cell)| {
            let cell = String::from_utf8_lossy(cell).replace(char::is_control, " ");
            let name = cell.strip_prefix(TEXT_MARK).unwrap_or(&cell);
            let is_curve = !cell.is_empty()
                && name.len() <= LONGEST_NAME
                && ![step, time].contains(&Some(column));
            is_curve.then(|| name.into())
        });
        Some(Self {
            delimiter,
            place,
            step: step?,
            time,
            names: names.collect(),
        })
    }
}

/// The names in the header, if the file has one.
pub(super) fn curve_names(path: &Path) -> Option<Vec<String>> {
    let header = Header::find(path).ok()??;
    Some(header.names.into_iter().flatten().collect())
}

fn records(path: &Path, delimiter: u8, most_bytes: u64) -> io::Result<Reader<impl Read>> {
    let text = as_utf8(BufReader::new(File::open(path)?.take(most_bytes)))?;
    Ok(ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text))
}

/// Excel's "Unicode text" is UTF-16, after a byte order mark. `csv` drops the mark in UTF-8.
fn as_utf8(mut file: impl BufRead + 'static) -> io::Result<Box<dyn Read>> {
    let unit = match file.fill_buf()? {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return Ok(Box::new(file)),
    };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let units = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit));
    Ok(Box::new(Cursor::new(String::from_utf16_lossy(&units))))
}

/// Takes a decimal point or comma. `1,500` could be either number, unless semicolons part the cells,
/// as they do where the comma is decimal.
fn number(cell: &str, delimiter: u8) -> Option<f64> {
    if let Ok(number) = cell.parse() {
        return Some(number);
    }
    let text = cell
        .trim_start_matches(TEXT_MARK)
        .replace(char::is_whitespace, "");
    let Some((whole, rest)) = text.rsplit_once(',') else {
        return text.parse().ok();
    };
    let digits = whole.trim_start_matches('-');
    let may_be_thousands = rest.len() == 3 && digits.len() <= 3 && digits != "0";
    if rest.contains('.') {
        text.replace(',', "").parse().ok()
    } else if may_be_thousands && delimiter != b';' {
        None
    } else {
        text.replace('.', "").replace(',', ".").parse().ok()
    }
}
