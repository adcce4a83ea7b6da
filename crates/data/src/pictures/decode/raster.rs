//! PNG, WebP, GIF and BMP, whose decoders give the whole stored picture at once.

use std::io::{BufRead, BufReader};

use image::codecs::bmp::BmpDecoder;
use image::{ImageDecoder, ImageError};
use image_webp::WebPDecoder;
use plimsoll_tensor::Result;

use super::upright::{self, UPRIGHT, Upright};
use super::{MOST_BYTES, Reservation, Scale, Watched, damaged, unsupported};
use crate::Image;
use crate::pictures::image::{check_size, zeroed};

/// How a decoder lays a picture out.
struct Raster {
    width: usize,
    height: usize,
    /// Grey or RGB, and perhaps alpha.
    channels: usize,
    /// Whether a value is two bytes, the high one first.
    is_deep: bool,
    orientation: u32,
}

pub(super) fn png(file: BufReader<Watched<'_>>, scale: &mut Scale) -> Result<(Image, Reservation)> {
    let mut decoder = png::Decoder::new_with_limits(file, png::Limits { bytes: MOST_BYTES });
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let (colour, depth) = reader.output_color_type();
    let raster = Raster {
        is_deep: depth == png::BitDepth::Sixteen,
        orientation: upright::orientation(reader.info().exif_metadata.as_deref()),
        ..Raster::new(reader.info().size(), colour.samples())?
    };
    let reservation = raster.reserve(0)?;
    let mut stored = zeroed(raster.len())?;
    reader.next_frame(&mut stored).map_err(damaged)?;
    Ok((raster.picture(stored, scale)?, reservation))
}

pub(super) fn webp(
    mut file: BufReader<Watched<'_>>,
    scale: &mut Scale,
) -> Result<(Image, Reservation)> {
    // The orientation comes last, so a file that is cut short can decode and lie sideways.
    let len = file.get_ref().file.metadata()?.len();
    let declared = file.fill_buf()?.get(4..).and_then(<[u8]>::first_chunk);
    if declared.is_none_or(|rest| 8 + u64::from(u32::from_le_bytes(*rest)) > len) {
        return Err(damaged("the WebP data ends early"));
    }
    let mut decoder = WebPDecoder::new(file).map_err(damaged)?;
    let raster = Raster {
        orientation: upright::orientation(decoder.exif_metadata().unwrap_or_default().as_deref()),
        ..Raster::new(decoder.dimensions(), 3 + usize::from(decoder.has_alpha()))?
    };
    let reservation = raster.reserve(raster.width * raster.height * 4)?;
    let mut stored = zeroed(raster.len())?;
    decoder.read_image(&mut stored).map_err(damaged)?;
    Ok((raster.picture(stored, scale)?, reservation))
}

/// The first frame, in its place on a black canvas.
pub(super) fn gif(file: BufReader<Watched<'_>>, scale: &mut Scale) -> Result<(Image, Reservation)> {
    let mut options = gif::DecodeOptions::new();
    options.set_color_output(gif::ColorOutput::RGBA);
    let mut decoder = options.read_info(file).map_err(damaged)?;
    let canvas = Raster::new((decoder.width().into(), decoder.height().into()), 4)?;
    let frame = decoder.next_frame_info().map_err(damaged)?;
    let frame = frame.ok_or_else(|| damaged("there is no frame"))?;
    let [left, top] = [frame.left, frame.top].map(usize::from);
    let frame = Raster::new((frame.width.into(), frame.height.into()), 4)?;
    let reservation = canvas.reserve(frame.len())?;
    let (mut stored, mut pixels) = (zeroed(canvas.len())?, zeroed(frame.len())?);
    decoder.read_into_buffer(&mut pixels).map_err(damaged)?;
    let rows = stored.chunks_exact_mut(4 * canvas.width).skip(top);
    for (row, source) in rows.zip(pixels.chunks_exact(4 * frame.width)) {
        (row.iter_mut().skip(4 * left).zip(source)).for_each(|(to, from)| *to = *from);
    }
    drop(pixels);
    Ok((canvas.picture(stored, scale)?, reservation))
}

pub(super) fn bmp(file: BufReader<Watched<'_>>, scale: &mut Scale) -> Result<(Image, Reservation)> {
    let refusal = |error| match error {
        ImageError::Unsupported(kind) => unsupported(kind),
        _ => damaged(error),
    };
    let decoder = BmpDecoder::new(file).map_err(refusal)?;
    let raster = Raster::new(
        decoder.dimensions(),
        decoder.color_type().channel_count().into(),
    )?;
    let reservation = raster.reserve(0)?;
    let mut stored = zeroed(raster.len())?;
    decoder.read_image(&mut stored).map_err(refusal)?;
    Ok((raster.picture(stored, scale)?, reservation))
}

impl Raster {
    fn new((width, height): (u32, u32), channels: usize) -> Result<Self> {
        let (width, height) = (width as usize, height as usize);
        check_size(width, height)?;
        Ok(Self {
            width,
            height,
            channels,
            is_deep: false,
            orientation: UPRIGHT,
        })
    }

    fn len(&self) -> usize {
        (self.width * self.height * self.channels) << usize::from(self.is_deep)
    }

    fn is_ready(&self) -> bool {
        self.channels == 3 && !self.is_deep && self.orientation == UPRIGHT
    }

    /// A second buffer is the decoder's own while it works, and then the converted picture.
    fn reserve(&self, decoders_bytes: usize) -> Result<Reservation> {
        let converted = usize::from(!self.is_ready()) * self.width * self.height * 3;
        Reservation::take(self.len() + converted.max(decoders_bytes))
    }

    fn picture(&self, stored: Vec<u8>, scale: &mut Scale) -> Result<Image> {
        if self.is_ready() {
            return Image::from_pixels(self.width, self.height, 3, stored);
        }
        let mut picture = Upright::new(self.width, self.height, self.orientation)?;
        let mut row = zeroed(self.width * 3)?;
        let [green, blue] = if self.channels < 3 { [0, 0] } else { [1, 2] };
        let pixel_len = self.channels << usize::from(self.is_deep);
        for stored in stored.chunks_exact(self.width * pixel_len) {
            let pixels = row.as_chunks_mut().0.iter_mut();
            for (pixel, values) in pixels.zip(stored.chunks_exact(pixel_len)) {
                let mut byte = |channel: usize| match self.is_deep {
                    true => {
                        let value = u16::from_be_bytes(values.as_chunks().0[channel]);
                        scale.byte(value.into(), u16::MAX.into())
                    }
                    false => values[channel],
                };
                *pixel = [byte(0), byte(green), byte(blue)];
            }
            picture.push(&row);
        }
        picture.finish()
    }
}
