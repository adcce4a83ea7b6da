//! `scalars.csv`: a row for each step and a column for each curve. It is also the history from
//! which a resumed run gets its curves back.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use plimsoll_nn::write_atomically;
use plimsoll_tensor::{Error, Result};
use tracing::warn;

use super::curve::Curve;
use super::history::History;
use super::own_form;
use super::row::{Contents, LONGEST_NAME, MOST_CURVES, Row, TEXT_MARK, header};
use crate::earlier::first_free;

#[derive(Debug)]
pub(super) struct Table {
    path: PathBuf,
    file: File,
    contents: Contents,
}

impl Table {
    /// Drops the rows past `steps`.
    pub(super) fn open(path: &Path, steps: u64) -> Result<Self> {
        let contents =
            own_form::read(path, steps).map_or_else(|| Self::rewrite(path, steps), Ok)?;
        let file = open_to_write(path)?;
        (file.set_len(contents.len)).map_err(|cause| Error::cannot_write(path, cause))?;
        Ok(Self {
            path: path.into(),
            file,
            contents,
        })
    }

    /// Writes the file again in our own form, without the rows past `steps`. If that would leave
    /// out anything else, the old file is kept under another name.
    fn rewrite(path: &Path, steps: u64) -> Result<Contents> {
        let History { curves, flaw } = History::read(path, steps, &mut |_| {});
        let source = flaw.map_or(Ok(path.into()), |flaw| set_aside(path, &flaw))?;
        let is_kept = Vec::from_iter(curves.iter().map(|curve| curve.latest.is_some()));
        let curves = Vec::from_iter(curves.into_iter().filter(|curve| curve.latest.is_some()));
        let names = Vec::from_iter(curves.iter().map(|curve| curve.name.clone()));
        let mut contents = Contents {
            curves,
            ..Contents::default()
        };
        write_atomically(path, |out| {
            let header = header(&names)?;
            contents.len = header.len() as u64;
            let mut written = out.write_all(&header);
            History::read(&source, steps, &mut |mut row| {
                let cells = row
                    .values
                    .iter()
                    .zip(&is_kept)
                    .filter(|(_, is_kept)| **is_kept);
                row.values = cells.map(|(value, _)| *value).collect();
                let line = row.to_line();
                if written.is_ok() {
                    written = out.write_all(line.as_bytes());
                }
                row.len = line.len() as u64;
                contents.len += row.len;
                contents.last_row = Some(row);
            });
            written
        })?;
        Ok(contents)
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
        // A row must be one line, and reading trims its cells.
        let asked = Vec::from_iter(
            values
                .iter()
                .map(|(name, _)| name.replace(char::is_control, " ").trim().to_owned()),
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
}

fn set_aside(path: &Path, flaw: &str) -> Result<PathBuf> {
    let kept = first_free(|number| path.with_extension(format!("{number}.csv")));
    fs::rename(path, &kept).map_err(|cause| Error::cannot_write(path, cause))?;
    warn!(
        "{}: {flaw}; the curves go on from what could be read, and the file is kept as {}",
        path.display(),
        kept.display()
    );
    Ok(kept)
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
