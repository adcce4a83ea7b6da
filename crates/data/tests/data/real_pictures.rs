//! Awkward files from the test suites of PngSuite, BMP Suite, Pillow and several decoders.

use std::path::PathBuf;
use std::{env, fs};

use plimsoll_data::{Image, ImageFolder};

use crate::size;

fn root() -> PathBuf {
    PathBuf::from(env::var_os("PLIMSOLL_TEST_DATA").unwrap()).join("image-formats")
}

fn open(name: &str) -> Image {
    Image::open(root().join(name)).unwrap()
}

#[track_caller]
fn assert_alike(first: &str, second: &str, mean_difference: f64) {
    let (a, b) = (open(first), open(second));
    assert_eq!(size(&a), size(&b), "{second}");
    let differences = a.pixels().iter().zip(b.pixels());
    let total: f64 = differences.map(|(a, b)| f64::from(a.abs_diff(*b))).sum();
    let mean = total / a.pixels().len() as f64;
    assert!(mean <= mean_difference, "{second} differs by {mean}");
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn all_but_the_rare_kinds_load_at_their_upright_size() {
    let manifest = fs::read_to_string(root().join("manifest.csv")).unwrap();
    let mut rows = Vec::from_iter(
        manifest
            .lines()
            .skip(1)
            .map(|row| Vec::from_iter(row.split(','))),
    );
    rows.sort();
    let folder = ImageFolder::open(root()).unwrap();
    assert_eq!(folder.len(), rows.len());
    let mut skipped = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        assert!(folder.path(index).ends_with(row[0]));
        let Some(found) = folder.load(index, |image| Ok(size(&image))).unwrap() else {
            skipped.push(row[0]);
            continue;
        };
        if let (Ok(width), Ok(height)) = (row[2].parse(), row[3].parse()) {
            let turned = matches!(row[6], "5" | "6" | "7" | "8");
            let expected = if turned {
                (height, width)
            } else {
                (width, height)
            };
            assert_eq!(found, expected, "{}", row[0]);
        }
    }
    let rare = [
        "image-rs/hpredict_cmyk.tiff",
        "mozjpeg/testimgari.jpg",
        "mozjpeg/testorig12.jpg",
    ];
    assert_eq!(skipped, rare);
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn the_eight_orientations_agree() {
    for orientation in 2..=8 {
        // Each portrait has its own digit painted on it.
        let portrait = format!("exif-orientation/Portrait_{orientation}.jpg");
        assert_alike("exif-orientation/Portrait_1.jpg", &portrait, 3.0);
        for extension in ["jpg", "webp"] {
            let turned = format!("pillow/hopper_orientation_{orientation}.{extension}");
            assert_alike("pillow/hopper.jpg", &turned, 8.0);
        }
    }
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn interlaced_pngs_equal_plain_ones() {
    let kinds = "0g01 0g02 0g04 0g08 0g16 2c08 2c16 3p01 3p02 3p04 3p08 4a08 4a16 6a08 6a16";
    for kind in kinds.split(' ') {
        let [plain, interlaced] = ["n", "i"].map(|mark| format!("pngsuite/bas{mark}{kind}.png"));
        assert_alike(&plain, &interlaced, 0.0);
    }
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn encodings_of_one_bitmap_agree() {
    for group in [
        "pal1 pal1wb",
        "pal4 pal4rle",
        "pal8 pal8-0 pal8os2 pal8rle pal8topdown pal8v4 pal8v5",
        "rgb16-565 rgb16-565pal",
        "rgb24 rgb24pal rgb32 rgb32bf",
    ] {
        let names = Vec::from_iter(group.split(' ').map(|name| format!("bmpsuite/{name}.bmp")));
        for name in &names[1..] {
            assert_alike(&names[0], name, 0.0);
        }
    }
}

/// The expected values are the mean red, green and blue of Pillow's `convert("RGB")`.
#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn four_component_and_oddly_subsampled_jpegs_have_pillows_colours() {
    for (name, expected) in [
        ("zune-jpeg/cymk.jpg", [46.8, 131.5, 217.4]),
        ("zune-jpeg/four_components.jpg", [209.4, 55.6, 18.0]),
        (
            "zune-jpeg/Kiara_limited_progressive_four_components.jpg",
            [236.3, 211.5, 199.1],
        ),
        ("zune-jpeg/fox410.jpg", [114.8, 112.8, 107.7]),
        ("zune-jpeg/sampling_factors.jpg", [141.9, 137.4, 126.6]),
        ("pillow/pil_sample_cmyk.jpg", [30.2, 5.4, 7.4]),
    ] {
        let image = open(name);
        for (channel, expected) in expected.into_iter().enumerate() {
            let values = image.pixels().iter().skip(channel).step_by(3);
            let count = values.len() as f64;
            let mean = values.map(|&value| f64::from(value)).sum::<f64>() / count;
            assert!((mean - expected).abs() < 0.6, "{name}: {mean}");
        }
    }
}
