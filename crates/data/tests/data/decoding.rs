use std::fs;
use std::path::PathBuf;

use plimsoll_data::{Image, PixelRange, Random};
use plimsoll_tensor::Result;

use crate::{fixture, open, size};

const QUARTERS: [[u8; 3]; 4] = [[200, 30, 40], [20, 180, 60], [50, 70, 220], [240, 230, 90]];

fn encodings() -> Vec<PathBuf> {
    let entries = fs::read_dir(fixture("quarters")).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    assert_eq!(paths.len(), 21);
    paths
}

/// Opens `bytes` under a misleading name. An error must be one line that blames that file.
fn decode(bytes: &[u8]) -> Result<Image> {
    let file = tempfile::NamedTempFile::with_suffix(".TXT").unwrap();
    fs::write(&file, bytes).unwrap();
    Image::open(&file).inspect_err(|error| {
        let message = error.to_string();
        assert!(message.starts_with(file.path().to_str().unwrap()));
        assert!(error.exit_status() == 2 && !message.contains('\n'));
    })
}

#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    let message = decode(bytes).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[track_caller]
fn assert_quarters(image: &Image, colours: [[u8; 3]; 4], name: &str) {
    assert_eq!(size(image), (48, 40), "{name}");
    for ((x, y), colour) in [(4, 4), (43, 4), (4, 35), (43, 35)]
        .into_iter()
        .zip(colours)
    {
        let found = &image.pixels()[(y * 48 + x) * 3..][..3];
        let close = found.iter().zip(colour).all(|(a, b)| a.abs_diff(b) <= 4);
        assert!(close, "{name} has {found:?} for {colour:?}");
    }
}

/// A baseline JPEG, and the place of its frame header.
fn jpeg() -> (Vec<u8>, usize) {
    let bytes = fs::read(fixture("quarters/baseline.jpg")).unwrap();
    let frame = bytes.windows(2).position(|marker| marker == [0xff, 0xc0]);
    (bytes, frame.unwrap())
}

#[test]
fn every_encoding_gives_upright_rgb_whatever_the_file_is_called() {
    for path in encodings() {
        let image = decode(&fs::read(&path).unwrap()).unwrap();
        assert_quarters(&image, QUARTERS, path.to_str().unwrap());
    }
}

#[test]
fn grey_becomes_rgb_and_sixteen_bits_are_scaled() {
    let greys = [82, 118, 81, 217].map(|grey| [grey; 3]);
    assert_quarters(&open("grey.jpg"), greys, "grey.jpg");
    let scaled = [0, 1, 128, 255].map(|grey| [grey; 3]);
    assert_eq!(open("grey16.png").pixels(), scaled.as_flattened());
}

#[test]
fn rows_of_single_bits_lose_their_padding() {
    for name in ["noise_one_bit.tif", "noise_one_bit.bmp"] {
        assert_eq!(open(name), open("noise_one_bit.png"), "{name}");
    }
}

#[test]
fn a_gif_frame_lies_in_its_place_on_a_black_canvas() {
    let mut bytes = fs::read(fixture("quarters/palette.gif")).unwrap();
    let whole = decode(&bytes).unwrap();
    let frame = bytes.windows(5).position(|start| start == b",\0\0\0\0");
    bytes[frame.unwrap() + 1..][..4].copy_from_slice(&[5, 0, 3, 0]);
    let moved = decode(&bytes).unwrap();
    assert_eq!(
        moved.crop(5, 3, 43, 37).unwrap(),
        whole.crop(0, 0, 43, 37).unwrap()
    );
    assert_eq!(moved.crop(0, 0, 5, 40).unwrap().pixels(), [0; 5 * 40 * 3]);
}

#[test]
fn deep_pictures_are_scaled_by_the_range_that_is_given() {
    for kind in ["u16.png", "u16.tif", "big_endian.tif", "i32.tif", "f32.tif"] {
        let greys = |range: &str| {
            let path = fixture(&format!("twelve_bits_{kind}"));
            let picture = Image::open_listed(path, Some(range.parse().unwrap())).unwrap();
            picture.to_grey().pixels().to_vec()
        };
        assert_eq!(greys("0..4095"), [0, 85, 170, 255], "{kind}");
        assert_eq!(greys("-1365..2730"), [85, 170, 255, 255], "{kind}");
    }
    for text in ["4095", "1..1", "0..inf", ".."] {
        assert!(text.parse::<PixelRange>().is_err(), "{text}");
    }
}

#[test]
fn a_picture_that_is_cut_short_is_never_padded() {
    assert_refused(b"", "empty");
    for path in encodings() {
        let (bytes, whole) = (fs::read(&path).unwrap(), Image::open(&path).unwrap());
        for len in (1..bytes.len()).rev().step_by(5) {
            // Some formats end with bytes that the pixels do not depend on.
            if let Ok(image) = decode(&bytes[..len]) {
                assert_eq!(image, whole, "{} cut to {len}", path.display());
            }
        }
    }
}

#[test]
fn a_jpeg_whose_missing_data_was_filled_in_is_refused() {
    let (bytes, _) = jpeg();
    let kept = &bytes[..bytes.len() - 100];
    assert_refused(&[kept, &[0; 100]].concat(), "cut short");
    assert_refused(&[kept, &[0xff, 0xd9]].concat(), "cut short");
}

#[test]
fn junk_after_a_jpeg_or_between_its_headers_is_ignored() {
    let (bytes, frame) = jpeg();
    let whole = decode(&bytes).unwrap();
    let trailed = [&bytes, &b"a video follows\xff\xd8\xff\xda"[..]].concat();
    assert_eq!(decode(&trailed).unwrap(), whole);
    let padded = [&bytes[..frame], &[0; 9], &bytes[frame..]].concat();
    assert_eq!(decode(&padded).unwrap(), whole);
}

#[test]
fn too_many_pixels_are_refused_from_the_header() {
    let (mut bytes, frame) = jpeg();
    bytes[frame + 5..][..4].copy_from_slice(&[0x4e, 0x20, 0x4e, 0x20]);
    assert_refused(&bytes, "20000x20000 is past the limit of 120 megapixels");

    let mut bytes = fs::read(fixture("noise.png")).unwrap();
    bytes[16..24].copy_from_slice(&[20_000u32.to_be_bytes(); 2].concat());
    let crc = crc32fast::hash(&bytes[12..29]);
    bytes[29..33].copy_from_slice(&crc.to_be_bytes());
    assert_refused(&bytes, "20000x20000 is past the limit of 120 megapixels");
}

#[test]
fn rare_kinds_are_named() {
    assert_refused(b"\0\0\0\x18ftypheic\0\0\0\0", "not supported (HEIC)");
    assert_refused(b"\0\0\0\x1cftypavif\0\0\0\0", "not supported (AVIF)");
    assert_refused(b"<html>Not Found</html>", "not a JPEG, PNG");
    let (mut bytes, frame) = jpeg();
    bytes[frame + 1] = 0xc9;
    assert_refused(&bytes, "Arithmetic");
    (bytes[frame + 1], bytes[frame + 4]) = (0xc1, 12);
    assert_refused(&bytes, "12-bit");
}

#[test]
fn flipped_bits_give_a_picture_or_a_clear_error() {
    let mut random = Random::new(3);
    let mut refused = 0;
    for path in encodings() {
        let bytes = fs::read(path).unwrap();
        for _ in 0..50 {
            let mut flipped = bytes.clone();
            flipped[random.below(bytes.len())] ^= 1 << random.below(8);
            refused += usize::from(decode(&flipped).is_err());
        }
    }
    assert!(refused > 200, "{refused}");
}
