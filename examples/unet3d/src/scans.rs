//! Noisy volumes, each with an organ and a few lesions in it.

use plimsoll::Result;
use plimsoll::data::{Image, Mask, Random};

/// The brightness of each class. The noise is as wide as their range, so no voxel tells its own class.
const BRIGHTNESS: [u8; 3] = [0, 127, 38];

/// The voxels' values and their classes, each as one tall picture of all the slices.
pub fn generate(side: usize, random: &mut Random) -> Result<(Image, Mask)> {
    let mut triple = |low, high| [(); 3].map(|()| random.between(low, high));
    let organ = (triple(0.4, 0.6), triple(0.25, 0.38));
    let lesions = [(); 3].map(|()| (triple(0.3, 0.7), triple(0.07, 0.14)));
    let class = |voxel: usize| {
        let point = [voxel / side / side, voxel / side % side, voxel % side];
        let is_in = |(centre, radii): &([f32; 3], [f32; 3])| {
            let along =
                |axis: usize| (point[axis] as f32 / side as f32 - centre[axis]) / radii[axis];
            (0..3).map(|axis| along(axis).powi(2)).sum::<f32>() < 1.0
        };
        match is_in(&organ) {
            true => 1 + u8::from(lesions.iter().any(is_in)),
            false => 0,
        }
    };
    let classes = Vec::from_iter((0..side.pow(3)).map(class));
    let value = |&class: &u8| BRIGHTNESS[usize::from(class)] + random.below(128) as u8;
    let scan = Image::from_pixels(side, side * side, 1, classes.iter().map(value).collect())?;
    Ok((scan, Mask::from_classes(side, side * side, classes)?))
}
