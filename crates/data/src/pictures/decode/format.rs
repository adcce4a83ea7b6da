//! Tells what kind of picture a file holds.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const PICTURE_EXTENSIONS: [&str; 12] = [
    "jpg", "jpeg", "jpe", "jfif", "png", "apng", "webp", "gif", "bmp", "dib", "tif", "tiff",
];

/// Kinds that are not decoded, but that a user would want to hear were left out.
const RARE_EXTENSIONS: [&str; 17] = [
    "heic", "heif", "avif", "jxl", "jp2", "svg", "ico", "psd", "exr", "hdr", "tga", "ppm", "pgm",
    "cr3", "raf", "orf", "rw2",
];

/// These begin as TIFF does, but the first picture in them is a thumbnail.
const CAMERA_RAW_EXTENSIONS: [&str; 5] = ["dng", "nef", "cr2", "arw", "pef"];

pub(super) enum Format {
    Jpeg,
    Png,
    WebP,
    Gif,
    Bmp,
    Tiff,
    Rare(&'static str),
}

impl Format {
    /// Goes by `start`, the file's first bytes, and by its name only where they do not tell.
    pub(super) fn of(path: &Path, start: &[u8]) -> Option<Self> {
        let at = |offset: usize, magic: &[u8]| {
            (start.get(offset..)).is_some_and(|rest| rest.starts_with(magic))
        };
        let tiff = [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"];
        Some(if at(0, b"\xff\xd8\xff") {
            Self::Jpeg
        } else if at(0, b"\x89PNG") {
            Self::Png
        } else if at(0, b"RIFF") && at(8, b"WEBP") {
            Self::WebP
        } else if at(0, b"GIF87a") || at(0, b"GIF89a") {
            Self::Gif
        } else if at(0, b"BM") && at(15, b"\0\0\0") {
            // The zeros are in the header's length. Two letters alone could begin a text.
            Self::Bmp
        } else if tiff.iter().any(|magic| at(0, *magic)) {
            match extension_among(path, &CAMERA_RAW_EXTENSIONS) {
                Some(_) => Self::Rare("camera raw"),
                None => Self::Tiff,
            }
        } else if at(4, b"ftypavi") {
            Self::Rare("AVIF")
        } else if at(4, b"ftyphei") || at(4, b"ftypmif1") {
            Self::Rare("HEIC")
        } else {
            Self::Rare(extension_among(path, &RARE_EXTENSIONS)?)
        })
    }
}

/// Whether the file's name or content says that it is a picture, readable or not.
pub fn is_picture(path: &Path) -> bool {
    if extension_among(path, &PICTURE_EXTENSIONS).is_some() {
        return true;
    }
    let mut start = Vec::new();
    // A file that cannot be read is judged by its name alone.
    let _ = File::open(path).and_then(|file| file.take(32).read_to_end(&mut start));
    Format::of(path, &start).is_some()
}

fn extension_among(path: &Path, known: &[&'static str]) -> Option<&'static str> {
    let extension = path.extension()?;
    (known.iter().copied()).find(|known| extension.eq_ignore_ascii_case(known))
}
