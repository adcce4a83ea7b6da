//! A file of samples, of any size. What it needs to find them lies on the disk.

mod lines;
mod passages;
mod record;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use encoding_rs_io::DecodeReaderBytes;
use plimsoll::data::{Dataset, Random};
use plimsoll::program::{Provenance, RunArgs};
use plimsoll::{Error, Result};
use tracing::{info, warn};

use crate::model::IGNORED;
use crate::tokenizer::Tokenizer;
use lines::Lines;
use passages::Passages;

/// A sample's tokens, and for each but the last the next one, or [`IGNORED`].
pub type Row = (Vec<i64>, Vec<i64>);

pub struct Sample {
    tokens: Vec<u32>,
    /// Whether each token is one to learn. The first cannot be.
    counts: Vec<bool>,
    is_cut: bool,
}

#[derive(Clone)]
pub struct Data {
    path: PathBuf,
    form: Arc<Form>,
    len: usize,
    checksum: u32,
}

enum Form {
    Lines(Box<Lines>),
    Passages(Passages),
}

impl Data {
    /// Reads the file through once, so that a bad line is found before any training.
    pub fn open(path: &Path, tokenizer: &Tokenizer, length: usize, run: &RunArgs) -> Result<Self> {
        let open = || {
            let temporary = || run.device_options().temporary_file();
            let file = as_utf8(File::open(path).map_err(unreadable)?, temporary)?;
            let mut reader = BufReader::new(&file);
            let start =
                String::from_utf8_lossy(reader.fill_buf().map_err(unreadable)?).into_owned();
            let is_named_json = path.extension().is_some_and(|it| {
                ["jsonl", "json", "ndjson"]
                    .iter()
                    .any(|json| it.eq_ignore_ascii_case(json))
            });
            let rest = start
                .trim_start_matches('\u{feff}')
                .trim_start()
                .strip_prefix('{');
            let is_json =
                is_named_json || rest.is_some_and(|rest| rest.trim_start().starts_with('"'));
            (&file).rewind().map_err(unreadable)?;
            Ok(if is_json {
                let (lines, len, checksum) = Lines::index(file, temporary()?, tokenizer, length)?;
                (Form::Lines(Box::new(lines)), len, checksum)
            } else {
                let (passages, len, checksum) =
                    Passages::tokenize(file, temporary()?, tokenizer, length)?;
                (Form::Passages(passages), len, checksum)
            })
        };
        let (form, len, checksum) = open().map_err(|error: Error| error.context(path.display()))?;
        if len == 0 {
            return Err(Error::bad_file(path, "has no samples"));
        }
        match form {
            Form::Lines(_) => info!("{}: {len} samples", path.display()),
            Form::Passages(_) => info!(
                "{}: plain text, in {len} passages of up to {length} tokens",
                path.display()
            ),
        }
        Ok(Self {
            path: path.into(),
            form: Arc::new(form),
            len,
            checksum,
        })
    }

    pub fn provenance(&self) -> Provenance {
        Provenance::default().samples(
            "the data",
            std::iter::repeat_n(self.checksum.to_le_bytes(), self.len),
        )
    }
}

impl Dataset for Data {
    type Sample = Sample;

    fn len(&self) -> usize {
        self.len
    }

    fn sample(&self, index: usize, _: &mut Random) -> Result<Sample> {
        let sample = match &*self.form {
            Form::Lines(lines) => lines.sample(index),
            Form::Passages(passages) => passages.sample(index),
        };
        sample.map_err(|error| error.context(self.path.display()))
    }
}

/// The file itself, or a copy of a pipe or of UTF-16, in which samples cannot be sought.
fn as_utf8(mut file: File, temporary: impl FnOnce() -> Result<File>) -> Result<File> {
    let mut mark = Vec::new();
    (&file).take(2).read_to_end(&mut mark).map_err(unreadable)?;
    if mark != b"\xff\xfe" && mark != b"\xfe\xff" && file.metadata().map_err(unreadable)?.is_file()
    {
        return file.rewind().map(|()| file).map_err(unreadable);
    }
    let mut copy = temporary()?;
    io::copy(&mut DecodeReaderBytes::new(mark.chain(file)), &mut copy)
        .and_then(|_| copy.rewind())
        .map_err(unkept)?;
    Ok(copy)
}

fn unreadable(cause: io::Error) -> Error {
    Error::Input(cause.to_string())
}

fn unkept(cause: io::Error) -> Error {
    Error::from(cause).context("cannot keep its samples in --offload-dir")
}

fn read_at(file: &Mutex<File>, start: u64, bytes: &mut [u8]) -> io::Result<()> {
    let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
    file.seek(SeekFrom::Start(start))?;
    file.read_exact(bytes)
}

/// Pads to the longest. No token sees later ones, so padding at the end needs no mask.
pub fn rows(samples: &[Sample]) -> Vec<Row> {
    let len = samples
        .iter()
        .map(|sample| sample.tokens.len())
        .fold(2, usize::max)
        - 1;
    let row = |sample: &Sample| {
        let tokens = sample.tokens.iter().map(|&token| i64::from(token));
        let targets = tokens
            .clone()
            .zip(&sample.counts)
            .map(|(token, &counts)| if counts { token } else { IGNORED });
        (
            tokens.chain(std::iter::repeat(0)).take(len).collect(),
            targets
                .skip(1)
                .chain(std::iter::repeat(IGNORED))
                .take(len)
                .collect(),
        )
    };
    samples.iter().map(row).collect()
}

/// What some samples came to.
#[derive(Default)]
pub struct Tally {
    pub samples: u64,
    pub tokens: u64,
    pub cut: u64,
    /// Those that were cut before any token that counts.
    emptied: u64,
}

impl Tally {
    /// Gives the tokens that count in these.
    pub fn add(&mut self, samples: &[Sample]) -> u64 {
        let before = self.tokens;
        for sample in samples {
            let counted = sample
                .counts
                .iter()
                .skip(1)
                .filter(|&&counts| counts)
                .count() as u64;
            self.samples += 1;
            self.tokens += counted;
            self.cut += u64::from(sample.is_cut);
            self.emptied += u64::from(sample.is_cut && counted == 0);
        }
        self.tokens - before
    }

    pub fn warn_of_cuts(&self, data: &Data) {
        let (
            Self {
                samples,
                cut,
                emptied,
                ..
            },
            path,
        ) = (self, data.path.display());
        match (cut, emptied) {
            (0, _) => {}
            (_, 0) => warn!("{path}: {cut} of {samples} samples were truncated at --length"),
            _ => warn!(
                "{path}: {cut} of {samples} samples were truncated at --length, {emptied} of them before any token that counts"
            ),
        }
    }
}
