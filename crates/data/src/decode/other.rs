//! PNG, WebP, GIF, BMP and TIFF, through the `image` crate.

use std::io::{BufRead, BufReader, Seek};

use image::metadata::Orientation;
use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};
use plimsoll_tensor::{Error, Result};

use super::upright::{self, Upright};
use super::{Scale, Share, Watched, damaged, grey_tiff, unsupported};
use crate::Image;
use crate::image::{check_size, zeroed};

pub(super) fn decode(
    mut file: BufReader<Watched<'_>>,
    format: ImageFormat,
    scale: &mut Scale,
) -> Result<(Image, Share)> {
    if format == ImageFormat::WebP {
        check_webp_length(&mut file)?;
    }
    if format == ImageFormat::Tiff {
        if let Some(grey) = grey_tiff::decode(&mut file, scale)? {
            return Ok(grey);
        }
        file.rewind()?;
    }
    let mut reader = ImageReader::with_format(file, format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(Image::MAX_PIXELS * 16);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(refusal)?;
    let (width, height) = decoder.dimensions();
    let (width, height) = (width as usize, height as usize);
    check_size(width, height)?;

    let orientation = match format {
        ImageFormat::Tiff => decoder.orientation().unwrap_or(Orientation::NoTransforms),
        _ => upright::orientation(decoder.exif_metadata().unwrap_or_default().as_deref()),
    };
    let colour = decoder.color_type();
    let pixel_len = usize::from(colour.bytes_per_pixel());
    let ready = colour == ColorType::Rgb8 && orientation == Orientation::NoTransforms;
    // A second buffer is the decoder's own while it works, and then the converted picture.
    let second_pixel_len = match format {
        ImageFormat::Png | ImageFormat::Bmp if ready => 0,
        ImageFormat::Png | ImageFormat::Bmp => 3,
        _ => pixel_len.max(4),
    };
    let share = Share::take(width * height * (pixel_len + second_pixel_len))?;

    let mut stored = zeroed(width * height * pixel_len)?;
    decoder.read_image(&mut stored).map_err(refusal)?;
    if ready {
        return Ok((Image::from_pixels(width, height, 3, stored)?, share));
    }
    let mut picture = Upright::new(width, height, orientation)?;
    let mut row = zeroed(width * 3)?;
    for stored_row in stored.chunks_exact(width * pixel_len) {
        to_rgb(stored_row, colour, scale, &mut row);
        picture.push(&row);
    }
    Ok((picture.finish()?, share))
}

/// The orientation comes last in a WebP file, so one that is cut short can decode and lie sideways.
fn check_webp_length(file: &mut BufReader<Watched<'_>>) -> Result<()> {
    let len = file.get_ref().file.metadata()?.len();
    let declared = file.fill_buf()?.get(4..).and_then(<[u8]>::first_chunk);
    match declared.map(|bytes| u64::from(u32::from_le_bytes(*bytes))) {
        Some(rest) if 8 + rest <= len => Ok(()),
        _ => Err(damaged("the WebP data ends early")),
    }
}

fn to_rgb(stored: &[u8], colour: ColorType, scale: &mut Scale, rgb: &mut [u8]) {
    match colour.bytes_per_pixel() / colour.channel_count() {
        1 => convert(stored, colour, rgb, |[value]| value),
        2 => convert(stored, colour, rgb, |bytes| {
            scale.byte(u16::from_ne_bytes(bytes).into(), u16::MAX.into())
        }),
        _ => convert(stored, colour, rgb, |bytes| {
            scale.byte(f32::from_ne_bytes(bytes).into(), 1.0)
        }),
    }
}

fn convert<const BYTES: usize>(
    stored: &[u8],
    colour: ColorType,
    rgb: &mut [u8],
    mut to_byte: impl FnMut([u8; BYTES]) -> u8,
) {
    let sources = if colour.has_color() {
        [0, 1, 2]
    } else {
        [0; 3]
    };
    let stored = (stored.as_chunks().0).chunks_exact(colour.channel_count().into());
    for (pixel, values) in rgb.as_chunks_mut().0.iter_mut().zip(stored) {
        *pixel = sources.map(|channel| to_byte(values[channel]));
    }
}

fn refusal(error: ImageError) -> Error {
    match error {
        ImageError::Unsupported(kind) => unsupported(kind),
        _ => damaged(error),
    }
}
