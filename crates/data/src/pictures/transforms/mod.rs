//! Augmentation. A [`Crop`] or a [`Warp`] is chosen once, and then moves a picture, its mask and its
//! keypoints alike. Sizes are `[width, height]`, and points `[x, y]`, with the top left pixel's centre at 0, 0.
//!
//! ```
//! use plimsoll::data::transforms::{ColourJitter, Crop};
//! use plimsoll::data::{Image, Mask, Random};
//!
//! # let picture = Image::from_pixels(90, 60, 3, vec![0; 16_200])?;
//! # let (mask, nose, random) = (Mask::from_classes(90, 60, vec![0; 5400])?, [45.0, 30.0], &mut Random::new(0));
//! let crop = Crop::random(&picture, [32, 32], 0.08..=1.0, 0.75..=1.33, random).mirrored(random.chance(0.5));
//! let jitter = ColourJitter { brightness: 0.4, contrast: 0.4, ..ColourJitter::default() };
//! let sample = (jitter.apply(&crop.picture(&picture)?, random)?, crop.mask(&mask)?, crop.point(nose));
//! # Ok::<(), plimsoll::Error>(())
//! ```

mod colour;
mod crop;
mod warp;

pub use colour::{ColourJitter, IMAGENET_MEAN, IMAGENET_STD, normalise};
pub use crop::Crop;
pub use warp::Warp;
