//! Weight files, and writing that cannot leave half a file.

mod atomic;
mod checksum;
mod element;
mod pickle;
mod pytorch;
pub(crate) mod safetensors;
mod storages;
mod weight_file;

pub use atomic::{check_writable, write_atomically};
pub use weight_file::WeightFile;
