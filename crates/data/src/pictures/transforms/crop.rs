//! A rectangle of a picture, resized.

use std::ops::RangeInclusive;

use plimsoll_tensor::{Error, Result};

use crate::{Image, Mask, Random};

/// Shapes that are drawn for a random crop before it settles for the middle, as in torchvision.
const TRIES: usize = 10;

/// A rectangle of a picture, brought to a size as by [`Image::resize`], and perhaps mirrored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Crop {
    whole: [usize; 2],
    corner: [usize; 2],
    sides: [usize; 2],
    size: [usize; 2],
    is_mirrored: bool,
}

impl Crop {
    /// A random resized crop. It takes a share of the picture's `area`, in a shape whose width over its
    /// height is within `aspect`. torchvision's defaults are `0.08..=1.0` and `0.75..=1.33`.
    pub fn random(
        picture: &Image,
        size: [usize; 2],
        area: RangeInclusive<f32>,
        aspect: RangeInclusive<f32>,
        random: &mut Random,
    ) -> Self {
        let (whole, (narrowest, widest)) = (sides_of(picture), aspect.into_inner());
        let [width, height] = whole.map(|side| side as f32);
        for _ in 0..TRIES {
            let pixels = width * height * random.between(*area.start(), *area.end());
            let aspect = random.between(narrowest.ln(), widest.ln()).exp();
            let sides =
                [pixels * aspect, pixels / aspect].map(|square| square.sqrt().round() as usize);
            if (0..2).all(|axis| (1..=whole[axis]).contains(&sides[axis])) {
                return Self::centred(whole, sides, size).moved(random);
            }
        }
        let aspect = (width / height).max(narrowest).min(widest);
        Self::centred(whole, largest(whole, aspect, 1.0), size)
    }

    /// A rectangle of `size` anywhere in the picture, which is not resized unless the picture is smaller.
    pub fn anywhere(picture: &Image, size: [usize; 2], random: &mut Random) -> Self {
        let whole = sides_of(picture);
        Self::centred(whole, [0, 1].map(|axis| size[axis].min(whole[axis])), size).moved(random)
    }

    /// The middle, in the shape of `size`, with this `share` of the longest sides that would fit.
    /// Pretrained classifiers are usually scored with 0.875.
    pub fn middle(picture: &Image, size: [usize; 2], share: f32) -> Self {
        let whole = sides_of(picture);
        Self::centred(
            whole,
            largest(whole, size[0] as f32 / size[1] as f32, share),
            size,
        )
    }

    /// Whether left and right are swapped too. Swapping the names of keypoints is up to you.
    pub fn mirrored(self, is_mirrored: bool) -> Self {
        Self {
            is_mirrored,
            ..self
        }
    }

    /// What it takes of a picture.
    pub fn picture(&self, picture: &Image) -> Result<Image> {
        self.check_is_for(sides_of(picture))?;
        let mut part =
            picture.crop(self.corner[0], self.corner[1], self.sides[0], self.sides[1])?;
        if self.sides != self.size {
            part = part.resize(self.size[0], self.size[1])?;
        }
        Ok(if self.is_mirrored {
            part.flip_horizontal()
        } else {
            part
        })
    }

    /// What it takes of that picture's mask.
    pub fn mask(&self, mask: &Mask) -> Result<Mask> {
        self.check_is_for([mask.width(), mask.height()])?;
        mask.resampled(self.size, 0, |point| {
            let point = self.turned(point);
            [0, 1]
                .map(|axis| self.corner[axis] as f32 + (point[axis] + 0.5) / self.scale(axis) - 0.5)
        })
    }

    /// Where a point of that picture comes to lie, which may be outside.
    pub fn point(&self, point: [f32; 2]) -> [f32; 2] {
        self.turned(
            [0, 1].map(|axis| {
                (point[axis] - self.corner[axis] as f32 + 0.5) * self.scale(axis) - 0.5
            }),
        )
    }

    fn centred(whole: [usize; 2], sides: [usize; 2], size: [usize; 2]) -> Self {
        let corner = [0, 1].map(|axis| (whole[axis] - sides[axis]) / 2);
        Self {
            whole,
            corner,
            sides,
            size,
            is_mirrored: false,
        }
    }

    fn moved(self, random: &mut Random) -> Self {
        let corner = [0, 1].map(|axis| random.below(self.whole[axis] - self.sides[axis] + 1));
        Self { corner, ..self }
    }

    fn scale(&self, axis: usize) -> f32 {
        self.size[axis] as f32 / self.sides[axis] as f32
    }

    fn turned(&self, [x, y]: [f32; 2]) -> [f32; 2] {
        [
            if self.is_mirrored {
                self.size[0] as f32 - 1.0 - x
            } else {
                x
            },
            y,
        ]
    }

    fn check_is_for(&self, [width, height]: [usize; 2]) -> Result<()> {
        match self.whole {
            whole if whole == [width, height] => Ok(()),
            [chosen_width, chosen_height] => Err(Error::Input(format!(
                "this crop was chosen for a picture of {chosen_width}x{chosen_height}, not {width}x{height}"
            ))),
        }
    }
}

fn sides_of(picture: &Image) -> [usize; 2] {
    [picture.width(), picture.height()]
}

/// A `share` of the sides of the largest rectangle of this `aspect` that fits.
fn largest(whole: [usize; 2], aspect: f32, share: f32) -> [usize; 2] {
    let height = share * (whole[1] as f32).min(whole[0] as f32 / aspect);
    let sides = [height * aspect, height];
    [0, 1].map(|axis| (sides[axis].round() as usize).clamp(1, whole[axis]))
}
