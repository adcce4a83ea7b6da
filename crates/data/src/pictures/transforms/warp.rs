//! Affine maps of a picture.

use plimsoll_tensor::Result;

use crate::pictures::image::{check_size, zeroed};
use crate::{Image, Mask};

type Point = [f32; 2];

/// The most samples along each side of a pixel when shrinking.
const MOST_TAPS: usize = 8;

/// An affine warp. Each step acts on the result of those before it, about the result's middle:
/// `Warp::of(&picture).rotated(random.between(-30.0, 30.0)).zoomed(1.2)`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Warp {
    /// What lies in the result's middle.
    centre: Point,
    /// How far one pixel across the result, and one down it, goes in the picture.
    axes: [Point; 2],
    size: [usize; 2],
}

impl Warp {
    /// One that leaves this picture as it is.
    pub fn of(picture: &Image) -> Self {
        let size = [picture.width(), picture.height()];
        Self::around(middle(size), size)
    }

    /// One whose result has this `size`, with that point of the picture in its middle.
    pub fn around(centre: [f32; 2], size: [usize; 2]) -> Self {
        Self {
            centre,
            axes: [[1.0, 0.0], [0.0, 1.0]],
            size,
        }
    }

    /// Makes things this many times larger.
    pub fn zoomed(self, factor: f32) -> Self {
        self.reading([[1.0 / factor, 0.0], [0.0, 1.0 / factor]])
    }

    /// Turns things anticlockwise.
    pub fn rotated(self, degrees: f32) -> Self {
        let (sin, cos) = degrees.to_radians().sin_cos();
        self.reading([[cos, sin], [-sin, cos]])
    }

    /// Leans upright things to the right.
    pub fn sheared(self, degrees: f32) -> Self {
        self.reading([[1.0, 0.0], [degrees.to_radians().tan(), 1.0]])
    }

    /// Swaps left and right, if told to. Swapping the names of keypoints is up to you.
    pub fn mirrored(self, is_mirrored: bool) -> Self {
        self.reading([[if is_mirrored { -1.0 } else { 1.0 }, 0.0], [0.0, 1.0]])
    }

    /// Moves things so many pixels right and down.
    pub fn shifted(self, by: [f32; 2]) -> Self {
        let by = self.span(by);
        Self {
            centre: [0, 1].map(|axis| self.centre[axis] - by[axis]),
            ..self
        }
    }

    /// The warped picture, blended bilinearly, and black beyond the edges. Shrinking averages several samples for each pixel.
    pub fn picture(&self, picture: &Image) -> Result<Image> {
        match picture.channels() {
            3 => self.blended::<3>(picture),
            _ => self.blended::<1>(picture),
        }
    }

    /// The warped mask, with the class `outside` beyond the edges.
    pub fn mask(&self, mask: &Mask, outside: u8) -> Result<Mask> {
        mask.resampled(self.size, outside, |point| self.source(point))
    }

    /// Where a point of the picture comes to lie, which may be outside.
    pub fn point(&self, point: [f32; 2]) -> [f32; 2] {
        let ([[a, b], [c, d]], [left, top]) = (self.axes, middle(self.size));
        let ([x, y], area) = (
            [0, 1].map(|axis| point[axis] - self.centre[axis]),
            a * d - b * c,
        );
        [left + (x * d - y * c) / area, top + (y * a - x * b) / area]
    }

    /// Where a point of the result lies in the picture, as for a prediction.
    pub fn source(&self, [x, y]: [f32; 2]) -> [f32; 2] {
        let [left, top] = middle(self.size);
        let [x, y] = self.span([x - left, y - top]);
        [self.centre[0] + x, self.centre[1] + y]
    }

    /// Takes the new axes in terms of the present ones.
    fn reading(self, axes: [Point; 2]) -> Self {
        Self {
            axes: axes.map(|axis| self.span(axis)),
            ..self
        }
    }

    fn span(&self, [x, y]: Point) -> Point {
        let [across, down] = self.axes;
        [x * across[0] + y * down[0], x * across[1] + y * down[1]]
    }

    fn blended<const CHANNELS: usize>(&self, picture: &Image) -> Result<Image> {
        let [width, height] = self.size;
        check_size(width, height)?;
        let [across, down] = self
            .axes
            .map(|[x, y]| ((x.hypot(y) + 0.25) as usize).clamp(1, MOST_TAPS));
        let place = |pixel: usize, tap: usize, taps: usize| {
            pixel as f32 + ((tap as f32 + 0.5) / taps as f32 - 0.5)
        };
        let (mut pixels, weight) = (
            zeroed(CHANNELS * width * height)?,
            1.0 / (across * down) as f32,
        );
        for (row, pixels) in pixels.chunks_exact_mut(CHANNELS * width).enumerate() {
            for (column, pixel) in pixels.as_chunks_mut().0.iter_mut().enumerate() {
                let mut sum = [0.5; CHANNELS];
                for y in 0..down {
                    for x in 0..across {
                        let point = self.source([place(column, x, across), place(row, y, down)]);
                        add_bilinear(&mut sum, picture, point, weight);
                    }
                }
                *pixel = sum.map(|value| value as u8);
            }
        }
        Image::from_pixels(width, height, CHANNELS, pixels)
    }
}

fn middle(size: [usize; 2]) -> Point {
    size.map(|side| (side as f32 - 1.0) / 2.0)
}

fn add_bilinear<const CHANNELS: usize>(
    sum: &mut [f32; CHANNELS],
    picture: &Image,
    [x, y]: Point,
    weight: f32,
) {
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
    let pixels = picture.pixels().as_chunks::<CHANNELS>().0;
    for (row, row_share) in neighbours(y) {
        for (column, column_share) in neighbours(x) {
            if row < height && column < width {
                let (pixel, share) = (
                    pixels[row * width + column],
                    weight * row_share * column_share,
                );
                for channel in 0..CHANNELS {
                    sum[channel] += share * f32::from(pixel[channel]);
                }
            }
        }
    }
}
