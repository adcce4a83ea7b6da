//! Labelled square pictures: read from folders, or drawn.

use std::path::Path;

use plimsoll::data::{ClassFolders, Dataset, Image, PixelRange, Random};
use plimsoll::{Error, Result};

/// One picture in so many of each class is held out.
const HELD_OUT: usize = 5;
/// The classes of drawn pictures, with the direction in which their stripes repeat.
const STRIPES: [(&str, [usize; 2]); 3] =
    [("level", [0, 1]), ("slanted", [1, 1]), ("upright", [1, 0])];

pub struct Pictures {
    /// Without them the pictures are drawn.
    folders: Option<ClassFolders>,
    size: usize,
    is_training: bool,
}

impl Pictures {
    /// Those to train on, and those to hold out.
    pub fn open(
        folder: Option<&Path>,
        range: Option<PixelRange>,
        size: usize,
    ) -> Result<[Self; 2]> {
        let parts = folder
            .map(ClassFolders::open)
            .transpose()?
            .map(|all| all.pixel_range(range).hold_out(HELD_OUT));
        if let Some((folder, (_, held_out))) = folder.zip(parts.as_ref())
            && (held_out.classes().len() < 2 || held_out.is_empty())
        {
            let cause =
                format!("expected at least 2 classes, and {HELD_OUT} pictures in one of them");
            return Err(Error::bad_file(folder, cause));
        }
        let (training, held_out) = parts.unzip();
        Ok(
            [(training, true), (held_out, false)].map(|(folders, is_training)| Self {
                folders,
                size,
                is_training,
            }),
        )
    }

    pub fn classes(&self) -> Vec<String> {
        match &self.folders {
            Some(folders) => folders.classes().into(),
            None => STRIPES.map(|(name, _)| name.into()).into(),
        }
    }

    /// The middle of a picture, or for training any large square of it, perhaps mirrored.
    fn square(&self, picture: &Image, random: &mut Random) -> Result<Image> {
        let sides = [picture.width(), picture.height()];
        let share = if self.is_training {
            random.between(0.7, 1.0)
        } else {
            0.875
        };
        let side = (share * sides[0].min(sides[1]) as f32).ceil() as usize;
        let [left, top] = sides.map(|whole| match self.is_training {
            true => random.below(whole - side + 1),
            false => (whole - side) / 2,
        });
        let square = picture
            .crop(left, top, side, side)?
            .resize(self.size, self.size)?;
        Ok(if self.is_training && random.chance(0.5) {
            square.flip_horizontal()
        } else {
            square
        })
    }

    fn stripes(&self, class: usize, random: &mut Random) -> Result<Image> {
        let ([across, down], width) = (STRIPES[class].1, 2 + random.below(8));
        let colours = [0, 128].map(|least| [(); 3].map(|()| least + random.below(128) as u8));
        let colour = |at| colours[(at % self.size * across + at / self.size * down) / width % 2];
        let pixels: Vec<_> = (0..self.size * self.size).map(colour).collect();
        Image::from_pixels(self.size, self.size, 3, pixels.into_flattened())
    }
}

impl Dataset for Pictures {
    type Sample = (Image, i64);

    fn len(&self) -> usize {
        let drawn = if self.is_training { 192 } else { 48 };
        self.folders.as_ref().map_or(drawn, ClassFolders::len)
    }

    fn sample(&self, index: usize, random: &mut Random) -> Result<Self::Sample> {
        match &self.folders {
            Some(folders) => folders.load(index, |picture| self.square(&picture, random)),
            None => Ok((self.stripes(index % 3, random)?, index as i64 % 3)),
        }
    }
}
