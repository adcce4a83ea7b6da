//! Applies an EXIF orientation to rows as they arrive, so that turning a photo needs no second copy.

use exif::{In, Reader, Tag};
use plimsoll_tensor::Result;

use crate::Image;
use crate::pictures::image::zeroed;

/// The orientation, of EXIF's eight, that asks for nothing.
pub(super) const UPRIGHT: u32 = 1;

/// What `exif` asks for. Unreadable EXIF data is ignored, as browsers ignore it.
pub(super) fn orientation(exif: Option<&[u8]>) -> u32 {
    let read = |exif: &[u8]| {
        // JPEG's prefix is often copied into other formats.
        let exif = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
        let read = Reader::new().continue_on_error(true).read_raw(exif.into());
        let fields = read
            .or_else(|error| error.distill_partial_result(drop))
            .ok()?;
        (fields.get_field(Tag::Orientation, In::PRIMARY)?.value).get_uint(0)
    };
    exif.and_then(read).unwrap_or(UPRIGHT)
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
    pub(super) fn new(width: usize, height: usize, orientation: u32) -> Result<Self> {
        Ok(Self {
            width,
            height,
            reverse_x: matches!(orientation, 2 | 3 | 7 | 8),
            reverse_y: matches!(orientation, 3 | 4 | 6 | 7),
            transpose: matches!(orientation, 5..=8),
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
