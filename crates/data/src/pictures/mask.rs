//! A class for each pixel of a picture.

use std::collections::HashMap;

use plimsoll_tensor::follow::{Contents, stacked};
use plimsoll_tensor::{Device, Error, Order, RawTensor, Result, Tensor};

use crate::{Image, Sample};

/// A class from 0 to 255 for each pixel. [Transforms](crate::transforms) never blend classes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask(Image);

impl Mask {
    /// Wraps `width × height` classes, by row from the top.
    pub fn from_classes(width: usize, height: usize, classes: Vec<u8>) -> Result<Self> {
        Image::from_pixels(width, height, 1, classes).map(Self)
    }

    /// From a picture in which class `n` has the colour `palette[n]`. A grey picture's values are `[n; 3]`.
    /// Any other colour is an error, as JPEG leaves along edges.
    pub fn from_picture(picture: &Image, palette: &[[u8; 3]]) -> Result<Self> {
        if palette.len() > 256 {
            return Err(Error::Input(format!(
                "a mask has at most 256 classes, not {}",
                palette.len()
            )));
        }
        let classes: HashMap<_, _> = palette.iter().zip(0..=u8::MAX).rev().collect();
        let class = |(place, pixel): (usize, &[u8])| {
            let colour = [0, 1, 2].map(|channel| pixel[channel % pixel.len()]);
            classes.get(&colour).copied().ok_or_else(|| {
                let (x, y) = (place % picture.width(), place / picture.width());
                Error::Input(format!(
                    "the mask's colour {colour:?} at ({x}, {y}) is not in the palette"
                ))
            })
        };
        let pixels = picture
            .pixels()
            .chunks_exact(picture.channels())
            .enumerate();
        Self::from_classes(
            picture.width(),
            picture.height(),
            pixels.map(class).collect::<Result<_>>()?,
        )
    }

    /// Pixels in a row.
    pub fn width(&self) -> usize {
        self.0.width()
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.0.height()
    }

    /// Every class, by row and then column.
    pub fn classes(&self) -> &[u8] {
        self.0.pixels()
    }

    /// A mask of this size, each of whose pixels has the class at `source`, or else `outside`.
    pub(super) fn resampled(
        &self,
        [width, height]: [usize; 2],
        outside: u8,
        source: impl Fn([f32; 2]) -> [f32; 2],
    ) -> Result<Self> {
        super::image::check_size(width, height)?;
        let class = |place: usize| {
            let [x, y] =
                source([(place % width) as f32, (place / width) as f32]).map(|at| at + 0.5);
            match (0.0..self.width() as f32).contains(&x)
                && (0.0..self.height() as f32).contains(&y)
            {
                true => self.classes()[y as usize * self.width() + x as usize],
                false => outside,
            }
        };
        Self::from_classes(width, height, (0..width * height).map(class).collect())
    }
}

/// Masks of one size stack into an `I64` tensor `[samples, height, width]`.
impl Sample for Mask {
    type Stacked = Tensor;

    fn stack(masks: &[&Self], device: &Device) -> Result<Tensor> {
        let size = |mask: &Self| [mask.height(), mask.width()];
        let [height, width] = masks.first().map_or([0; 2], |first| size(first));
        if let Some(other) = masks.iter().find(|mask| size(mask) != [height, width]) {
            return Err(Error::Shape(format!(
                "the masks of a batch must be alike, but one is {width}×{height} and another {}×{}",
                other.width(),
                other.height()
            )));
        }
        let rows = Vec::from_iter(masks.iter().map(|mask| mask.classes()));
        let shape = [masks.len(), height, width];
        stacked(&shape, Contents::Rows(&|place| rows[place]), || {
            RawTensor::from_rows(device, &shape, &Order::row_major(3), &rows, |&class| {
                i64::from(class)
            })
            .map(Tensor::from_raw)
        })
    }
}
