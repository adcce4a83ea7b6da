//! Grey TIFFs of more than 8 bits, as microscopes and scanners write them, through the `tiff` crate.

use std::io::{Read, Seek};

use image::metadata::Orientation;
use plimsoll_tensor::{Error, Result};
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{ColorType, TiffError};

use super::upright::Upright;
use super::{Scale, Share, damaged, unsupported};
use crate::Image;
use crate::image::{check_size, zeroed};

/// `None` for a TIFF of another kind.
pub(super) fn decode(file: impl Read + Seek, scale: &mut Scale) -> Result<Option<(Image, Share)>> {
    let mut limits = Limits::default();
    limits.decoding_buffer_size = Image::MAX_PIXELS as usize * 8;
    limits.intermediate_buffer_size = limits.decoding_buffer_size;
    let mut decoder = Decoder::new(file).map_err(refusal)?.with_limits(limits);
    let Ok(ColorType::Gray(bits @ (16 | 32 | 64))) = decoder.colortype() else {
        return Ok(None);
    };
    let (width, height) = decoder.dimensions().map_err(refusal)?;
    let (width, height) = (width as usize, height as usize);
    check_size(width, height)?;
    let orientation = (decoder
        .find_tag_unsigned(Tag::Orientation)
        .unwrap_or_default())
    .and_then(Orientation::from_exif)
    .unwrap_or(Orientation::NoTransforms);
    let share = Share::take(width * height * (usize::from(bits / 8) + 3))?;

    let stored = decoder.read_image().map_err(refusal)?;
    let (mut values, white): (Box<dyn Iterator<Item = f64>>, f64) = match &stored {
        DecodingResult::U16(values) => (widened(values), u16::MAX.into()),
        DecodingResult::I16(values) => (widened(values), i16::MAX.into()),
        DecodingResult::U32(values) => (widened(values), u32::MAX.into()),
        DecodingResult::I32(values) => (widened(values), i32::MAX.into()),
        DecodingResult::F16(values) => (widened(values), 1.0),
        DecodingResult::F32(values) => (widened(values), 1.0),
        DecodingResult::F64(values) => (widened(values), 1.0),
        _ => return Err(unsupported("a TIFF of 64-bit whole numbers")),
    };
    let (mut picture, mut row) = (
        Upright::new(width, height, orientation)?,
        zeroed(width * 3)?,
    );
    for _ in 0..height {
        for (pixel, value) in row.as_chunks_mut().0.iter_mut().zip(&mut values) {
            *pixel = [scale.byte(value, white); 3];
        }
        picture.push(&row);
    }
    Ok(Some((picture.finish()?, share)))
}

fn widened<T: Copy + Into<f64>>(values: &[T]) -> Box<dyn Iterator<Item = f64> + '_> {
    Box::new(values.iter().map(|&value| value.into()))
}

fn refusal(error: TiffError) -> Error {
    match error {
        TiffError::UnsupportedError(kind) => unsupported(kind),
        _ => damaged(error),
    }
}
