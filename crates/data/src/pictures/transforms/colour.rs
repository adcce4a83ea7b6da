//! Changes to a picture's values.

use std::f32::consts::TAU;

use plimsoll_tensor::{Error, Result, Tensor, locate_errors};

use crate::{Image, Random};

/// The mean of red, green and blue over ImageNet, which most pretrained weights expect.
pub const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
/// Their standard deviations.
pub const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];

/// `(pictures - mean) / std` for each channel of `[.., channels, height, width]`. It runs on the device, in the step.
#[locate_errors]
pub fn normalise(pictures: &Tensor, mean: &[f32], std: &[f32]) -> Result<Tensor> {
    let channels = pictures.shape().iter().nth_back(2);
    if channels != Some(&mean.len()) || std.len() != mean.len() || std.contains(&0.0) {
        return Err(Error::Shape(format!(
            "normalise: pictures {:?} need a mean and a deviation other than 0 for each channel, not {mean:?} and {std:?}",
            pictures.shape()
        )));
    }
    let each =
        |values: &[f32]| Tensor::from_slice(values, &[values.len(), 1, 1], pictures.device());
    (pictures - each(mean)?) / each(std)?
}

/// The most that each property of a picture changes, either way. By default none does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ColourJitter {
    /// As a share: 0.2 gives a factor from 0.8 to 1.2.
    pub brightness: f32,
    /// As a share, about the picture's mean grey.
    pub contrast: f32,
    /// As a share, about each pixel's grey.
    pub saturation: f32,
    /// In turns about the grey axis, of which 0.5 reaches every hue.
    pub hue: f32,
}

impl ColourJitter {
    /// Draws a change of each, and makes them all in one pass.
    pub fn apply(&self, picture: &Image, random: &mut Random) -> Result<Image> {
        let [brightness, contrast, saturation] = [self.brightness, self.contrast, self.saturation]
            .map(|most| (1.0 + random.between(-most, most)).max(0.0));
        let (sin, cos) = (TAU * random.between(-self.hue, self.hue)).sin_cos();
        // What a colour keeps of itself, and takes from the next and from the one after.
        let turn =
            [cos, -sin / 3_f32.sqrt(), sin / 3_f32.sqrt()].map(|share| share + (1.0 - cos) / 3.0);
        let (grey, channels) = (picture.to_grey(), picture.channels());
        let total: u64 = grey.pixels().iter().copied().map(u64::from).sum();
        let mean = total as f32 / grey.pixels().len() as f32;
        let mut pixels = picture.pixels().to_vec();
        for (pixel, &grey) in pixels.chunks_exact_mut(channels).zip(grey.pixels()) {
            let grey = f32::from(grey);
            let [red, green, blue] =
                [0, channels / 2, channels - 1].map(|channel| f32::from(pixel[channel]) - grey);
            for (value, [own, next, last]) in
                pixel
                    .iter_mut()
                    .zip([[red, green, blue], [green, blue, red], [blue, red, green]])
            {
                let saturated =
                    grey + (own * turn[0] + next * turn[1] + last * turn[2]) * saturation;
                *value = ((mean + (saturated - mean) * contrast) * brightness + 0.5) as u8;
            }
        }
        Image::from_pixels(picture.width(), picture.height(), channels, pixels)
    }
}
