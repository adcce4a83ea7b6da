//! TIFF, whose values may be of any type, as microscopes and scanners write them.

use std::io::BufReader;

use plimsoll_tensor::{Error, Result};
use tiff::decoder::{Decoder, DecodingResult as Values, Limits};
use tiff::tags::Tag;
use tiff::{ColorType, TiffError};

use super::upright::{UPRIGHT, Upright};
use super::{MOST_BYTES, Reservation, Scale, Watched, damaged, unsupported};
use crate::Image;
use crate::pictures::image::{check_size, zeroed};

pub(super) fn decode(
    file: BufReader<Watched<'_>>,
    scale: &mut Scale,
) -> Result<(Image, Reservation)> {
    let mut limits = Limits::default();
    limits.decoding_buffer_size = MOST_BYTES;
    (limits.intermediate_buffer_size, limits.ifd_value_size) = (MOST_BYTES, MOST_BYTES);
    let mut decoder = Decoder::new(file).map_err(refusal)?.with_limits(limits);
    let colour = decoder.colortype().map_err(refusal)?;
    let (channels, bits) = match colour {
        ColorType::Gray(bits @ (1 | 8 | 16 | 32 | 64)) => (1, bits),
        ColorType::GrayA(bits @ (8 | 16)) => (2, bits),
        ColorType::RGB(bits @ (8 | 16 | 32)) => (3, bits),
        ColorType::RGBA(bits @ (8 | 16 | 32)) | ColorType::CMYK(bits @ (8 | 16)) => (4, bits),
        _ => return Err(unsupported(format_args!("a TIFF of {colour:?}"))),
    };
    let (width, height) = decoder.dimensions().map_err(refusal)?;
    let (width, height) = (width as usize, height as usize);
    check_size(width, height)?;
    let orientation = decoder.find_tag_unsigned(Tag::Orientation);
    let orientation = orientation.unwrap_or_default().unwrap_or(UPRIGHT);
    let value_len = usize::from(bits.div_ceil(8));
    let reservation = Reservation::take(width * height * (channels * value_len + 3))?;

    let mut stored = Values::U8(Vec::new());
    let layout = decoder.read_image_to_buffer(&mut stored).map_err(refusal)?;
    let [pixel_step, channel_step] = match layout.plane_stride {
        Some(bytes) if layout.planes > 1 => [1, bytes.get() / value_len],
        _ => [channels, 1],
    };
    let [green, blue] = [1, 2].map(|channel| usize::from(channels > 2) * channel * channel_step);
    let mut picture = Upright::new(width, height, orientation)?;
    if let (Values::U8(rows), ColorType::RGB(_), 1) = (&stored, colour, channel_step) {
        picture.push(rows);
        return Ok((picture.finish()?, reservation));
    }
    let (value, white) = reader(&stored)?;
    let is_cmyk = matches!(colour, ColorType::CMYK(_));
    let mut row = zeroed(width * 3)?;
    for y in 0..height {
        for (x, pixel) in row.as_chunks_mut().0.iter_mut().enumerate() {
            let at = (y * width + x) * pixel_step;
            let mut byte = |offset: usize| {
                let mut level = value(at + offset);
                if is_cmyk {
                    let lightness = 1.0 - value(at + 3 * channel_step) as f32 / white as f32;
                    level = ((white - level) as f32 * lightness).trunc().into();
                }
                if bits == 8 {
                    level as u8
                } else {
                    scale.byte(level, white)
                }
            };
            *pixel = match (bits, channels) {
                (1, _) => {
                    [(value(y * width.div_ceil(8) + x / 8) as u8 >> (7 - x % 8) & 1) * 255; 3]
                }
                (_, ..3) => [byte(0); 3],
                _ => [byte(0), byte(green), byte(blue)],
            };
        }
        picture.push(&row);
    }
    Ok((picture.finish()?, reservation))
}

type Reader<'a> = Box<dyn Fn(usize) -> f64 + 'a>;

/// What gives the value at an index, and the usual white of its type.
fn reader(stored: &Values) -> Result<(Reader<'_>, f64)> {
    fn of<T: Copy + Into<f64>>(values: &[T]) -> Reader<'_> {
        Box::new(|at| values[at].into())
    }
    Ok(match stored {
        Values::U8(values) => (of(values), u8::MAX.into()),
        Values::U16(values) => (of(values), u16::MAX.into()),
        Values::I16(values) => (of(values), i16::MAX.into()),
        Values::U32(values) => (of(values), u32::MAX.into()),
        Values::I32(values) => (of(values), i32::MAX.into()),
        Values::F16(values) => (of(values), 1.0),
        Values::F32(values) => (of(values), 1.0),
        Values::F64(values) => (of(values), 1.0),
        Values::I8(_) => return Err(unsupported("a TIFF of signed bytes")),
        _ => return Err(unsupported("a TIFF of 64-bit whole numbers")),
    })
}

fn refusal(error: TiffError) -> Error {
    match error {
        TiffError::UnsupportedError(kind) => unsupported(kind),
        _ => damaged(error),
    }
}
