//! JSON Lines, read where they lie.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::sync::Mutex;

use plimsoll::{Error, Result};

use super::record::Record;
use super::{Sample, read_at, unkept, unreadable};
use crate::tokenizer::Tokenizer;

const MOST_LINE_MIB: u64 = 16;

/// So many lines are made into samples beforehand, which shows whether the chat template will do.
const TRIED: usize = 100;

/// A line's first byte, its length, its number and its checksum.
type Entry = [[u8; 8]; 4];

pub struct Lines {
    file: Mutex<File>,
    entries: Mutex<File>,
    tokenizer: Tokenizer,
    length: usize,
}

impl Lines {
    /// Also gives the count of samples and a checksum of them.
    pub fn index(
        file: File,
        entries: File,
        tokenizer: &Tokenizer,
        length: usize,
    ) -> Result<(Self, usize, u32)> {
        let (mut reader, mut writer) = (BufReader::new(&file), BufWriter::new(&entries));
        let (mut line, mut start, mut count, mut all) =
            (Vec::new(), 0, 0, crc32fast::Hasher::new());
        for number in 1.. {
            line.clear();
            let len = (&mut reader)
                .take(MOST_LINE_MIB << 20)
                .read_until(b'\n', &mut line)
                .map_err(unreadable)? as u64;
            if len == 0 {
                break;
            }
            if len == MOST_LINE_MIB << 20 {
                return Err(Error::Input(format!(
                    "line {number} is over {MOST_LINE_MIB} MiB"
                )));
            }
            if !content(&line).is_empty() {
                let check = |record: Record| {
                    record.check(tokenizer)?;
                    (count < TRIED)
                        .then(|| record.sample(tokenizer, length))
                        .transpose()
                };
                Record::parse(content(&line))
                    .and_then(check)
                    .map_err(|error| in_line(error, number))?;
                let entry: Entry =
                    [start, len, number, crc32fast::hash(&line).into()].map(u64::to_le_bytes);
                writer.write_all(entry.as_flattened()).map_err(unkept)?;
                all.update(content(&line));
                count += 1;
            }
            start += len;
        }
        writer.flush().map_err(unkept)?;
        drop(writer);
        let lines = Self {
            file: file.into(),
            entries: entries.into(),
            tokenizer: tokenizer.clone(),
            length,
        };
        Ok((lines, count, all.finalize()))
    }

    pub fn sample(&self, index: usize) -> Result<Sample> {
        let mut entry = Entry::default();
        read_at(
            &self.entries,
            index as u64 * size_of::<Entry>() as u64,
            entry.as_flattened_mut(),
        )
        .map_err(unkept)?;
        let [start, len, number, checksum] = entry.map(u64::from_le_bytes);
        let mut line = vec![0; len as usize];
        let sample = match read_at(&self.file, start, &mut line) {
            Err(cause) if cause.kind() != std::io::ErrorKind::UnexpectedEof => {
                Err(unreadable(cause))
            }
            _ if u64::from(crc32fast::hash(&line)) != checksum => {
                Err(Error::Input("it has changed since the run began".into()))
            }
            _ => Record::parse(content(&line))
                .and_then(|record| record.sample(&self.tokenizer, self.length)),
        };
        sample.map_err(|error| in_line(error, number))
    }
}

/// Files that were joined may have a byte order mark on any line.
fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii()
}

fn in_line(error: Error, number: u64) -> Error {
    error.context(format_args!("line {number}"))
}
