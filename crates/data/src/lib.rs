//! Plimsoll's data sets, image transforms and prefetching loader.

#![forbid(unsafe_code)]

mod batch;
mod classes;
mod decode;
mod folder;
mod image;
mod image_tensor;
mod listing;
mod loader;
mod prefetch;
mod random;
mod resize;
mod samples;
mod share;

pub use crate::image::Image;
pub use batch::{Batch, Sample};
pub use classes::ClassFolders;
pub use decode::{PixelRange, is_picture};
pub use folder::ImageFolder;
pub use loader::{Batches, Dataset, Loader, Shares};
pub use random::Random;
pub use share::Share;
