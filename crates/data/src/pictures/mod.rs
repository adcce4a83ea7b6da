//! Pictures: their files, their folders and their transforms.

mod classes;
mod decode;
mod folder;
mod image;
mod image_tensor;
mod listing;
mod mask;
pub mod mnist;
mod resize;
pub mod transforms;

pub use self::image::Image;
pub use classes::ClassFolders;
pub use decode::{PixelRange, is_picture};
pub use folder::ImageFolder;
pub use mask::Mask;
