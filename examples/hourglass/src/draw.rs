//! Skeletons drawn over pictures.

use plimsoll::Result;
use plimsoll::data::Image;

use crate::keypoints::Keypoint;
use crate::skeleton::Skeleton;
use crate::view::{Point, View};

pub type Colour = [u8; 3];

// Blue and orange stay apart for colour-blind readers.
const LEFT: Colour = [40, 150, 255];
const RIGHT: Colour = [255, 140, 0];
const MIDDLE: Colour = [255, 255, 255];
const OUTLINE: Colour = [20, 20, 20];
/// The side of a drawn crop.
const CROP_SIDE: usize = 256;

/// A picture with the joints that are given, and the bones between them.
pub fn pose(picture: &Image, skeleton: &Skeleton, joints: &[Option<Point>]) -> Result<Image> {
    let radius = (picture.width().max(picture.height()) as f32 / 220.0).max(0.8);
    let mut colours = vec![MIDDLE; skeleton.len()];
    for &[left, right] in skeleton.pairs() {
        (colours[left], colours[right]) = (LEFT, RIGHT);
    }
    let bones = skeleton.bones().iter().filter_map(|&[from, to]| {
        let colour = match [colours[from], colours[to]] {
            [MIDDLE, other] | [other, MIDDLE] => other,
            [first, second] if first == second => first,
            _ => MIDDLE,
        };
        Some(([joints[from]?, joints[to]?], radius, colour))
    });
    let dots = joints.iter().zip(&colours);
    let dots = dots.filter_map(|(joint, &colour)| Some(([(*joint)?; 2], 2.0 * radius, colour)));
    let mut canvas = Canvas::of(picture);
    for (ends, width, colour) in bones.chain(dots) {
        canvas.stroke(ends, width + radius / 2.0, OUTLINE);
        canvas.stroke(ends, width, colour);
    }
    canvas.finish()
}

/// A view of a picture, with joints that are given in the picture.
pub fn crop(
    picture: &Image,
    view: &View,
    skeleton: &Skeleton,
    joints: &[Option<Point>],
) -> Result<Image> {
    let in_crop = |point| {
        view.in_view(point)
            .map(|place| place * CROP_SIDE as f32 - 0.5)
    };
    let joints: Vec<_> = joints.iter().map(|joint| joint.map(in_crop)).collect();
    pose(&view.cut(picture, CROP_SIDE)?, skeleton, &joints)
}

/// The joints whose score is at least `least`.
pub fn confident(keypoints: &[Keypoint], least: f32) -> Vec<Option<Point>> {
    let joint = |keypoint: &Keypoint| (keypoint.score >= least).then_some(keypoint.point);
    keypoints.iter().map(joint).collect()
}

/// An RGB picture being drawn on.
pub struct Canvas {
    width: usize,
    height: usize,
    pixels: Vec<u8>,
}

impl Canvas {
    pub fn of(picture: &Image) -> Self {
        Self {
            width: picture.width(),
            height: picture.height(),
            pixels: picture.pixels().into(),
        }
    }

    /// A smooth line with round ends, which is a dot if they coincide.
    pub fn stroke(&mut self, [from, to]: [Point; 2], radius: f32, colour: Colour) {
        let span = |axis: usize, len: usize| {
            let (low, high) = (from[axis].min(to[axis]), from[axis].max(to[axis]));
            (low - radius) as usize..len.min((high + radius + 2.0) as usize)
        };
        let [dx, dy] = [to[0] - from[0], to[1] - from[1]];
        let length_squared = (dx * dx + dy * dy).max(f32::MIN_POSITIVE);
        for row in span(1, self.height) {
            for column in span(0, self.width) {
                let (x, y) = (column as f32 - from[0], row as f32 - from[1]);
                let along = ((x * dx + y * dy) / length_squared).clamp(0.0, 1.0);
                let (x, y) = (x - along * dx, y - along * dy);
                let cover = radius + 0.5 - (x * x + y * y).sqrt();
                if cover > 0.0 {
                    let pixel = &mut self.pixels[3 * (row * self.width + column)..][..3];
                    for (old, new) in pixel.iter_mut().zip(colour) {
                        let change = (f32::from(new) - f32::from(*old)) * cover.min(1.0);
                        *old = (f32::from(*old) + change + 0.5) as u8;
                    }
                }
            }
        }
    }

    pub fn finish(self) -> Result<Image> {
        Image::from_pixels(self.width, self.height, 3, self.pixels)
    }
}
