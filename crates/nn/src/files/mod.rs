//! Weight files, and writing that cannot leave half a file.

mod atomic;
mod checksum;
mod element;
mod pytorch;
pub(crate) mod safetensors;
mod shards;
mod source;
mod weight_file;
mod wrappers;

pub use atomic::{check_writable, write_atomically};
pub use weight_file::WeightFile;
