//! Turns a file into an upright RGB picture.

mod budget;
mod format;
mod jpeg;
mod patience;
mod range;
mod raster;
mod tiff;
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
use budget::Reservation;
use format::Format;
pub use format::is_picture;
pub use range::PixelRange;
use range::Scale;
use watched::Watched;

/// The most that a decoder may allocate: the largest picture, in four floats a pixel.
const MOST_BYTES: usize = Image::MAX_PIXELS as usize * 16;

impl Image {
    /// Reads a JPEG, PNG, WebP, GIF, BMP or TIFF file as RGB, whatever its name.
    ///
    /// It is turned upright by its EXIF orientation. Alpha is dropped, 16-bit values are scaled,
    /// and an animation gives its first frame. A file that is cut short is an error.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        match decode_unnamed(path, None) {
            Ok((image, _)) => Ok(image),
            // A file that is missing or cannot be read is bad input, as a damaged one is.
            Err(Error::Io(cause)) => Err(Error::bad_file(path, cause)),
            Err(other) => Err(named(path, other)),
        }
    }

    /// As [`open`](Self::open), for a file of a data set that is known to have been there.
    ///
    /// One that cannot be read now, as when a network drive drops out, is tried for 10 seconds and
    /// then gives [`Error::Io`]. So [`Error::Input`] means that it does not decode, and may be skipped.
    /// `range` is as in [`ImageFolder::pixel_range`](crate::ImageFolder::pixel_range).
    pub fn open_listed(path: impl AsRef<Path>, range: Option<PixelRange>) -> Result<Self> {
        decode_listed(path.as_ref(), range).map(|(image, _)| image)
    }
}

/// As [`Image::open_listed`], with the part of the budget to hold until the picture has been made smaller.
pub(crate) fn decode_listed(
    path: &Path,
    range: Option<PixelRange>,
) -> Result<(Image, Reservation)> {
    patience::patiently(path, || decode_unnamed(path, range)).map_err(|error| named(path, error))
}

fn named(path: &Path, error: Error) -> Error {
    match error {
        Error::Input(cause) => Error::bad_file(path, cause),
        other => other.context(path.display()),
    }
}

fn decode_unnamed(path: &Path, range: Option<PixelRange>) -> Result<(Image, Reservation)> {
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
) -> Result<(Image, Reservation)> {
    let start = file.fill_buf()?;
    if start.is_empty() {
        return Err(Error::Input("the file is empty".into()));
    }
    let scale = &mut Scale::new(range);
    match Format::of(path, start) {
        Some(Format::Jpeg) => jpeg::decode(file),
        Some(Format::Png) => raster::png(file, scale),
        Some(Format::WebP) => raster::webp(file, scale),
        Some(Format::Gif) => raster::gif(file, scale),
        Some(Format::Bmp) => raster::bmp(file, scale),
        Some(Format::Tiff) => tiff::decode(file, scale),
        Some(Format::Rare(kind)) => Err(unsupported(kind)),
        None => Err(Error::Input(
            "not a JPEG, PNG, WebP, GIF, BMP or TIFF picture".into(),
        )),
    }
    .inspect(|_| scale.warn_if_crushed(path))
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
