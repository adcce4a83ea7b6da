//! Plimsoll's data sets, image transforms and prefetching loader.

#![forbid(unsafe_code)]

mod decode;
mod folder;
mod image;
mod listing;
mod loader;
mod prefetch;
mod random;
mod resize;

pub use crate::image::Image;
pub use folder::ImageFolder;
pub use loader::{Batches, Dataset, Loader};
pub use random::Random;
