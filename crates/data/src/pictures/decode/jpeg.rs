//! JPEG, a stripe at a time, so that the file is never held whole.

use std::io::BufReader;

use plimsoll_alloc::OutOfMemory;
use plimsoll_tensor::{Error, Result};
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

use super::upright::{self, Upright};
use super::{Reservation, Watched, damaged, unsupported};
use crate::Image;
use crate::pictures::image::{check_size, zeroed};

/// The tallest row of blocks that the format allows.
const STRIPE_ROWS: usize = 32;

pub(super) fn decode(file: BufReader<Watched<'_>>) -> Result<(Image, Reservation)> {
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX);
    // Junk between headers is harmless, but faults in the picture's own data are not.
    let mut decoder = JpegDecoder::new_with_options(file, options.set_strict_mode(false));
    decoder.decode_headers().map_err(refusal)?;
    decoder.set_options(options.set_strict_mode(true));

    let info = decoder.info().ok_or_else(|| damaged("no header"))?;
    if info.sof.is_lossless() || info.pixel_density != 8 {
        return Err(unsupported("12-bit or lossless JPEG"));
    }
    let (width, height) = (usize::from(info.width), usize::from(info.height));
    check_size(width, height)?;
    // A progressive file is held as 16-bit coefficients until its last scan.
    let coefficients = match decoder.buffers_all_coefficients() {
        Some(true) => 2 * usize::from(info.components),
        _ => 0,
    };
    let reservation = Reservation::take(width * height * (3 + coefficients))?;

    let orientation = upright::orientation(decoder.exif().map(Vec::as_slice));
    let mut picture = Upright::new(width, height, orientation)?;
    let row_len = width * 3;
    let mut stripe = zeroed(row_len * STRIPE_ROWS)?;
    let mut scanlines = decoder.scanline_output();
    while !picture.is_full() {
        match scanlines.read_scanlines(&mut stripe, row_len) {
            Ok(ScanlineReadStatus::RowsProcessed { rows: rows @ 1.. }) => {
                picture.push(&stripe[..rows * row_len]);
            }
            Ok(_) => return Err(refusal(DecodeErrors::ExhaustedData)),
            Err(error) => return Err(refusal(error)),
        }
    }
    Ok((picture.finish()?, reservation))
}

fn refusal(error: DecodeErrors) -> Error {
    match error {
        DecodeErrors::Unsupported(kind) => unsupported(format_args!("{kind:?}")),
        // The decoder has no variant for this, and a good picture must not be skipped for it.
        DecodeErrors::FormatStatic(text) if text.starts_with("Could not allocate") => {
            OutOfMemory::system("the system refused memory for decoding a picture").into()
        }
        _ if error.is_recoverable_eof() => damaged("the JPEG data ends early"),
        _ => damaged(error),
    }
}
