//! The square of a picture that the network sees.

use plimsoll::Result;
use plimsoll::data::Image;
use plimsoll::data::transforms::Warp;

/// x and y. In a picture, the top left pixel's centre is at 0, 0. In a view, the corners are at
/// 0, 0 and 1, 1, so the input and the heatmaps agree whatever their sizes.
pub type Point = [f32; 2];

pub fn distance(from: Point, to: Point) -> f32 {
    (to[0] - from[0]).hypot(to[1] - from[1])
}

#[derive(Clone, Copy, Debug)]
pub struct View {
    pub centre: Point,
    /// In the picture's pixels.
    pub side: f32,
    /// In degrees.
    pub angle: f32,
    pub is_mirrored: bool,
}

impl View {
    pub fn upright(centre: Point, side: f32) -> Self {
        Self {
            centre,
            side,
            angle: 0.0,
            is_mirrored: false,
        }
    }

    /// The smallest view that holds all of a picture, centred.
    pub fn whole(picture: &Image) -> Self {
        let [width, height] = [picture.width(), picture.height()].map(|side| side as f32);
        Self::upright(
            [(width - 1.0) / 2.0, (height - 1.0) / 2.0],
            width.max(height),
        )
    }

    pub fn in_picture(&self, point: Point) -> Point {
        self.warp(1).source(point.map(|place| place - 0.5))
    }

    pub fn in_view(&self, point: Point) -> Point {
        self.warp(1).point(point).map(|place| place + 0.5)
    }

    /// What is seen of a picture, at `size` pixels a side. Beyond the picture it is black.
    pub fn cut(&self, picture: &Image, size: usize) -> Result<Image> {
        self.warp(size).picture(picture)
    }

    fn warp(&self, size: usize) -> Warp {
        let upright = Warp::around(self.centre, [size; 2]).zoomed(size as f32 / self.side);
        upright.rotated(self.angle).mirrored(self.is_mirrored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(width: usize, height: usize) -> Image {
        let values = (0..3 * width * height).map(|place| (place * 7919 % 251) as u8);
        Image::from_pixels(width, height, 3, values.collect()).unwrap()
    }

    #[test]
    fn a_picture_of_the_input_size_passes_unchanged() {
        for size in [64, 192] {
            let picture = noise(size, size);
            assert_eq!(View::whole(&picture).cut(&picture, size).unwrap(), picture);
        }
    }

    #[test]
    fn a_wide_picture_is_centred_between_black_bands() {
        let picture = noise(64, 20);
        let seen = View::whole(&picture).cut(&picture, 64).unwrap();
        assert_eq!(seen.crop(0, 22, 64, 20).unwrap(), picture);
        assert!(
            seen.crop(0, 0, 64, 22)
                .unwrap()
                .pixels()
                .iter()
                .all(|&value| value == 0)
        );
    }

    #[test]
    fn fine_stripes_shrink_to_grey() {
        let stripes = (0..192 * 192).flat_map(|pixel| [(pixel % 3 * 100) as u8; 3]);
        let picture = Image::from_pixels(
            192,
            192,
            3,
            stripes.map(|value| value / 100 % 2 * 255).collect(),
        )
        .unwrap();
        let seen = View::whole(&picture).cut(&picture, 64).unwrap();
        assert!(seen.pixels().iter().all(|&value| value == 85));
    }
}
