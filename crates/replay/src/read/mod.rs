//! Reading a trace from a file of any kind that we know.

mod actions;
mod number;
mod screen;
mod snapshot;
mod table;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::BadTrace;
use crate::trace::{Builder, Trace};

const MAX_FILE: u64 = 4 << 30;

/// Which part of one of PyTorch's recordings to read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The device, in a snapshot of several. The default is the one with the most events.
    pub device: Option<usize>,
    /// Starts a table of events with the blocks that it frees and never allocates, and takes a
    /// snapshot that has no history. A snapshot shows every block from before the recording, so it starts with them anyway.
    pub earlier_blocks: bool,
    /// Leaves out the blocks from before the recording, even a snapshot's.
    pub recorded_only: bool,
}

impl Trace {
    /// Reads a table of lifetimes (`id,lower,upper,size`), a table of events (`action,addr,size`)
    /// or a pickle from `torch.cuda.memory._dump_snapshot`. The contents say which it is. A
    /// pickle that names code is refused, and nothing in one is ever run.
    ///
    /// # Errors
    ///
    /// If the file is missing, damaged, none of these or over 4 GiB, if it holds no allocation,
    /// or if over 8 TiB are live at once.
    pub fn read(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self, BadTrace> {
        let path = path.as_ref();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        (contents(path).map_err(|cause| cause.to_string()))
            .and_then(|contents| parse(&contents, options)?.finish(&name))
            .map_err(|cause| BadTrace::new(path.display(), cause))
    }

    /// As [`read`](Self::read), from a file's contents.
    ///
    /// # Errors
    ///
    /// As for `read`.
    pub fn parse(name: &str, contents: &[u8], options: &ReadOptions) -> Result<Self, BadTrace> {
        let trace = parse(contents, options).and_then(|builder| builder.finish(name));
        trace.map_err(|cause| BadTrace::new(name, cause))
    }
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other("a trace may be at most 4 GiB");
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_FILE {
        return Err(too_large());
    }
    // A pipe has no length to check beforehand.
    let mut contents = Vec::new();
    match file.take(MAX_FILE + 1).read_to_end(&mut contents)? as u64 {
        ..=MAX_FILE => Ok(contents),
        _ => Err(too_large()),
    }
}

fn parse(contents: &[u8], options: &ReadOptions) -> Result<Builder, String> {
    match contents {
        [] => Err("the file is empty".into()),
        _ if snapshot::is_pickle(contents) => snapshot::read(contents, options),
        [0x1f, 0x8b, ..] => Err("this file is compressed; unpack it with gunzip first".into()),
        [b'P', b'K', 3, 4, ..] => Err(
            "this is a zip archive, such as a workbook or a file from torch.save; \
             save a table as CSV, and a snapshot with torch.cuda.memory._dump_snapshot"
                .into(),
        ),
        _ if options.device.is_some() => Err("only a snapshot has devices to choose from".into()),
        [0xff, 0xfe, text @ ..] => table::read(&utf16(text, u16::from_le_bytes), options),
        [0xfe, 0xff, text @ ..] => table::read(&utf16(text, u16::from_be_bytes), options),
        // Only names can be outside ASCII, so no other encoding changes a figure.
        _ => table::read(&String::from_utf8_lossy(contents), options),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    String::from_utf16_lossy(&Vec::from_iter(
        bytes.as_chunks().0.iter().copied().map(unit),
    ))
}

/// A file's own text, fit to stand in a message of one line.
fn quoted(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(60)))
}
