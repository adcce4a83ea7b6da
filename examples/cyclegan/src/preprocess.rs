use plimsoll::data::{Image, Random};
use plimsoll::{Error, Result};

use crate::args::{DataArgs, Resizing};
use crate::networks::Sides;

/// Brings a picture to a size and channels that the networks take.
#[derive(Clone, Copy, Debug)]
pub struct Preprocess {
    resizing: Resizing,
    load_size: usize,
    crop_size: usize,
    flips: bool,
    sides: Sides,
    channels: usize,
}

impl Preprocess {
    pub fn for_training(args: &DataArgs, channels: usize, sides: Sides) -> Result<Self> {
        Ok(Self {
            flips: !args.no_flip,
            ..Self::for_testing(args, channels, sides)?
        })
    }

    pub fn for_testing(args: &DataArgs, channels: usize, sides: Sides) -> Result<Self> {
        Self {
            resizing: args.preprocess,
            load_size: args.load_size.unwrap_or(args.crop_size),
            crop_size: args.crop_size,
            flips: false,
            sides,
            channels,
        }
        .checked()
    }

    pub fn load_size(&self) -> usize {
        self.load_size
    }

    pub fn apply(&self, picture: Image, random: &mut Random) -> Result<Image> {
        let (width, height) = self.scaled_size(picture.width(), picture.height());
        let [kept_width, kept_height] = [width, height].map(|side| self.kept(side));
        if kept_width.min(kept_height) < self.sides.smallest {
            return Err(Error::Input(format!(
                "{}×{} pixels is too small for the network, which needs {} a side",
                picture.width(),
                picture.height(),
                self.sides.smallest
            )));
        }
        let mut picture = if self.channels == 1 {
            picture.to_grey()
        } else {
            picture
        };
        if (width, height) != (picture.width(), picture.height()) {
            picture = picture.resize(width, height)?;
        }
        if (kept_width, kept_height) != (width, height) {
            let (left, top) = (
                random.below(width - kept_width + 1),
                random.below(height - kept_height + 1),
            );
            picture = picture.crop(left, top, kept_width, kept_height)?;
        }
        Ok(if self.flips && random.chance(0.5) {
            picture.flip_horizontal()
        } else {
            picture
        })
    }

    /// Refuses sizes that no picture could pass, before any is read.
    fn checked(self) -> Result<Self> {
        let scales = !matches!(self.resizing, Resizing::Crop | Resizing::None);
        let sizes = [
            ("--crop-size", self.crop_size, self.crops()),
            ("--load-size", self.load_size, scales),
        ];
        if let Some((flag, size, _)) = sizes
            .into_iter()
            .find(|&(_, size, is_used)| is_used && size < self.sides.smallest)
        {
            return Err(Error::Input(format!(
                "{flag} {size} is too small for the network, which needs {} pixels a side",
                self.sides.smallest
            )));
        }
        let step = self.sides.multiple_of;
        if self.crops() && !self.crop_size.is_multiple_of(step) {
            return Err(Error::Input(format!(
                "--crop-size {} is not a multiple of {step}",
                self.crop_size
            )));
        }
        Ok(self)
    }

    fn crops(&self) -> bool {
        !matches!(self.resizing, Resizing::ScaleWidth | Resizing::None)
    }

    fn scaled_size(&self, width: usize, height: usize) -> (usize, usize) {
        let (width, height) = match self.resizing {
            Resizing::ResizeAndCrop => (self.load_size, self.load_size),
            Resizing::ScaleWidth | Resizing::ScaleWidthAndCrop => (
                self.load_size,
                (self.load_size * height / width).max(self.crop_size),
            ),
            Resizing::Crop | Resizing::None => (width, height),
        };
        let step = self.sides.multiple_of;
        let rounded = |side: usize| (side as f64 / step as f64).round_ties_even() as usize * step;
        if self.crops() {
            (width, height)
        } else {
            (rounded(width), rounded(height))
        }
    }

    fn kept(&self, side: usize) -> usize {
        if self.crops() {
            side.min(self.crop_size) / self.sides.multiple_of * self.sides.multiple_of
        } else {
            side
        }
    }
}
