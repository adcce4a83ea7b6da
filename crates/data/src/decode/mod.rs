//! Turns a file into an upright RGB picture.

mod budget;
mod format;
mod grey_tiff;
mod jpeg;
mod other;
mod patience;
mod range;
mod upright;
mod watched;

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use plimsoll_tensor::{Error, Result};

use crate::Image;
use budget::Share;
use format::Format;
pub use format::is_picture;
pub use range::PixelRange;
use range::Scale;
use watched::Watched;

/// The picture, and the share of the decoding budget to hold until it has been made smaller.
///
/// A file that is missing or cannot be read is bad input, as a damaged one is.
pub(crate) fn decode(path: &Path) -> Result<(Image, Share)> {
    decode_unnamed(path, None).map_err(|error| match error {
        Error::Io(cause) => Error::bad_file(path, cause),
        other => named(path, other),
    })
}

/// As [`decode`], for a file that was there. It is waited for, and [`Error::Input`] means only that
/// it does not decode.
pub(crate) fn decode_listed(path: &Path, range: Option<PixelRange>) -> Result<(Image, Share)> {
    patience::patiently(path, || decode_unnamed(path, range)).map_err(|error| named(path, error))
}

fn named(path: &Path, error: Error) -> Error {
    match error {
        Error::Input(cause) => Error::bad_file(path, cause),
        other => other.context(path.display()),
    }
}

fn decode_unnamed(path: &Path, range: Option<PixelRange>) -> Result<(Image, Share)> {
    let (file, failure) = (File::open(path)?, &Cell::new(None));
    let file = BufReader::new(Watched { file, failure });
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| decode_file(path, file, range)))
        .unwrap_or_else(|_| Err(damaged("the decoder failed")));
    failure.take().map_or(outcome, |cause| Err(cause.into()))
}

fn decode_file(
    path: &Path,
    mut file: BufReader<Watched<'_>>,
    range: Option<PixelRange>,
) -> Result<(Image, Share)> {
    let start = file.fill_buf()?;
    if start.is_empty() {
        return Err(Error::Input("the file is empty".into()));
    }
    match Format::of(path, start) {
        Some(Format::Jpeg) => jpeg::decode(file),
        Some(Format::Other(format)) => {
            let mut scale = Scale::new(range);
            other::decode(file, format, &mut scale).inspect(|_| scale.warn_if_crushed(path))
        }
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
