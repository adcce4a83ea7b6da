//! Plimsoll's data sets, image transforms and prefetching loader.

#![forbid(unsafe_code)]

mod batch;
mod from_fn;
mod loader;
mod order;
#[cfg(feature = "pictures")]
mod pictures;
mod prefetch;
mod random;
mod samples;
mod share;

pub use batch::{Batch, Sample};
pub use from_fn::from_fn;
pub use loader::{Batches, Dataset, Loader, Shares};
#[cfg(feature = "pictures")]
pub use pictures::{
    ClassFolders, Image, ImageFolder, Mask, PixelRange, is_picture, mnist, transforms,
};
pub use random::Random;
pub use share::Share;
