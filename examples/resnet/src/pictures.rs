//! Labelled square pictures: read from folders, or drawn.

use plimsoll::data::{self, ClassFolders, Dataset, Image, Random, transforms::Crop};
use plimsoll::{Error, Result};

use crate::Args;

/// One picture in so many of each class is held out.
const HELD_OUT: usize = 5;
const STRIPES: [&str; 3] = ["level", "slanted", "upright"];

type Labelled = (Image, i64);

/// The classes, the pictures to train on, and those to hold out.
pub fn open(args: &Args) -> Result<(Vec<String>, [impl Dataset<Sample = Labelled> + use<>; 2])> {
    let (mut classes, mut parts) = (STRIPES.map(String::from).to_vec(), [None, None]);
    if let Some(folder) = &args.images {
        let all = ClassFolders::open(folder)?.pixel_range(args.pixel_range);
        let (training, held_out) = all.hold_out(HELD_OUT);
        if held_out.classes().len() < 2 || held_out.is_empty() {
            let cause = format!("expected at least 2 classes, and {HELD_OUT} pictures in one");
            return Err(Error::bad_file(folder, cause));
        }
        (classes, parts) = (training.classes().into(), [Some(training), Some(held_out)]);
    }
    let side = args
        .size
        .map_or(if args.images.is_some() { 224 } else { 64 }, usize::from);
    let part = |(is_training, drawn): (bool, _)| {
        let folders = parts[usize::from(!is_training)].take();
        let len = folders.as_ref().map_or(drawn, ClassFolders::len);
        data::from_fn(len, move |index, random| match &folders {
            Some(folders) => folders.load(index, |it| square(&it, side, is_training, random)),
            None => Ok((stripes(index % 3, side, random)?, index as i64 % 3)),
        })
    };
    Ok((classes, [(true, 192), (false, 48)].map(part)))
}

fn square(picture: &Image, side: usize, is_training: bool, random: &mut Random) -> Result<Image> {
    if !is_training {
        return Crop::middle(picture, [side; 2], 0.875).picture(picture);
    }
    let crop = Crop::random(picture, [side; 2], 0.35..=1.0, 0.75..=1.33, random);
    crop.mirrored(random.chance(0.5)).picture(picture)
}

fn stripes(class: usize, side: usize, random: &mut Random) -> Result<Image> {
    let ([across, down], width) = ([[0, 1], [1, 1], [1, 0]][class], 2 + random.below(8));
    let colours = [0, 128].map(|least| [(); 3].map(|()| least + random.below(128) as u8));
    let colour = |at| colours[(at % side * across + at / side * down) / width % 2];
    Image::from_pixels(side, side, 3, (0..side * side).flat_map(colour).collect())
}
