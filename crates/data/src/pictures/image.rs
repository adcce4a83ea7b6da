//! Pictures in host memory, and what is done to them before they become tensors.

use std::path::Path;
use std::{fmt, fs, io};

use plimsoll_alloc::OutOfMemory;
use plimsoll_tensor::{Error, Result};

/// An 8-bit picture: rows from the top, of pixels with 3 channels (RGB) or 1 (grey).
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    width: usize,
    height: usize,
    channels: usize,
    pixels: Vec<u8>,
}

impl Image {
    /// The most pixels in a picture. A larger file is refused from its header.
    pub const MAX_PIXELS: u64 = 120_000_000;

    /// Wraps `width × height × channels` bytes.
    pub fn from_pixels(
        width: usize,
        height: usize,
        channels: usize,
        pixels: Vec<u8>,
    ) -> Result<Self> {
        check_size(width, height)?;
        if channels != 1 && channels != 3 {
            return Err(Error::Input(format!(
                "a picture has 1 or 3 channels, not {channels}"
            )));
        }
        let (wanted, given) = (width * height * channels, pixels.len());
        if wanted != given {
            return Err(Error::Input(format!(
                "{width}x{height} pixels of {channels} channels are {wanted} bytes, not {given}"
            )));
        }
        Ok(Self {
            width,
            height,
            channels,
            pixels,
        })
    }

    /// Pixels in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// 3 for RGB, 1 for grey.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// Every value, by row, then column, then channel.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }

    /// Cuts out a rectangle, which must lie within the picture.
    pub fn crop(&self, left: usize, top: usize, width: usize, height: usize) -> Result<Self> {
        check_size(width, height)?;
        if left.saturating_add(width) > self.width || top.saturating_add(height) > self.height {
            return Err(Error::Input(format!(
                "cannot crop {width}x{height} at ({left}, {top}) from a picture of {}x{}",
                self.width, self.height
            )));
        }
        let mut pixels = zeroed(width * height * self.channels)?;
        let rows = pixels.chunks_exact_mut(width * self.channels);
        for (row, source) in rows.zip(self.rows().skip(top)) {
            row.copy_from_slice(&source[left * self.channels..][..row.len()]);
        }
        Self::from_pixels(width, height, self.channels, pixels)
    }

    /// Swaps left and right.
    #[must_use]
    pub fn flip_horizontal(&self) -> Self {
        let mut flipped = self.clone();
        for row in flipped.pixels.chunks_exact_mut(self.width * self.channels) {
            match self.channels {
                3 => row.as_chunks_mut::<3>().0.reverse(),
                _ => row.reverse(),
            }
        }
        flipped
    }

    /// One channel, with the ITU-R 601 weights and the rounding of Pillow's `convert("L")`.
    #[must_use]
    pub fn to_grey(&self) -> Self {
        if self.channels == 1 {
            return self.clone();
        }
        let luma = |pixel: &[u8; 3]| {
            let [red, green, blue] = pixel.map(u32::from);
            ((red * 19_595 + green * 38_470 + blue * 7_471 + (1 << 15)) >> 16) as u8
        };
        Self {
            channels: 1,
            pixels: self.pixels.as_chunks().0.iter().map(luma).collect(),
            ..*self
        }
    }

    /// Writes a PNG file, creating its folder if that is missing.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        if plimsoll_tensor::rank::leaves_writing_to_first() {
            return Ok(());
        }
        let path = path.as_ref();
        // Encoded in memory, because the encoder ignores a failure to write its last bytes.
        let png = self.to_png()?;
        (path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(path, png))
            .map_err(|cause| Error::cannot_write(path, cause))
    }

    /// The bytes of a PNG file.
    pub fn to_png(&self) -> Result<Vec<u8>> {
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, self.width as u32, self.height as u32);
        encoder.set_color(match self.channels {
            3 => png::ColorType::Rgb,
            _ => png::ColorType::Grayscale,
        });
        encoder.set_compression(png::Compression::Fast);
        encoder.set_filter(png::Filter::Adaptive);
        (encoder.write_header())
            .and_then(|mut writer| writer.write_image_data(&self.pixels))
            .map_err(io::Error::other)?;
        Ok(png)
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.pixels.chunks_exact(self.width * self.channels)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Image"))
            .field("width", &self.width)
            .field("height", &self.height)
            .field("channels", &self.channels)
            .finish_non_exhaustive()
    }
}

pub(crate) fn check_size(width: usize, height: usize) -> Result<()> {
    let problem = match (width as u64).saturating_mul(height as u64) {
        0 => "is empty".to_owned(),
        1..=Image::MAX_PIXELS => return Ok(()),
        _ => format!(
            "is past the limit of {} megapixels",
            Image::MAX_PIXELS / 1_000_000
        ),
    };
    Err(Error::Input(format!(
        "a picture of {width}x{height} {problem}"
    )))
}

/// Zeros that take no memory until they are written, so a header that lies costs little.
pub(crate) fn zeroed(len: usize) -> Result<Vec<u8>> {
    bytemuck::try_zeroed_vec(len)
        .map_err(|()| OutOfMemory::system("the system refused memory for a picture").into())
}
