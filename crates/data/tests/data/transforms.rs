use plimsoll_data::Image;

use crate::{open, size};

fn counting(width: usize, height: usize, channels: usize) -> Image {
    let pixels = (0..width * height * channels).map(|value| value as u8);
    Image::from_pixels(width, height, channels, pixels.collect()).unwrap()
}

#[test]
fn resizing_and_greying_give_pillows_bytes() {
    let noise = open("noise.png");
    for (width, height) in [(7, 5), (31, 9), (23, 26)] {
        let expected = open(&format!("noise_{width}x{height}.png"));
        assert_eq!(noise.resize(width, height).unwrap(), expected);
    }
    assert_eq!(noise.resize(23, 17).unwrap(), noise);
    let grey = noise.to_grey();
    assert_eq!(grey, open("noise_grey.png").to_grey());
    let expected = open("noise_grey_9x20.png").to_grey();
    assert_eq!(grey.resize(9, 20).unwrap(), expected);
}

#[test]
fn a_tall_strip_becomes_a_wide_one_without_a_square_between() {
    let tall = Image::from_pixels(1, 20_000, 1, vec![77; 20_000]).unwrap();
    assert!(tall.resize(20_000, 1).unwrap().pixels() == [77; 20_000]);
}

#[test]
fn cropping_and_flipping_move_whole_pixels() {
    let cropped = counting(3, 3, 3).crop(1, 2, 2, 1).unwrap();
    assert_eq!(size(&cropped), (2, 1));
    assert_eq!(cropped.pixels(), [21, 22, 23, 24, 25, 26]);
    assert_eq!(cropped.flip_horizontal().pixels(), [24, 25, 26, 21, 22, 23]);
    let flipped = counting(3, 2, 1).flip_horizontal();
    assert_eq!(flipped.pixels(), [2, 1, 0, 5, 4, 3]);
}

#[test]
fn impossible_sizes_are_refused() {
    let image = counting(4, 4, 3);
    for (result, cause) in [
        (image.resize(0, 4), "is empty"),
        (image.resize(usize::MAX, 2), "past the limit"),
        (image.crop(0, 0, 4, 0), "is empty"),
        (image.crop(1, 0, 4, 4), "from a picture of 4x4"),
        (image.crop(0, usize::MAX, 1, 1), "from a picture of 4x4"),
        (Image::from_pixels(1, 1, 4, vec![0; 4]), "1 or 3 channels"),
        (Image::from_pixels(2, 1, 3, vec![0; 5]), "6 bytes, not 5"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_saved_picture_opens_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/picture.png");
    counting(5, 3, 3).save(&path).unwrap();
    assert_eq!(Image::open(&path).unwrap(), counting(5, 3, 3));
    counting(5, 3, 1).save(&path).unwrap();
    assert_eq!(Image::open(&path).unwrap().to_grey(), counting(5, 3, 1));
    let error = counting(1, 1, 1).save(folder.path()).unwrap_err();
    assert!(error.to_string().starts_with("cannot write"));
}
