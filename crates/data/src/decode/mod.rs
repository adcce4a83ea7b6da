//! Turns a file into an upright RGB picture.

mod budget;
mod format;
mod jpeg;
mod other;
mod upright;

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::panic;
use std::path::Path;

use plimsoll_tensor::{Error, Result};

use crate::Image;
use budget::Share;
use format::Format;
pub(crate) use format::is_picture;

/// The picture, and the share of the decoding budget to hold until it has been made smaller.
///
/// [`Error::Input`] means that the file is at fault. Any other error is not its fault.
pub(crate) fn decode(path: &Path) -> Result<(Image, Share)> {
    let result = panic::catch_unwind(|| decode_unnamed(path))
        .unwrap_or_else(|_| Err(damaged("the decoder failed")));
    result.map_err(|error| match error {
        Error::Input(cause) => Error::bad_file(path, cause),
        Error::Io(cause) => Error::bad_file(path, cause),
        other => other.context(path.display()),
    })
}

fn decode_unnamed(path: &Path) -> Result<(Image, Share)> {
    let mut file = BufReader::new(File::open(path)?);
    let start = file.fill_buf()?;
    if start.is_empty() {
        return Err(Error::Input("the file is empty".into()));
    }
    match Format::of(path, start) {
        Some(Format::Jpeg) => jpeg::decode(file),
        Some(Format::Other(format)) => other::decode(file, format),
        Some(Format::Rare(kind)) => Err(unsupported(kind)),
        None => Err(Error::Input(
            "not a JPEG, PNG, WebP, GIF, BMP or TIFF picture".into(),
        )),
    }
}

fn damaged(cause: impl Display) -> Error {
    Error::Input(format!("damaged or cut short ({})", one_line(cause)))
}

fn unsupported(kind: impl Display) -> Error {
    let kind = one_line(kind);
    Error::Input(format!("this kind of picture is not supported ({kind})"))
}

fn one_line(text: impl Display) -> String {
    Vec::from_iter(text.to_string().split_whitespace()).join(" ")
}
