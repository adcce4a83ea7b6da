//! The square of a picture that the network sees.

use plimsoll::Result;
use plimsoll::data::Image;

/// x and y. In a picture, the top left pixel's centre is at 0, 0. In a view, the corners are at
/// 0, 0 and 1, 1, so the input and the heatmaps agree whatever their sizes.
pub type Point = [f32; 2];

/// The most samples along each side of a pixel when shrinking.
const MOST_TAPS: usize = 8;

pub fn distance(from: Point, to: Point) -> f32 {
    (to[0] - from[0]).hypot(to[1] - from[1])
}

#[derive(Clone, Copy, Debug)]
pub struct View {
    pub centre: Point,
    /// In the picture's pixels.
    pub side: f32,
    /// In radians.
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
        self.along(self.axes(), point)
    }

    pub fn in_view(&self, point: Point) -> Point {
        let [x, y] = [0, 1].map(|axis| (point[axis] - self.centre[axis]) / self.side);
        self.axes().map(|axis| 0.5 + x * axis[0] + y * axis[1])
    }

    /// What is seen of an RGB picture, at `size` pixels a side. Beyond the picture it is black.
    pub fn cut(&self, picture: &Image, size: usize) -> Result<Image> {
        // Averaging several samples for each pixel keeps a large person from aliasing.
        let taps = ((self.side / size as f32 + 0.25) as usize).clamp(1, MOST_TAPS);
        let place = |sample: usize| (sample as f32 + 0.5) / (size * taps) as f32;
        let (axes, weight) = (self.axes(), 1.0 / (taps * taps) as f32);
        let mut pixels = Vec::with_capacity(3 * size * size);
        for row in 0..size {
            for column in 0..size {
                let mut sum = [0.5; 3];
                for y in row * taps..(row + 1) * taps {
                    for x in column * taps..(column + 1) * taps {
                        let point = self.along(axes, [place(x), place(y)]);
                        add_bilinear(&mut sum, picture, point, weight);
                    }
                }
                pixels.extend(sum.map(|value| value as u8));
            }
        }
        Image::from_pixels(size, size, 3, pixels)
    }

    /// The directions in the picture of the view's x and y.
    fn axes(&self) -> [Point; 2] {
        let (sin, cos) = self.angle.sin_cos();
        let sign = if self.is_mirrored { -1.0 } else { 1.0 };
        [[sign * cos, sign * sin], [-sin, cos]]
    }

    fn along(&self, [across, down]: [Point; 2], [x, y]: Point) -> Point {
        let (x, y) = ((x - 0.5) * self.side, (y - 0.5) * self.side);
        [
            self.centre[0] + x * across[0] + y * down[0],
            self.centre[1] + x * across[1] + y * down[1],
        ]
    }
}

fn add_bilinear(sum: &mut [f32; 3], picture: &Image, [x, y]: Point, weight: f32) {
    let (width, height) = (picture.width(), picture.height());
    if !(x > -1.0 && y > -1.0 && x < width as f32 && y < height as f32) {
        return;
    }
    // The pixel before a position, which wraps round to out of range at -1, and the one after.
    let neighbours = |position: f32| {
        let after = (position + 1.0) as usize;
        let share = position + 1.0 - after as f32;
        [(after.wrapping_sub(1), 1.0 - share), (after, share)]
    };
    let pixels = picture.pixels().as_chunks::<3>().0;
    for (row, row_share) in neighbours(y) {
        for (column, column_share) in neighbours(x) {
            if row < height && column < width {
                let (pixel, share) = (
                    pixels[row * width + column],
                    weight * row_share * column_share,
                );
                for channel in 0..3 {
                    sum[channel] += share * f32::from(pixel[channel]);
                }
            }
        }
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
