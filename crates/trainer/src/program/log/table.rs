//! `scalars.csv`: a row for each step and a column for each curve. It is also the history from
//! which a resumed run gets its curves back.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use plimsoll_nn::write_atomically;
use plimsoll_tensor::{Error, Result};

use super::curve::Curve;

const FIRST_COLUMNS: [&str; 2] = ["step", "time"];
const MOST_CURVES: usize = 1024;
const LONGEST_NAME: usize = 1024;
/// Room for a header of the longest names, all of them quotes.
const LONGEST_LINE: u64 = 4 << 20;
/// A spreadsheet takes what follows this for text, and never for a formula, a number or a date.
const TEXT_MARK: char = '\'';

#[derive(Debug)]
pub(super) struct Table {
    path: PathBuf,
    file: File,
    contents: Contents,
}

#[derive(Debug, Default)]
struct Contents {
    /// One for each column after the first two.
    curves: Vec<Curve>,
    /// It is written again when its step gets another value.
    last_row: Option<Row>,
    /// The bytes up to the end of that row.
    len: u64,
}

#[derive(Debug)]
struct Row {
    step: u64,
    time: f64,
    values: Vec<Option<f64>>,
    len: u64,
}

impl Table {
    /// Cuts the file at its first row that is past `steps`, or that a killed run left unfinished.
    pub(super) fn open(path: &Path, steps: u64) -> Result<Self> {
        let file = open_to_write(path)?;
        let contents =
            Contents::read(&file, steps).map_err(|cause| Error::bad_file(path, cause))?;
        (file.set_len(contents.len)).map_err(|cause| Error::cannot_write(path, cause))?;
        Ok(Self {
            path: path.into(),
            file,
            contents,
        })
    }

    pub(super) fn read_curves(path: &Path) -> io::Result<Vec<Curve>> {
        Ok(Contents::read(&File::open(path)?, u64::MAX)?.curves)
    }

    pub(super) fn curves(&self) -> &[Curve] {
        &self.contents.curves
    }

    pub(super) fn add(&mut self, step: u64, time: f64, values: &[(&str, f64)]) -> Result<()> {
        let columns = self.columns_for(values)?;
        let Contents {
            curves,
            last_row,
            len,
        } = &mut self.contents;
        let mut row = (last_row.take().filter(|row| row.step == step)).unwrap_or(Row {
            step,
            time,
            values: Vec::new(),
            len: 0,
        });
        row.values.resize(curves.len(), None);
        for (column, &(_, value)) in columns.into_iter().zip(values) {
            row.values[column] = Some(value);
            curves[column].add(step, value);
        }
        let (line, start) = (row.to_line(), *len - row.len);
        let end = start + line.len() as u64;
        let mut write = || {
            self.file.seek(SeekFrom::Start(start))?;
            self.file.write_all(line.as_bytes())?;
            if end < *len {
                self.file.set_len(end)
            } else {
                Ok(())
            }
        };
        write().map_err(|cause| Error::cannot_write(&self.path, cause))?;
        (row.len, *len) = (end - start, end);
        *last_row = Some(row);
        Ok(())
    }

    /// Each name's place among the curves. A new name gets a column.
    fn columns_for(&mut self, values: &[(&str, f64)]) -> Result<Vec<usize>> {
        let mut names = Vec::from_iter(self.curves().iter().map(|curve| curve.name.as_str()));
        // A row must be one line.
        let asked = Vec::from_iter(
            values
                .iter()
                .map(|(name, _)| name.replace(char::is_control, " ")),
        );
        let columns = Vec::from_iter(asked.iter().map(|name| {
            names
                .iter()
                .position(|known| known == name)
                .unwrap_or_else(|| {
                    names.push(name);
                    names.len() - 1
                })
        }));
        if names.len() > self.curves().len() {
            let names = Vec::from_iter(names.into_iter().map(String::from));
            self.widen(names)?;
        }
        Ok(columns)
    }

    /// Writes the file again under a longer header, with empty cells in the rows so far.
    fn widen(&mut self, names: Vec<String>) -> Result<()> {
        if names.len() > MOST_CURVES || names.iter().any(|name| name.len() > LONGEST_NAME) {
            return Err(Error::Input(format!(
                "a log holds up to {MOST_CURVES} curves, with names of up to {LONGEST_NAME} bytes"
            )));
        }
        let Contents {
            curves,
            last_row,
            len,
        } = &mut self.contents;
        let padding = ",".repeat(names.len() - curves.len());
        let (mut written, mut last_len) = (0, 0);
        write_atomically(&self.path, |out| {
            let mut write = |line: &[u8]| {
                written += line.len() as u64;
                out.write_all(line)
            };
            write(&header(&names)?)?;
            self.file.rewind()?;
            for line in BufReader::new((&self.file).take(*len)).lines().skip(1) {
                let line = format!("{}{padding}\n", line?);
                write(line.as_bytes())?;
                last_len = line.len() as u64;
            }
            Ok(())
        })?;
        self.file = open_to_write(&self.path)?;
        *len = written;
        if let Some(row) = last_row {
            row.len = last_len;
        }
        let known = curves.len();
        curves.extend(names.into_iter().skip(known).map(Curve::new));
        Ok(())
    }
}

impl Contents {
    fn read(file: &File, steps: u64) -> io::Result<Self> {
        let mut reader = BufReader::new(file);
        let mut next_line = || -> io::Result<Option<Vec<u8>>> {
            let mut line = Vec::new();
            reader
                .by_ref()
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)?;
            Ok(Some(line).filter(|line| !line.is_empty()))
        };
        let damaged = |line: usize| {
            io::Error::other(format!(
                "line {line} is not as a log writes it; mend the file, or move it away"
            ))
        };
        let Some(header) = next_line()? else {
            return Ok(Self::default());
        };
        let names = read_header(&header).ok_or_else(|| damaged(1))?;
        let mut contents = Self {
            curves: names.into_iter().map(Curve::new).collect(),
            last_row: None,
            len: header.len() as u64,
        };
        for number in 2.. {
            let Some(line) = next_line()? else { break };
            if !line.ends_with(b"\n") && next_line()?.is_none() {
                break;
            }
            let row = Row::parse(&line, contents.curves.len()).ok_or_else(|| damaged(number))?;
            if row.step > steps {
                break;
            }
            for (curve, value) in contents.curves.iter_mut().zip(&row.values) {
                value.inspect(|&value| curve.add(row.step, value));
            }
            contents.len += row.len;
            contents.last_row = Some(row);
        }
        Ok(contents)
    }
}

impl Row {
    fn to_line(&self) -> String {
        let cells = self.values.iter().map(|value| match *value {
            None => ",".into(),
            // A spreadsheet would take it for a formula.
            Some(f64::NEG_INFINITY) => format!(",{TEXT_MARK}-inf"),
            Some(value) => format!(",{value:?}"),
        });
        format!(
            "{},{:.3}{}\n",
            self.step,
            self.time,
            String::from_iter(cells)
        )
    }

    fn parse(line: &[u8], curves: usize) -> Option<Self> {
        let mut cells = str::from_utf8(line).ok()?.trim_end().split(',');
        let (step, time) = (cells.next()?.parse().ok()?, cells.next()?.parse().ok()?);
        let values = cells.map(|cell| match cell.trim_start_matches(TEXT_MARK) {
            "" => Some(None),
            number => number.parse().ok().map(Some),
        });
        let values: Vec<_> = values.collect::<Option<_>>()?;
        let len = line.len() as u64;
        (values.len() <= curves).then_some(Self {
            step,
            time,
            values,
            len,
        })
    }
}

fn open_to_write(path: &Path) -> Result<File> {
    let mut options = File::options();
    (options
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path))
    .map_err(|cause| Error::cannot_write(path, cause))
}

fn header(names: &[String]) -> io::Result<Vec<u8>> {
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

fn read_header(line: &[u8]) -> Option<Vec<String>> {
    let mut reader = csv::Reader::from_reader(line);
    let cells = Vec::from_iter(reader.headers().ok()?);
    let names = cells.strip_prefix(&FIRST_COLUMNS)?.iter();
    let names =
        Vec::from_iter(names.map(|name| name.strip_prefix(TEXT_MARK).unwrap_or(name).into()));
    Some(names).filter(|names| line.ends_with(b"\n") && names.len() <= MOST_CURVES)
}
