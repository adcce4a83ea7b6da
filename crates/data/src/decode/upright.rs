//! Applies an EXIF orientation to rows as they arrive, so that turning a photo needs no second copy.

use image::metadata::Orientation;
use plimsoll_tensor::Result;

use crate::Image;
use crate::image::zeroed;

/// What `exif` asks for. Unreadable EXIF data is ignored, as browsers ignore it.
pub(super) fn orientation(exif: Option<&[u8]>) -> Orientation {
    // JPEG's prefix is often copied into other formats.
    exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))
        .and_then(Orientation::from_exif_chunk)
        .unwrap_or(Orientation::NoTransforms)
}

/// An upright picture being filled from the stored one, whose size is `width` by `height`.
pub(super) struct Upright {
    width: usize,
    height: usize,
    reverse_x: bool,
    reverse_y: bool,
    transpose: bool,
    rows_done: usize,
    pixels: Vec<u8>,
}

impl Upright {
    pub(super) fn new(width: usize, height: usize, orientation: Orientation) -> Result<Self> {
        let (reverse_x, reverse_y, transpose) = match orientation {
            Orientation::NoTransforms => (false, false, false),
            Orientation::FlipHorizontal => (true, false, false),
            Orientation::Rotate180 => (true, true, false),
            Orientation::FlipVertical => (false, true, false),
            Orientation::Rotate90FlipH => (false, false, true),
            Orientation::Rotate90 => (false, true, true),
            Orientation::Rotate270FlipH => (true, true, true),
            Orientation::Rotate270 => (true, false, true),
        };
        Ok(Self {
            width,
            height,
            reverse_x,
            reverse_y,
            transpose,
            rows_done: 0,
            pixels: zeroed(width * height * 3)?,
        })
    }

    /// Takes the next stored RGB rows.
    pub(super) fn push(&mut self, rows: &[u8]) {
        let (width, height) = (self.width, self.height);
        let pixels = self.pixels.as_chunks_mut::<3>().0;
        for row in rows.as_chunks::<3>().0.chunks_exact(width) {
            let y = match self.reverse_y {
                true => height - 1 - self.rows_done,
                false => self.rows_done,
            };
            let (start, step) = match self.transpose {
                true => (y, height),
                false => (y * width, 1),
            };
            for (x, &pixel) in row.iter().enumerate() {
                let x = if self.reverse_x { width - 1 - x } else { x };
                pixels[start + x * step] = pixel;
            }
            self.rows_done += 1;
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.rows_done == self.height
    }

    pub(super) fn finish(self) -> Result<Image> {
        match self.transpose {
            true => Image::from_pixels(self.height, self.width, 3, self.pixels),
            false => Image::from_pixels(self.width, self.height, 3, self.pixels),
        }
    }
}
