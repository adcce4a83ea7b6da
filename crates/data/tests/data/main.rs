//! Pictures, folders and the loader. `tools/make_picture_fixtures.py` makes the fixtures.

mod augmentation;
mod classes;
mod decoding;
mod folder;
mod loader;
mod real_pictures;
mod transforms;

use std::path::{Path, PathBuf};

use plimsoll_data::Image;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/fixtures/{name}"))
}

fn open(name: &str) -> Image {
    Image::open(fixture(name)).unwrap()
}

fn size(image: &Image) -> (usize, usize) {
    (image.width(), image.height())
}
